//! Buffers in device memory, and their type.

use super::objects::objects;
use super::trace::{self, call};
use super::vtables::{BufferPtr, BufferTypePtr, BufferTypeVtable, BufferVtable, DevicePtr, TensorPtr};
use super::{enter, enter_or_else, release};
use crate::backend::{self, DeviceBuffer, OpenDevice};
use crate::driver::ExternalBytes;
use crate::error::{Error, Result};
use crate::ggml::Location;
use crate::ggml::raw::TensorHead;
use crate::memory::Rows;
use std::ffi::{c_char, c_void};
use std::{slice, sync::Arc};

pub const TYPE_VTABLE: BufferTypeVtable = BufferTypeVtable {
    get_name: Some(get_name),
    alloc_buffer: Some(alloc_buffer),
    alloc_buffer_n: None,
    get_alignment: Some(get_alignment),
    get_max_size: Some(get_max_size),
    get_alloc_size: None,
    get_alloc_size_n: None,
    is_host: None,
};

pub const VTABLE: BufferVtable = BufferVtable {
    free_buffer: Some(free_buffer::<DeviceBuffer>),
    get_base: Some(get_base),
    init_tensor: None,
    memset_tensor: Some(memset_tensor),
    set_tensor: Some(set_tensor),
    get_tensor: Some(get_tensor),
    set_tensor_2d: Some(set_tensor_2d),
    get_tensor_2d: Some(get_tensor_2d),
    cpy_tensor: Some(cpy_tensor),
    clear: Some(clear),
    reset: None,
    set_tensor_n: None,
    get_tensor_n: None,
    cpy_tensor_n: None,
};

extern "C" fn get_name(buft: BufferTypePtr) -> *const c_char {
    enter_or_else(|_| c"SYCL".as_ptr(), || Ok(objects()?.by_buffer_type(buft)?.name.as_ptr()))
}

extern "C" fn alloc_buffer(buft: BufferTypePtr, size: usize) -> BufferPtr {
    enter(|| {
        call!("buffer_type_alloc_buffer: size={size}");
        let (objects, entry) = (objects()?, objects()?.by_buffer_type(buft)?);
        let buffer = DeviceBuffer::new(entry.device, size as u64).map_err(|error| {
            let (mebibytes, index, advice) = (size >> 20, entry.device.index, advice_on(&error));
            Error::Invalid(format!("cannot allocate {mebibytes} MiB on SYCL{index}: {error}{advice}"))
        })?;
        Ok(objects.new_buffer(buft, &VTABLE, buffer, size))
    })
}

/// The end of the message about a buffer that could not be allocated.
pub fn advice_on(error: &Error) -> &'static str {
    if error.is_out_of_memory() {
        "; in llama.cpp, offload fewer layers with -ngl, or shorten the context with -c"
    } else {
        ""
    }
}

pub unsafe extern "C" fn buffer_from_host_ptr(
    device: DevicePtr,
    data: *mut c_void,
    size: usize,
    _max_tensor_size: usize,
) -> BufferPtr {
    enter(|| {
        call!("device_buffer_from_host_ptr: size={size}");
        let (objects, entry) = (objects()?, objects()?.by_device(device)?);
        if !entry.device.maps_weights() {
            return Err(Error::Invalid(format!("SYCL{} does not compute on host memory", entry.device.index)));
        }
        // SAFETY: the ABI keeps the bytes until the buffer is freed, and the buffer owns their import.
        let bytes = unsafe { ExternalBytes::new(host_bytes(data, Rows::single(0, size as u64))) };
        let buffer = DeviceBuffer::mapping(entry.device, bytes)?;
        Ok(objects.new_buffer(entry.buffer_type(), &VTABLE, buffer, size))
    })
}

pub extern "C" fn get_alignment(_: BufferTypePtr) -> usize {
    128
}

/// Only advice to the application, which then spreads a model over several buffers.
pub extern "C" fn get_max_size(buft: BufferTypePtr) -> usize {
    enter_or_else(|_| usize::MAX, || Ok(objects()?.by_buffer_type(buft)?.device.advised_buffer_size() as usize))
}

/// # Safety
/// `buffer` must be a live buffer from `alloc_buffer`.
unsafe fn context<'a>(buffer: BufferPtr) -> Result<&'a DeviceBuffer> {
    // SAFETY: the caller's promise.
    Ok(unsafe { &*objects()?.buffer_fields(buffer).context })
}

/// # Safety
/// `tensor` must be live.
pub unsafe fn location(tensor: TensorPtr, offset: usize) -> Location {
    // SAFETY: the caller's promise.
    unsafe { (*tensor.cast::<TensorHead>()).data as u64 + offset as u64 }
}

/// The buffer that holds a tensor's bytes, which for a view is its source's.
///
/// # Safety
/// `tensor` must be live.
pub unsafe fn buffer_of(tensor: TensorPtr) -> BufferPtr {
    // SAFETY: a view's source outlives it.
    unsafe {
        let head = &*tensor.cast::<TensorHead>();
        head.view_src.cast::<TensorHead>().as_ref().unwrap_or(head).buffer
    }
}

