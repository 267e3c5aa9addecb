//! The all-reduce that ggml's tensor parallelism looks up by name. Its context only holds the number of backends.

use super::buffer::device_of;
use super::trace::call;
use super::vtables::{BackendPtr, TensorPtr};
use super::{backend, enter, objects};
use crate::backend::{Summand, all_reduce};
use std::ffi::c_void;
use std::{ptr, slice};

/// # Safety
/// `backends` must hold `count` live backends.
pub unsafe extern "C" fn init(backends: *mut BackendPtr, count: usize) -> *mut c_void {
    // SAFETY: the caller's promise.
    let are_all_ours = count > 0 && (0..count).all(|index| unsafe { backend::is_ours(*backends.add(index)) });
    if are_all_ours { Box::into_raw(Box::new(count)).cast() } else { ptr::null_mut() }
}

/// # Safety
/// `context` must be null, or from [`init`] and not yet freed.
pub unsafe extern "C" fn free(context: *mut c_void) {
    if !context.is_null() {
        // SAFETY: the caller's promise.
        drop(unsafe { Box::from_raw(context.cast::<usize>()) });
    }
}

/// # Safety
/// `context` must be null or live, and `tensors` must hold a live tensor for each of its backends.
pub unsafe extern "C" fn allreduce_tensor(context: *mut c_void, tensors: *const TensorPtr) -> bool {
    // SAFETY: the caller's promise.
    enter(|| unsafe {
        let Some(&count) = context.cast::<usize>().as_ref() else { return Ok(false) };
        let ggml = objects()?.ggml;
        let mut summands = Vec::new();
        for &tensor in slice::from_raw_parts(tensors, count) {
            let Some(device) = device_of(tensor)? else { return Ok(false) };
            summands.push(Summand { device, tensor: ggml.tensor(tensor), is_computed: ggml.is_computed(tensor) });
        }
        let is_summed = all_reduce(&summands)?;
        call!("comm_allreduce_tensor: n={count} done={is_summed}");
        Ok(is_summed)
    })
}
