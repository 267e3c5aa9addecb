//! Watches the program's Level Zero calls, through the loader's tracing layer, for what the GPU's commands do not say:
//! the names of kernels, and where allocations begin and end.

mod allocations;
mod kernels;

pub use allocations::{ALLOCATIONS, buffer_created};
pub use kernels::{Identity, kernel_at};

use crate::error::Error;
use libloading::Library;
use std::ffi::c_void;
use std::mem;
use std::ptr::{self, null, null_mut};
use std::sync::atomic::Ordering::Relaxed;

/// A callback gets a pointer to each argument of the call.
#[repr(transparent)]
struct Arguments(*const *mut c_void);

impl Arguments {
    /// # Safety
    /// The call must have an argument of this type at this index. Before the call, changing it changes the call.
    unsafe fn get<'a, T>(&self, index: usize) -> &'a mut T {
        // SAFETY: as the caller promises. The layer keeps each argument in a variable of its own.
        unsafe { &mut *(*self.0.add(index)).cast() }
    }
}

fn check(call: &'static str, status: u32) -> Result<(), Error> {
    if status == 0 { Ok(()) } else { Err(Error::Call(call, status)) }
}

const BEFORE: u32 = 0;
const AFTER: u32 = 1;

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
    const VERSION_1_0: u32 = 1 << 16;
    allocations::POISONS.store(poisons, Relaxed);
    // SAFETY: the signatures and structures are those of the loader's `layers/` headers. The layer fills the table if
    // it succeeds, and stays loaded. A callback may leave out the last two of the arguments that it is given.
    unsafe {
        let layer = mem::ManuallyDrop::new(Library::new("libze_tracing_layer.so.1")?);
        let mut functions = mem::MaybeUninit::<TracerFunctions>::uninit();
        let get_table: unsafe extern "C" fn(u32, *mut TracerFunctions) -> u32 =
            *layer.get(b"zelGetTracerApiProcAddrTable")?;
        check("zelGetTracerApiProcAddrTable", get_table(VERSION_1_0, functions.as_mut_ptr()))?;
        let (functions, mut tracer) = (functions.assume_init(), null_mut());
        let description = TracerDescription { kind: 1, next: null(), user_data: ptr::dangling() };
        check("zelTracerCreate", (functions.create)(&description, &mut tracer))?;
        for (call, when, callback) in allocations::CALLBACKS.into_iter().chain(kernels::CALLBACKS) {
            let register: unsafe extern "C" fn(*mut c_void, u32, Callback) -> u32 =
                *layer.get(format!("zelTracer{call}RegisterCallback").as_bytes())?;
            check("zelTracerRegisterCallback", register(tracer, when, callback))?;
        }
        check("zelTracerSetEnabled", (functions.set_enabled)(tracer, true))
    }
}
