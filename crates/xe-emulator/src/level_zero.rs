//! Watches the program's Level Zero calls, through the loader's tracing layer, for what the GPU's commands do not say:
//! the names of kernels, and where allocations end.

use crate::error::{Error, or_exit};
use crate::memory::{ADDRESS_MASK, poison};
use level_zero_sys::{LOADER_NAME, ze_kernel_desc_t, ze_physical_mem_desc_t};
use libloading::Library;
use parking_lot::Mutex;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};
use std::{mem, slice};

/// A launch skips the code that loads local ids if the hardware writes them.
const LONGEST_PROLOGUE: u64 = 256;

/// The size that was asked for at each address.
pub static ALLOCATIONS: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());
/// By the address of their code, with their handles.
static KERNELS: Mutex<BTreeMap<u64, (usize, Identity)>> = Mutex::new(BTreeMap::new());
static DRIVER: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
static POISONS: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The size of the device allocation that this thread is asking for.
    static ALLOCATING: Cell<Option<usize>> = const { Cell::new(None) };
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Identity {
    pub name: String,
    /// The CRC-32 of the module's native binary, which tells variants apart.
    pub module: u32,
}

/// `None` for the driver's own kernels, which copy and fill.
pub fn kernel_at(entry: u64) -> Option<Identity> {
    let kernels = KERNELS.lock();
    kernels.range(entry.saturating_sub(LONGEST_PROLOGUE)..=entry).next_back().map(|(_, (_, kernel))| kernel.clone())
}

/// The driver expects zeros in its own buffers, so only those that it makes for an allocation are poisoned.
pub fn buffer_created(bytes: &mut [u8]) {
    if POISONS.load(Relaxed) && ALLOCATING.get().is_some_and(|size| size <= bytes.len()) {
        poison(bytes);
    }
}

/// A callback gets a pointer to each argument of the call.
#[repr(transparent)]
struct Arguments(*const *const c_void);

impl Arguments {
    /// # Safety
    /// The call must have an argument of this type at this index.
    unsafe fn get<T: Copy>(&self, index: usize) -> T {
        // SAFETY: as the caller promises.
        unsafe { *(*self.0.add(index)).cast() }
    }
}

fn check(call: &'static str, status: u32) -> Result<(), Error> {
    if status == 0 { Ok(()) } else { Err(Error::Call(call, status)) }
}

type Handle = *mut c_void;
type Callback = unsafe extern "C" fn(Arguments, status: u32);

#[repr(C)]
struct TracerDescription {
    kind: u32,
    next: *const c_void,
    user_data: *const c_void,
}

#[repr(C)]
struct TracerFunctions {
    create: unsafe extern "C" fn(*const TracerDescription, *mut *mut c_void) -> u32,
    others: [usize; 3],
    set_enabled: unsafe extern "C" fn(*mut c_void, bool) -> u32,
}

