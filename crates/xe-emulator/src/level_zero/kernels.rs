//! Which kernel's code lies at which address.

use super::{AFTER, Arguments, BEFORE, Callback, check};
use crate::error::{Error, or_exit};
use level_zero_sys::{LOADER_NAME, ze_kernel_desc_t};
use libloading::Library;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

type Handle = *mut c_void;

pub(super) const CALLBACKS: [(&str, u32, Callback); 3] = [
    ("DeviceGet", BEFORE, note_driver),
    ("KernelCreate", AFTER, kernel_created),
    ("KernelDestroy", BEFORE, destroying_kernel),
];
/// A launch skips the code that loads local ids if the hardware writes them.
const LONGEST_PROLOGUE: u64 = 256;

/// By the address of their code, and their handles, of which one function may have several.
static KERNELS: Mutex<BTreeMap<(u64, usize), Identity>> = Mutex::new(BTreeMap::new());
static DRIVER: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Identity {
    pub name: String,
    /// The CRC-32 of the module's native binary, which tells variants apart.
    pub module: u32,
}

/// `None` for the driver's own kernels, which copy and fill.
pub fn kernel_at(entry: u64) -> Option<Identity> {
    let kernels = KERNELS.lock();
    let nearby = (entry.saturating_sub(LONGEST_PROLOGUE), 0)..=(entry, usize::MAX);
    kernels.range(nearby).next_back().map(|(_, kernel)| kernel.clone())
}

unsafe extern "C" fn note_driver(arguments: Arguments, _: u32) {
    // SAFETY: `zeDeviceGet` takes the driver first.
    DRIVER.store(unsafe { *arguments.get(0) }, Relaxed);
}

unsafe extern "C" fn kernel_created(arguments: Arguments, status: u32) {
    if status != 0 {
        return;
    }
    // SAFETY: these are the arguments of `zeKernelCreate`, which has succeeded, so its handles and name are valid.
    unsafe {
        let (module, kernel) = (*arguments.get(0), **arguments.get::<*const Handle>(2));
        let name = CStr::from_ptr((**arguments.get::<*const ze_kernel_desc_t>(1)).pKernelName).to_string_lossy();
        let (address, binary) = or_exit(address_and_binary(kernel, module));
        let identity = Identity { name: name.into_owned(), module: crc32fast::hash(&binary) };
        KERNELS.lock().insert((address, kernel as usize), identity);
    }
}

/// # Safety
/// The handles must be valid.
unsafe fn address_and_binary(kernel: Handle, module: Handle) -> Result<(u64, Vec<u8>), Error> {
    type GetAddress = unsafe extern "C" fn(Handle, *mut u64) -> u32;
    type GetExtension = unsafe extern "C" fn(Handle, *const c_char, *mut Option<GetAddress>) -> u32;
    type GetBinary = unsafe extern "C" fn(Handle, *mut usize, *mut u8) -> u32;
    // SAFETY: the signatures are those of `ze_api.h` and of Intel's `zex_module.h`, and `binary` has the size given.
    unsafe {
        let loader = Library::new(LOADER_NAME)?;
        let get_binary: GetBinary = *loader.get(b"zeModuleGetNativeBinary")?;
        let mut size = 0;
        check("zeModuleGetNativeBinary", get_binary(module, &mut size, null_mut()))?;
        let mut binary = vec![0; size];
        check("zeModuleGetNativeBinary", get_binary(module, &mut size, binary.as_mut_ptr()))?;

        let get_extension: GetExtension = *loader.get(b"zeDriverGetExtensionFunctionAddress")?;
        let (mut get_address, mut address) = (None, 0);
        let status = get_extension(DRIVER.load(Relaxed), c"zexKernelGetBaseAddress".as_ptr(), &mut get_address);
        check("zexKernelGetBaseAddress", get_address.map_or(status, |get_address| get_address(kernel, &mut address)))?;
        Ok((address, binary))
    }
}

unsafe extern "C" fn destroying_kernel(arguments: Arguments, _: u32) {
    // SAFETY: `zeKernelDestroy` takes the kernel.
    let kernel: usize = unsafe { *arguments.get(0) };
    KERNELS.lock().retain(|(_, handle), _| *handle != kernel);
}
