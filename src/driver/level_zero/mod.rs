//! Level Zero, through which Intel's GPUs are used by default.

/// Calls a function of the loader, and turns its status into a `Result`. Needs an `unsafe` block around it.
macro_rules! ze {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::driver::level_zero::api().and_then(|api| {
            let missing = level_zero_sys::ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
            let status = api.$function.as_ref().map_or(missing, |function| function($($argument),*));
            $crate::driver::level_zero::check(stringify!($function), status)
        })
    };
}

mod chip;
mod context;
mod devices;
mod free_memory;
mod list;
mod memory;
mod program;
mod queue;

pub use devices::adapters;

use crate::error::{Error, Result};
use level_zero_sys::*;
use std::{ptr::null_mut, sync::LazyLock};

fn api() -> Result<&'static LevelZero> {
    // SAFETY: the loader's initializers are safe to run, and it is never closed.
    static API: LazyLock<Option<LevelZero>> = LazyLock::new(|| unsafe { LevelZero::new(LOADER_NAME) }.ok());
    API.as_ref().ok_or_else(|| Error::Invalid(format!("the Level Zero loader, {LOADER_NAME}, is not installed")))
}

fn check(call: &'static str, status: ze_result_t) -> Result<()> {
    match status {
        ZE_RESULT_SUCCESS => Ok(()),
        ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY
        | ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY
        | ZE_RESULT_ERROR_UNSUPPORTED_SIZE => Err(Error::OutOfMemory { call }),
        ZE_RESULT_ERROR_DEVICE_LOST => Err(Error::Lost { call }),
        _ => {
            Err(Error::Driver { call, status: result_name(status).map_or_else(|| format!("{status:#x}"), Into::into) })
        }
    }
}

/// Lists things in Level Zero's way: one call for their count, and another for the items.
fn enumerate<T: Clone>(blank: T, call: impl Fn(*mut u32, *mut T) -> Result<()>) -> Result<Vec<T>> {
    let mut count = 0;
    call(&mut count, null_mut())?;
    let mut items = vec![blank; count as usize];
    call(&mut count, items.as_mut_ptr())?;
    items.truncate(count as usize);
    Ok(items)
}

struct Handle<T>(*mut T);

// SAFETY: any thread may use a handle. Those that allow only one at a time (lists, queues, kernels) sit behind locks.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> Handle<T> {
    fn create(call: impl FnOnce(*mut *mut T) -> Result<()>) -> Result<Self> {
        let mut handle = null_mut();
        call(&mut handle).map(|()| Self(handle))
    }
}