/// The loader is still starting when this is called, so it talks to the layer directly.
pub fn watch(poisons: bool) -> Result<(), Error> {
    const BEFORE: u32 = 0;
    const AFTER: u32 = 1;
    const VERSION_1_0: u32 = 1 << 16;
    let callbacks: [(&str, u32, Callback); 11] = [
        ("DeviceGet", BEFORE, note_driver),
        ("MemAllocDevice", BEFORE, start_allocating),
        ("MemAllocDevice", AFTER, allocated::<2, 5, false>),
        ("MemAllocHost", AFTER, allocated::<2, 4, true>),
        ("MemAllocShared", AFTER, allocated::<3, 6, false>),
        ("PhysicalMemCreate", BEFORE, start_creating_pages),
        ("PhysicalMemCreate", AFTER, finish_creating_pages),
        ("MemFree", BEFORE, freeing::<1>),
        ("MemFreeExt", BEFORE, freeing::<2>),
        ("KernelCreate", AFTER, kernel_created),
        ("KernelDestroy", BEFORE, destroying_kernel),
    ];
    POISONS.store(poisons, Relaxed);
    // SAFETY: the signatures and structures are those of the loader's `layers/` headers. The layer fills the table if
    // it succeeds, and stays loaded. A callback may leave out the last two of the arguments that it is given.
    unsafe {
        let layer = mem::ManuallyDrop::new(Library::new("libze_tracing_layer.so.1")?);
        let mut functions = mem::MaybeUninit::<TracerFunctions>::uninit();
        let get_table: unsafe extern "C" fn(u32, *mut TracerFunctions) -> u32 =
            *layer.get(b"zelGetTracerApiProcAddrTable")?;
        check("zelGetTracerApiProcAddrTable", get_table(VERSION_1_0, functions.as_mut_ptr()))?;
        let (functions, mut tracer) = (functions.assume_init(), null_mut());
        let description = TracerDescription { kind: 1, next: null(), user_data: (&raw const DRIVER).cast() };
        check("zelTracerCreate", (functions.create)(&description, &mut tracer))?;
        for (call, when, callback) in callbacks {
            let register: unsafe extern "C" fn(*mut c_void, u32, Callback) -> u32 =
                *layer.get(format!("zelTracer{call}RegisterCallback").as_bytes())?;
            check("zelTracerRegisterCallback", register(tracer, when, callback))?;
        }
        check("zelTracerSetEnabled", (functions.set_enabled)(tracer, true))
    }
}

unsafe extern "C" fn note_driver(arguments: Arguments, _: u32) {
    // SAFETY: `zeDeviceGet` takes the driver first.
    DRIVER.store(unsafe { arguments.get(0) }, Relaxed);
}

unsafe extern "C" fn start_allocating(arguments: Arguments, _: u32) {
    // SAFETY: `zeMemAllocDevice` takes the size third.
    ALLOCATING.set(Some(unsafe { arguments.get(2) }));
}

unsafe extern "C" fn start_creating_pages(arguments: Arguments, _: u32) {
    // SAFETY: `zePhysicalMemCreate` takes its description third.
    ALLOCATING.set(unsafe { arguments.get::<*const ze_physical_mem_desc_t>(2).as_ref() }.map(|pages| pages.size));
}

unsafe extern "C" fn finish_creating_pages(_: Arguments, _: u32) {
    ALLOCATING.set(None);
}

unsafe extern "C" fn allocated<const SIZE: usize, const RESULT: usize, const ON_HOST: bool>(
    arguments: Arguments,
    status: u32,
) {
    ALLOCATING.set(None);
    if status != 0 {
        return;
    }
    // SAFETY: `watch` gives the indices of the call's size and result. Host memory that nobody has yet may be written.
    unsafe {
        let (size, start) = (arguments.get::<usize>(SIZE), *arguments.get::<*const *mut u8>(RESULT));
        ALLOCATIONS.lock().insert(start as u64 & ADDRESS_MASK, size as u64);
        if ON_HOST && POISONS.load(Relaxed) {
            poison(slice::from_raw_parts_mut(start, size));
        }
    }
}

unsafe extern "C" fn freeing<const POINTER: usize>(arguments: Arguments, _: u32) {
    // SAFETY: `watch` gives the index of the call's pointer.
    ALLOCATIONS.lock().remove(&(unsafe { arguments.get::<u64>(POINTER) } & ADDRESS_MASK));
}

unsafe extern "C" fn kernel_created(arguments: Arguments, status: u32) {
    if status != 0 {
        return;
    }
    // SAFETY: these are the arguments of `zeKernelCreate`, which has succeeded, so its handles and name are valid.
    unsafe {
        let (module, kernel) = (arguments.get(0), *arguments.get::<*const Handle>(2));
        let name = CStr::from_ptr((*arguments.get::<*const ze_kernel_desc_t>(1)).pKernelName).to_string_lossy();
        let (address, binary) = or_exit(address_and_binary(kernel, module));
        let identity = Identity { name: name.into_owned(), module: crc32fast::hash(&binary) };
        KERNELS.lock().insert(address, (kernel as usize, identity));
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
    let kernel: usize = unsafe { arguments.get(0) };
    KERNELS.lock().retain(|_, (handle, _)| *handle != kernel);
}
