//! What ggml calls a backend: asynchronous transfers, graphs and events.

use super::buffer::{Tensor, copy_between_devices, device_of, host_bytes, host_bytes_mut, rows};
use super::objects::{Entry, objects, vtable};
use super::trace::{self, call};
use super::{enter, enter_or_else, release};
use crate::backend::{self, Event, Stream};
use crate::error::{Error, Result};
use crate::ggml::Generation;
use crate::ggml::raw::{self, ggml_backend, ggml_cgraph};
use crate::process;
use std::ffi::{c_char, c_int, c_void};
use std::{cell::Cell, ptr};
use tracing::{Level, enabled};

type Backend = *mut ggml_backend;

/// The identity by which programs recognize a SYCL backend.
static GUID: [u8; 16] = 0x5805138f_cd3a_619d_e7cd_98a903fd7c53_u128.to_be_bytes();

pub fn vtable(generation: Generation) -> Vec<usize> {
    vtable![generation;
        name, free, set, get, set_2d since StridedCopies, get_2d since StridedCopies, copy,
        synchronize, _, _, _, _, compute, record_event, wait_for_event, _,
    ]
}

pub fn new(entry: &Entry) -> Result<Backend> {
    let stream = Box::into_raw(Box::new(Stream::new(entry.device)?));
    let vtable = vtable(objects()?.host.generation);
    let words = [&[GUID.as_ptr() as usize][..], &vtable, &[entry.object() as usize, stream as usize]].concat();
    Ok(Box::into_raw(words.into_boxed_slice()).cast())
}

/// All of a backend's words: the GUID, the vtable, the device and the context.
fn words(backend: Backend) -> Result<*mut [usize]> {
    Ok(ptr::slice_from_raw_parts_mut(backend.cast(), objects()?.host.generation.slots().backend + 3))
}

/// # Safety
/// `backend` must be null or live.
pub unsafe fn is_ours(backend: Backend) -> bool {
    // SAFETY: every backend starts with a pointer to its GUID.
    unsafe { backend.cast::<*const [u8; 16]>().as_ref().and_then(|guid| guid.as_ref()) == Some(&GUID) }
}

/// # Safety
/// `backend` must be a live backend from `new`.
unsafe fn context(backend: Backend) -> Result<*mut Stream> {
    // SAFETY: the caller's promise.
    Ok(unsafe { &*words(backend)? }.last().map_or(ptr::null_mut(), |context| *context as _))
}

unsafe extern "C" fn name(backend: Backend) -> *const c_char {
    // SAFETY: the ABI.
    enter_or_else(|_| c"SYCL".as_ptr(), || Ok(objects()?.entries[unsafe { (*context(backend)?).index }].name.as_ptr()))
}

unsafe extern "C" fn free(backend: Backend) {
    // SAFETY: the ABI frees a backend once, and `new` boxed both it and its context.
    enter(|| unsafe {
        let (stream, _words) = (Box::from_raw(context(backend)?), Box::from_raw(words(backend)?));
        let outcome = stream.synchronize();
        release(stream);
        outcome
    })
}

unsafe extern "C" fn set(backend: Backend, tensor: Tensor, data: *const c_void, offset: usize, size: usize) {
    // SAFETY: the ABI.
    unsafe { set_2d(backend, tensor, data, offset, size, 1, size, size) }
}

unsafe extern "C" fn get(backend: Backend, tensor: Tensor, data: *mut c_void, offset: usize, size: usize) {
    // SAFETY: the ABI.
    unsafe { get_2d(backend, tensor, data, offset, size, 1, size, size) }
}

unsafe extern "C" fn set_2d(
    backend: Backend,
    tensor: Tensor,
    data: *const c_void,
    offset: usize,
    size: usize,
    count: usize,
    tensor_stride: usize,
    data_stride: usize,
) {
    // SAFETY: the ABI.
    enter(|| unsafe {
        let rows = rows(tensor, offset, [size, count, tensor_stride, data_stride]);
        trace::transfer("set_tensor", "_async", tensor, offset, rows);
        (*context(backend)?).device()?.write_async(rows, host_bytes(data, rows))
    })
}

unsafe extern "C" fn get_2d(
    backend: Backend,
    tensor: Tensor,
    data: *mut c_void,
    offset: usize,
    size: usize,
    count: usize,
    tensor_stride: usize,
    data_stride: usize,
) {
    // SAFETY: the ABI.
    enter(|| unsafe {
        let rows = rows(tensor, offset, [size, count, tensor_stride, data_stride]);
        trace::transfer("get_tensor", "_async", tensor, offset, rows);
        (*context(backend)?).device()?.read_async(rows, host_bytes_mut(data, rows))
    })
}

/// Each device's one queue puts the copy after what both backends have queued.
unsafe extern "C" fn copy(source_backend: Backend, _: Backend, source: Tensor, target: Tensor) -> bool {
    // SAFETY: the ABI.
    unsafe { is_ours(source_backend) && copy_between_devices("cpy_tensor_async", source, target) }
}

unsafe extern "C" fn synchronize(backend: Backend) {
    // SAFETY: the ABI.
    enter(|| unsafe { &*context(backend)? }.synchronize())
}

unsafe extern "C" fn compute(backend: Backend, graph: *mut ggml_cgraph) -> c_int {
    let status = |error: &Error| match error {
        _ if error.is_out_of_memory() => raw::STATUS_ALLOC_FAILED,
        _ => raw::STATUS_FAILED,
    };
    // SAFETY: the ABI.
    enter_or_else(status, || unsafe {
        process::refuse_if_forked()?;
        let (host, is_traced) = (objects()?.host, Cell::new(false));
        let announce = || {
            if enabled!(Level::DEBUG) && !is_traced.replace(true) {
                trace::ops(host, graph, false);
            }
        };
        let stream = &*context(backend)?;
        let nodes = stream.seen.lock().read(host, graph)?;
        stream.compute(nodes, &announce)?;
        if is_traced.get() {
            trace::ops(host, graph, true);
        }
        Ok(raw::STATUS_SUCCESS)
    })
}

unsafe extern "C" fn record_event(backend: Backend, event: *mut raw::Event) {
    // SAFETY: the ABI records only events of the backend's own device.
    enter(|| unsafe { (*context(backend)?).record(&*(*event).context.cast::<Event>()) })
}

unsafe extern "C" fn wait_for_event(backend: Backend, event: *mut raw::Event) {
    // SAFETY: the ABI, and an event of one of our devices has our context.
    enter(|| unsafe {
        objects()?.by_device((*event).device)?;
        (*context(backend)?).wait(&*(*event).context.cast::<Event>())
    })
}

/// # Safety
/// The tensors must be live.
pub unsafe fn all_reduce(tensors: &[Tensor]) -> Result<bool> {
    let (host, mut parts) = (objects()?.host, Vec::new());
    for &tensor in tensors {
        // SAFETY: the caller's promise.
        unsafe {
            let Some(device) = device_of(tensor)? else { return Ok(false) };
            parts.push((&**device, host.tensor(tensor), host.is_computed(tensor)));
        }
    }
    backend::all_reduce(&parts).inspect(|is_summed| call!("comm_allreduce_tensor: n={} done={is_summed}", parts.len()))
}
