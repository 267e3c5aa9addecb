//! Buffers in device memory, and their type.

use super::objects::{objects, vtable};
use super::trace::{self, call};
use super::{enter, enter_or_else, release};
use crate::backend::{self, DeviceBuffer, OpenDevice};
use crate::error::{Error, Result};
use crate::ggml::raw::{TensorHead, ggml_backend_buffer, ggml_backend_buffer_type, ggml_backend_device, ggml_tensor};
use crate::ggml::{Generation, Location};
use crate::memory::Rows;
use std::ffi::{c_char, c_void};
use std::{slice, sync::Arc};

pub type BufferType = *mut ggml_backend_buffer_type;
pub type Buffer = *mut ggml_backend_buffer;
pub type Tensor = *const ggml_tensor;

pub fn type_vtable(generation: Generation) -> Vec<usize> {
    vtable![generation; type_name, allocate, _ since BatchedAllocation, alignment, max_size, _, _ since BatchedAllocation, _]
}

pub fn vtable(generation: Generation) -> Vec<usize> {
    let free = free_context::<DeviceBuffer>;
    vtable![generation;
        free, base, _, memset, set, get, set_2d since StridedCopies, get_2d since StridedCopies, copy, clear, _,
        _ since BatchedCopies, _ since BatchedCopies, _ since BatchedCopies,
    ]
}

extern "C" fn type_name(kind: BufferType) -> *const c_char {
    enter_or_else(|_| c"SYCL".as_ptr(), || Ok(objects()?.by_buffer_type(kind)?.name.as_ptr()))
}

extern "C" fn allocate(kind: BufferType, size: usize) -> Buffer {
    enter(|| {
        call!("buffer_type_alloc_buffer: size={size}");
        let (objects, entry) = (objects()?, objects()?.by_buffer_type(kind)?);
        let buffer = DeviceBuffer::new(entry.device, size as u64).map_err(|error| {
            Error::Invalid(format!("cannot allocate {} MiB on SYCL{}: {error}", size >> 20, entry.device.index))
        })?;
        Ok(objects.new_buffer(kind, &vtable(objects.host.generation), buffer, size))
    })
}

pub unsafe extern "C" fn from_host_memory(
    device: *mut ggml_backend_device,
    data: *mut c_void,
    size: usize,
    _: usize,
) -> Buffer {
    enter(|| {
        call!("device_buffer_from_host_ptr: size={size}");
        let (objects, entry) = (objects()?, objects()?.by_device(device)?);
        if !entry.device.maps_weights() {
            return Err(Error::Invalid(format!("SYCL{} does not compute on host memory", entry.device.index)));
        }
        // SAFETY: the ABI.
        let buffer = DeviceBuffer::mapping(entry.device, unsafe { host_bytes(data, Rows::single(0, size as u64)) })?;
        Ok(objects.new_buffer(entry.buffer_type(), &vtable(objects.host.generation), buffer, size))
    })
}

pub extern "C" fn alignment(_: BufferType) -> usize {
    128
}

/// Only advice to the host, which then spreads a model over several buffers.
pub extern "C" fn max_size(kind: BufferType) -> usize {
    enter_or_else(|_| usize::MAX, || Ok(objects()?.by_buffer_type(kind)?.device.advised_buffer_size() as usize))
}

/// # Safety
/// `buffer` must be a live buffer from `allocate`.
unsafe fn context<'a>(buffer: Buffer) -> Result<&'a DeviceBuffer> {
    // SAFETY: the caller's promise.
    Ok(unsafe { &*objects()?.buffer_fields(buffer).1 })
}

/// # Safety
/// `tensor` must be live.
pub unsafe fn location(tensor: Tensor, offset: usize) -> Location {
    // SAFETY: the caller's promise.
    unsafe { (*tensor.cast::<TensorHead>()).data as u64 + offset as u64 }
}

