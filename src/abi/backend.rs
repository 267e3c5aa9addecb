//! What ggml calls a backend: asynchronous transfers, graphs and events.

use super::buffer::{copy_between_devices, host_bytes, host_bytes_mut, rows};
use super::objects::{Entry, objects};
use super::trace;
use super::vtables::{BackendPtr, BackendVtable, EventPtr, GraphPtr, TensorPtr};
use super::{enter, enter_or_else, release};
use crate::backend::{Backend, Event};
use crate::error::{Error, Result};
use crate::ggml::raw;
use crate::process;
use std::ffi::{c_char, c_int, c_void};
use std::{cell::Cell, ptr};
use tracing::{Level, enabled};

/// The identity by which programs recognize a SYCL backend.
static GUID: [u8; 16] = 0x5805138f_cd3a_619d_e7cd_98a903fd7c53_u128.to_be_bytes();

pub const VTABLE: BackendVtable = BackendVtable {
    get_name: Some(get_name),
    free: Some(free),
    set_tensor_async: Some(set_tensor_async),
    get_tensor_async: Some(get_tensor_async),
    set_tensor_2d_async: Some(set_tensor_2d_async),
    get_tensor_2d_async: Some(get_tensor_2d_async),
    cpy_tensor_async: Some(cpy_tensor_async),
    synchronize: Some(synchronize),
    graph_plan_create: None,
    graph_plan_free: None,
    graph_plan_update: None,
    graph_plan_compute: None,
    graph_compute: Some(graph_compute),
    event_record: Some(event_record),
    event_wait: Some(event_wait),
    graph_optimize: Some(graph_optimize),
};

pub fn new(entry: &Entry) -> Result<BackendPtr> {
    let instance = Box::into_raw(Box::new(Backend::new(entry.device)?));
    let vtable = VTABLE.words(objects()?.ggml.generation);
    let words = [&[GUID.as_ptr() as usize][..], &vtable, &[entry.object() as usize, instance as usize]].concat();
    Ok(Box::into_raw(words.into_boxed_slice()).cast())
}

/// All of a backend's words: the GUID, the vtable, the device and the context.
fn words(backend: BackendPtr) -> Result<*mut [usize]> {
    Ok(ptr::slice_from_raw_parts_mut(backend.cast(), objects()?.ggml.generation.slots().backend + 3))
}

/// # Safety
/// `backend` must be null or live.
pub unsafe fn is_ours(backend: BackendPtr) -> bool {
    // SAFETY: every backend starts with a pointer to its GUID.
    unsafe { backend.cast::<*const [u8; 16]>().as_ref().and_then(|guid| guid.as_ref()) == Some(&GUID) }
}

/// # Safety
/// `backend` must be a live backend from `new`.
unsafe fn context(backend: BackendPtr) -> Result<*mut Backend> {
    // SAFETY: the caller's promise.
    Ok(unsafe { &*words(backend)? }.last().map_or(ptr::null_mut(), |context| *context as _))
}

unsafe extern "C" fn get_name(backend: BackendPtr) -> *const c_char {
    // SAFETY: the ABI.
    enter_or_else(|_| c"SYCL".as_ptr(), || Ok(objects()?.entries[unsafe { (*context(backend)?).index }].name.as_ptr()))
}

unsafe extern "C" fn free(backend: BackendPtr) {
    // SAFETY: the ABI frees a backend once, and `new` boxed both it and its context.
    enter(|| unsafe {
        let (instance, _words) = (Box::from_raw(context(backend)?), Box::from_raw(words(backend)?));
        let outcome = instance.synchronize();
        release(instance);
        outcome
    })
}

unsafe extern "C" fn set_tensor_async(
    backend: BackendPtr,
    tensor: TensorPtr,
    data: *const c_void,
    offset: usize,
    size: usize,
) {
    // SAFETY: the ABI.
    unsafe { set_tensor_2d_async(backend, tensor, data, offset, size, 1, size, size) }
}

unsafe extern "C" fn get_tensor_async(
    backend: BackendPtr,
    tensor: TensorPtr,
    data: *mut c_void,
    offset: usize,
    size: usize,
) {
    // SAFETY: the ABI.
    unsafe { get_tensor_2d_async(backend, tensor, data, offset, size, 1, size, size) }
}

unsafe extern "C" fn set_tensor_2d_async(
    backend: BackendPtr,
    tensor: TensorPtr,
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

unsafe extern "C" fn get_tensor_2d_async(
    backend: BackendPtr,
    tensor: TensorPtr,
    data: *mut c_void,
    offset: usize,
    size: usize,
    count: usize,
    tensor_stride: usize,
    data_stride: usize,
) {
    // SAFETY: the ABI, by which the data of an asynchronous read is left alone until it has been waited for.
    enter(|| unsafe {
        let rows = rows(tensor, offset, [size, count, tensor_stride, data_stride]);
        trace::transfer("get_tensor", "_async", tensor, offset, rows);
        (*context(backend)?).device()?.read_async(rows, host_bytes_mut(data, rows))
    })
}

/// A device has only one queue, so the copy comes after all that either backend has queued.
unsafe extern "C" fn cpy_tensor_async(
    source_backend: BackendPtr,
    _: BackendPtr,
    source: TensorPtr,
    target: TensorPtr,
) -> bool {
    // SAFETY: the ABI.
    unsafe { is_ours(source_backend) && copy_between_devices("cpy_tensor_async", source, target) }
}

unsafe extern "C" fn synchronize(backend: BackendPtr) {
    // SAFETY: the ABI.
    enter(|| unsafe { &*context(backend)? }.synchronize())
}

unsafe extern "C" fn graph_compute(backend: BackendPtr, graph: GraphPtr) -> c_int {
    let status = |error: &Error| if error.is_out_of_memory() { raw::STATUS_ALLOC_FAILED } else { raw::STATUS_FAILED };
    // SAFETY: the ABI.
    enter_or_else(status, || unsafe {
        process::refuse_if_forked()?;
        let (ggml, is_traced) = (objects()?.ggml, Cell::new(false));
        let announce = || {
            if enabled!(Level::DEBUG) && !is_traced.replace(true) {
                trace::ops(ggml, graph, false);
            }
        };
        let instance = &*context(backend)?;
        let nodes = instance.seen.lock().read(ggml, graph)?;
        instance.compute(nodes, &announce)?;
        if is_traced.get() {
            trace::ops(ggml, graph, true);
        }
        Ok(raw::STATUS_SUCCESS)
    })
}

/// Changes nothing. The scheduler also shows us here the graphs for which it only reserves memory.
unsafe extern "C" fn graph_optimize(backend: BackendPtr, graph: GraphPtr) {
    // SAFETY: the ABI.
    enter(|| unsafe {
        let ggml = objects()?.ggml;
        (*context(backend)?).preview(|| ggml.preview(graph));
        Ok(())
    })
}

unsafe extern "C" fn event_record(backend: BackendPtr, event: EventPtr) {
    // SAFETY: the ABI records only events of the backend's own device.
    enter(|| unsafe { (*context(backend)?).record(&*(*event).context.cast::<Event>()) })
}

unsafe extern "C" fn event_wait(backend: BackendPtr, event: EventPtr) {
    // SAFETY: the ABI, and an event of one of our devices has our context.
    enter(|| unsafe {
        objects()?.by_device((*event).device)?;
        (*context(backend)?).wait(&*(*event).context.cast::<Event>())
    })
}
