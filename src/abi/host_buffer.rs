//! `SYCL_Host`: buffers in pinned host memory.

use super::buffer::{free_buffer, get_alignment, location};
use super::enter;
use super::objects::objects;
use super::trace::call;
use super::vtables::{BufferPtr, BufferTypePtr, BufferTypeVtable, BufferVtable, TensorPtr};
use crate::backend::HostBuffer;
use crate::config;
use crate::driver::PinnedMemory;
use crate::error::Result;
use std::ffi::{c_char, c_void};
use std::ptr;
use tracing::warn;

pub const TYPE_VTABLE: BufferTypeVtable = BufferTypeVtable {
    get_name: Some(get_name),
    alloc_buffer: Some(alloc_buffer),
    alloc_buffer_n: None,
    get_alignment: Some(get_alignment),
    get_max_size: Some(get_max_size),
    get_alloc_size: None,
    get_alloc_size_n: None,
    is_host: Some(is_host),
};

pub const VTABLE: BufferVtable = BufferVtable {
    free_buffer: Some(free_buffer::<HostBuffer>),
    get_base: Some(get_base),
    init_tensor: None,
    memset_tensor: Some(memset_tensor),
    set_tensor: Some(set_tensor),
    get_tensor: Some(get_tensor),
    set_tensor_2d: None,
    get_tensor_2d: None,
    cpy_tensor: None,
    clear: Some(clear),
    reset: None,
    set_tensor_n: None,
    get_tensor_n: None,
    cpy_tensor_n: None,
};

extern "C" fn get_name(_: BufferTypePtr) -> *const c_char {
    c"SYCL_Host".as_ptr()
}

extern "C" fn is_host(_: BufferTypePtr) -> bool {
    true
}

/// Pinning more than 2 GiB in one piece can keep copies from overlapping with kernels.
fn largest_pinned() -> usize {
    if config::get().small_pinned_buffers { 2 << 30 } else { usize::MAX }
}

extern "C" fn get_max_size(buft: BufferTypePtr) -> usize {
    super::buffer::get_max_size(buft).min(largest_pinned())
}

extern "C" fn alloc_buffer(buft: BufferTypePtr, size: usize) -> BufferPtr {
    enter(|| {
        call!("host_buffer_type_alloc_buffer: size={size}");
        let (objects, device) = (objects()?, objects()?.by_buffer_type(buft)?.device);
        if config::get().pin_host_buffers && size <= largest_pinned() && !device.is_defective() {
            match HostBuffer::new(device, size as u64) {
                Ok(buffer) => return Ok(objects.new_buffer(buft, &VTABLE, buffer, size)),
                Err(error) => warn!("using ordinary memory, since {} MiB cannot be pinned: {error}", size >> 20),
            }
        }
        // SAFETY: the CPU's buffer type always exists.
        Ok(unsafe { (objects.ggml.alloc_buffer)((objects.ggml.cpu_buffer_type)(), size) })
    })
}

/// # Safety
/// `buffer` must be a live, pinned buffer from `alloc_buffer`.
unsafe fn memory<'a>(buffer: BufferPtr) -> Result<&'a PinnedMemory> {
    // SAFETY: the caller's promise.
    Ok(unsafe { &(*objects()?.buffer_fields::<HostBuffer>(buffer).context).memory })
}

unsafe extern "C" fn get_base(buffer: BufferPtr) -> *mut c_void {
    // SAFETY: the ABI.
    enter(|| Ok(unsafe { memory(buffer) }?.range().start as _))
}

unsafe extern "C" fn memset_tensor(_: BufferPtr, tensor: TensorPtr, byte: u8, offset: usize, size: usize) {
    // SAFETY: the ABI keeps the range inside the tensor, which is in host memory.
    unsafe { ptr::write_bytes(location(tensor, offset) as *mut u8, byte, size) }
}

unsafe extern "C" fn set_tensor(_: BufferPtr, tensor: TensorPtr, data: *const c_void, offset: usize, size: usize) {
    // SAFETY: as in `memset_tensor`.
    unsafe { ptr::copy(data, location(tensor, offset) as *mut c_void, size) }
}

unsafe extern "C" fn get_tensor(_: BufferPtr, tensor: TensorPtr, data: *mut c_void, offset: usize, size: usize) {
    // SAFETY: as in `memset_tensor`.
    unsafe { ptr::copy(location(tensor, offset) as *const c_void, data, size) }
}

unsafe extern "C" fn clear(buffer: BufferPtr, byte: u8) {
    // SAFETY: the ABI, by which nothing else uses a buffer while it is cleared.
    enter(|| unsafe {
        let memory = memory(buffer)?;
        memory.fill(0, memory.range().end - memory.range().start, byte);
        Ok(())
    })
}