/// The buffer that holds a tensor's bytes, which for a view is its source's.
///
/// # Safety
/// `tensor` must be live.
pub unsafe fn buffer_of(tensor: Tensor) -> Buffer {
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
pub unsafe fn device_of<'a>(tensor: Tensor) -> Result<Option<&'a Arc<OpenDevice>>> {
    // SAFETY: a tensor's buffer is live, and its type says whether it came from `allocate`.
    unsafe {
        let (objects, buffer) = (objects()?, buffer_of(tensor));
        let is_ours = !buffer.is_null() && {
            let (kind, context) = objects.buffer_fields::<DeviceBuffer>(buffer);
            // The host makes empty buffers of our type by itself.
            !context.is_null() && objects.entries.iter().any(|entry| entry.buffer_type() == kind)
        };
        Ok(if is_ours { Some(&context(buffer)?.device) } else { None })
    }
}

/// The arguments of the 2D slots.
///
/// # Safety
/// `tensor` must be live.
pub unsafe fn rows(tensor: Tensor, offset: usize, [size, count, device_stride, host_stride]: [usize; 4]) -> Rows {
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
pub unsafe extern "C" fn free_context<T>(buffer: Buffer) {
    // SAFETY: the ABI frees a buffer once, and `new_buffer` boxed its context.
    enter(|| objects().map(|objects| release(unsafe { Box::from_raw(objects.buffer_fields::<T>(buffer).1) })))
}

unsafe extern "C" fn base(buffer: Buffer) -> *mut c_void {
    // SAFETY: the ABI.
    enter(|| Ok(unsafe { context(buffer) }?.base() as _))
}

unsafe extern "C" fn memset(buffer: Buffer, tensor: Tensor, byte: u8, offset: usize, size: usize) {
    // SAFETY: the ABI.
    enter(|| unsafe {
        call!("buffer_memset_tensor: tensor={} size={size} offset={offset} value={byte}", trace::describe(tensor));
        context(buffer)?.device.fill(location(tensor, offset)..location(tensor, offset + size), byte)
    })
}

unsafe extern "C" fn set(buffer: Buffer, tensor: Tensor, data: *const c_void, offset: usize, size: usize) {
    // SAFETY: the ABI.
    unsafe { set_2d(buffer, tensor, data, offset, size, 1, size, size) }
}

unsafe extern "C" fn get(buffer: Buffer, tensor: Tensor, data: *mut c_void, offset: usize, size: usize) {
    // SAFETY: the ABI.
    unsafe { get_2d(buffer, tensor, data, offset, size, 1, size, size) }
}

unsafe extern "C" fn set_2d(
    buffer: Buffer,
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
        trace::transfer("buffer_set_tensor", "", tensor, offset, rows);
        context(buffer)?.device.write(rows, host_bytes(data, rows))
    })
}

unsafe extern "C" fn get_2d(
    buffer: Buffer,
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
        trace::transfer("buffer_get_tensor", "", tensor, offset, rows);
        context(buffer)?.device.read(rows, host_bytes_mut(data, rows))
    })
}

/// Copies between two tensors of one layout, if both are on our devices.
///
/// # Safety
/// Both tensors must be live.
pub unsafe fn copy_between_devices(function: &str, source: Tensor, target: Tensor) -> bool {
    // After a failure the device fails every graph, so the host need not try another way.
    enter_or_else(
        |_| true,
        // SAFETY: the caller's promise.
        || unsafe {
            call!("{function}: dst={} src={}", trace::describe(target), trace::describe(source));
            let (Some(from), Some(to)) = (device_of(source)?, device_of(target)?) else { return Ok(false) };
            let size = (objects()?.host.nbytes)(source);
            backend::copy(to, location(target, 0), from, location(source, 0)..location(source, size)).map(|()| true)
        },
    )
}

unsafe extern "C" fn copy(_: Buffer, source: Tensor, target: Tensor) -> bool {
    // SAFETY: the ABI.
    unsafe { copy_between_devices("buffer_cpy_tensor", source, target) }
}

unsafe extern "C" fn clear(buffer: Buffer, byte: u8) {
    // SAFETY: the ABI.
    enter(|| unsafe {
        call!("buffer_clear: size={}", context(buffer)?.size());
        context(buffer)?.clear(byte)
    })
}