/// The device that holds a tensor, if it is one of ours.
///
/// # Safety
/// `tensor` must be live.
pub unsafe fn device_of<'a>(tensor: TensorPtr) -> Result<Option<&'a Arc<OpenDevice>>> {
    let objects = objects()?;
    // SAFETY: a tensor's buffer is live, and its type says whether it came from `alloc_buffer`.
    unsafe {
        let buffer = buffer_of(tensor);
        if buffer.is_null() {
            return Ok(None);
        }
        let fields = objects.buffer_fields::<DeviceBuffer>(buffer);
        if !objects.entries.iter().any(|entry| entry.buffer_type() == fields.buft) {
            return Ok(None);
        }
        // ggml makes empty buffers of our type by itself, and those have no context.
        Ok(fields.context.as_ref().map(|buffer| &buffer.device))
    }
}

/// The arguments of the 2D slots.
///
/// # Safety
/// `tensor` must be live.
pub unsafe fn rows(tensor: TensorPtr, offset: usize, [size, count, device_stride, host_stride]: [usize; 4]) -> Rows {
    let [size, count, device_stride, host_stride] = [size, count, device_stride, host_stride].map(|n| n as u64);
    // SAFETY: the caller's promise.
    Rows { start: unsafe { location(tensor, offset) }, size, count, device_stride, host_stride }
}

/// # Safety
/// `data` must cover the rows.
pub unsafe fn host_bytes<'a>(data: *const c_void, rows: Rows) -> &'a [u8] {
    if rows.host_bytes() == 0 {
        return &[];
    }
    // SAFETY: the caller's promise.
    unsafe { slice::from_raw_parts(data.cast(), rows.host_bytes() as usize) }
}

/// # Safety
/// `data` must cover the rows, and be ours to write.
pub unsafe fn host_bytes_mut<'a>(data: *mut c_void, rows: Rows) -> &'a mut [u8] {
    if rows.host_bytes() == 0 {
        return &mut [];
    }
    // SAFETY: the caller's promise.
    unsafe { slice::from_raw_parts_mut(data.cast(), rows.host_bytes() as usize) }
}

/// Frees a buffer whose context is a `T`.
pub unsafe extern "C" fn free_buffer<T>(buffer: BufferPtr) {
    enter(|| {
        // SAFETY: the ABI frees a buffer once, and `new_buffer` boxed its context.
        release(unsafe { Box::from_raw(objects()?.buffer_fields::<T>(buffer).context) });
        Ok(())
    })
}

unsafe extern "C" fn get_base(buffer: BufferPtr) -> *mut c_void {
    // SAFETY: the ABI.
    enter(|| Ok(unsafe { context(buffer) }?.base() as _))
}

unsafe extern "C" fn memset_tensor(buffer: BufferPtr, tensor: TensorPtr, byte: u8, offset: usize, size: usize) {
    // SAFETY: the ABI.
    enter(|| unsafe {
        call!("buffer_memset_tensor: tensor={} size={size} offset={offset} value={byte}", trace::describe(tensor));
        context(buffer)?.device.fill(location(tensor, offset)..location(tensor, offset + size), byte)
    })
}

unsafe extern "C" fn set_tensor(buffer: BufferPtr, tensor: TensorPtr, data: *const c_void, offset: usize, size: usize) {
    // SAFETY: the ABI.
    unsafe { set_tensor_2d(buffer, tensor, data, offset, size, 1, size, size) }
}

unsafe extern "C" fn get_tensor(buffer: BufferPtr, tensor: TensorPtr, data: *mut c_void, offset: usize, size: usize) {
    // SAFETY: the ABI.
    unsafe { get_tensor_2d(buffer, tensor, data, offset, size, 1, size, size) }
}

unsafe extern "C" fn set_tensor_2d(
    buffer: BufferPtr,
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
        trace::transfer("buffer_set_tensor", "", tensor, offset, rows);
        context(buffer)?.device.write(rows, host_bytes(data, rows))
    })
}

unsafe extern "C" fn get_tensor_2d(
    buffer: BufferPtr,
    tensor: TensorPtr,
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
        trace::transfer("buffer_get_tensor", "", tensor, offset, rows);
        context(buffer)?.device.read(rows, host_bytes_mut(data, rows))
    })
}

/// Copies between two tensors of one layout, if both are on our devices.
///
/// # Safety
/// Both tensors must be live.
pub unsafe fn copy_between_devices(function: &str, source: TensorPtr, target: TensorPtr) -> bool {
    // After a failure the device fails every graph, so the application need not try another way.
    enter_or_else(
        |_| true,
        // SAFETY: the caller's promise.
        || unsafe {
            call!("{function}: dst={} src={}", trace::describe(target), trace::describe(source));
            let (Some(from), Some(to)) = (device_of(source)?, device_of(target)?) else { return Ok(false) };
            let size = (objects()?.ggml.nbytes)(source);
            backend::copy(to, location(target, 0), from, location(source, 0)..location(source, size))?;
            Ok(true)
        },
    )
}

unsafe extern "C" fn cpy_tensor(_: BufferPtr, source: TensorPtr, target: TensorPtr) -> bool {
    // SAFETY: the ABI.
    unsafe { copy_between_devices("buffer_cpy_tensor", source, target) }
}

unsafe extern "C" fn clear(buffer: BufferPtr, byte: u8) {
    // SAFETY: the ABI.
    enter(|| unsafe {
        call!("buffer_clear: size={}", context(buffer)?.size());
        context(buffer)?.clear(byte)
    })
}
