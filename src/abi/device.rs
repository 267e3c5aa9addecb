//! The registry and its devices.

use super::buffer::buffer_from_host_ptr;
use super::objects::objects;
use super::vtables::{
    BackendPtr, BufferTypePtr, DevicePtr, DeviceVtable, EventPtr, RegistryPtr, RegistryVtable, TensorPtr,
};
use super::{backend, comm, enter, enter_or_else, split_buffer};
use crate::backend::Event;
use crate::config;
use crate::driver::DeviceKind;
use crate::ggml::raw;
use crate::process;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

pub const REGISTRY_VTABLE: RegistryVtable = RegistryVtable {
    get_name: Some(registry_name),
    get_device_count: Some(get_device_count),
    get_device: Some(get_device),
    get_proc_address: Some(get_proc_address),
};

extern "C" fn registry_name(_: RegistryPtr) -> *const c_char {
    c"SYCL".as_ptr()
}

extern "C" fn get_device_count(_: RegistryPtr) -> usize {
    enter(|| Ok(objects()?.entries.len()))
}

extern "C" fn get_device(_: RegistryPtr, index: usize) -> DevicePtr {
    enter(|| Ok(objects()?.by_index(index.try_into().unwrap_or(-1))?.object()))
}

unsafe extern "C" fn get_proc_address(_: RegistryPtr, name: *const c_char) -> *const c_void {
    // SAFETY: the ABI.
    match unsafe { CStr::from_ptr(name) }.to_bytes() {
        b"ggml_backend_split_buffer_type" => split_buffer::buffer_type as _,
        b"ggml_backend_comm_init" => comm::init as _,
        b"ggml_backend_comm_free" => comm::free as _,
        b"ggml_backend_comm_allreduce_tensor" => comm::allreduce_tensor as _,
        _ => ptr::null(),
    }
}

pub const VTABLE: DeviceVtable = DeviceVtable {
    get_name: Some(get_name),
    get_description: Some(get_description),
    get_memory: Some(get_memory),
    get_type: Some(get_type),
    get_props: Some(get_props),
    init_backend: Some(init_backend),
    get_buffer_type: Some(get_buffer_type),
    get_host_buffer_type: Some(get_host_buffer_type),
    buffer_from_host_ptr: Some(buffer_from_host_ptr),
    supports_op: Some(supports_op),
    supports_buft: Some(supports_buft),
    offload_op: Some(offload_op),
    event_new: Some(event_new),
    event_free: Some(event_free),
    event_synchronize: Some(event_synchronize),
};

extern "C" fn get_name(device: DevicePtr) -> *const c_char {
    enter_or_else(|_| c"SYCL".as_ptr(), || Ok(objects()?.by_device(device)?.name.as_ptr()))
}

extern "C" fn get_description(device: DevicePtr) -> *const c_char {
    enter_or_else(|_| c"".as_ptr(), || Ok(objects()?.by_device(device)?.description.as_ptr()))
}

unsafe extern "C" fn get_memory(device: DevicePtr, free: *mut usize, total: *mut usize) {
    let index = enter_or_else(|_| -1, || Ok(objects()?.by_device(device)?.device.index as c_int));
    // SAFETY: the ABI.
    unsafe { get_memory_by_index(index, free, total) }
}

/// Gives zeros if there is no such device.
///
/// # Safety
/// `free` and `total` must be writable.
pub unsafe fn get_memory_by_index(index: c_int, free: *mut usize, total: *mut usize) {
    let (free_bytes, total_bytes) = enter(|| {
        let device = objects()?.by_index(index)?.device;
        let free = if process::is_forked() { 0 } else { device.free_memory() };
        Ok((free, device.info().memory))
    });
    // SAFETY: the caller's promise.
    unsafe { (*free, *total) = (free_bytes as usize, total_bytes as usize) };
}

/// The CPU device counts as a GPU, or applications would give it no layers.
extern "C" fn get_type(device: DevicePtr) -> c_int {
    let is_integrated = enter(|| Ok(objects()?.by_device(device)?.device.info().kind == DeviceKind::Integrated));
    if is_integrated { raw::DEVICE_TYPE_IGPU } else { raw::DEVICE_TYPE_GPU }
}

unsafe extern "C" fn get_props(device: DevicePtr, out: *mut raw::DeviceProperties) {
    let device_id =
        enter(|| Ok(objects()?.by_device(device)?.pci_address.as_ref().map_or(ptr::null(), |id| id.as_ptr())));
    let (mut memory_free, mut memory_total) = (0, 0);
    // SAFETY: the ABI gives room for the properties, which have one size in every ggml.
    unsafe {
        get_memory(device, &mut memory_free, &mut memory_total);
        out.write(raw::DeviceProperties {
            name: get_name(device),
            description: get_description(device),
            memory_free,
            memory_total,
            kind: get_type(device),
            device_id,
            asynchronous: true,
            host_buffer: config::get().pin_host_buffers,
            buffer_from_host_ptr: enter(|| Ok(objects()?.by_device(device)?.device.maps_weights())),
            events: true,
            mmap_support: true,
        });
    }
}

extern "C" fn init_backend(device: DevicePtr, _parameters: *const c_char) -> BackendPtr {
    enter(|| backend::new(objects()?.by_device(device)?))
}

extern "C" fn get_buffer_type(device: DevicePtr) -> BufferTypePtr {
    enter(|| Ok(objects()?.by_device(device)?.buffer_type()))
}

extern "C" fn get_host_buffer_type(device: DevicePtr) -> BufferTypePtr {
    enter(|| Ok(objects()?.by_device(device)?.host_buffer_type()))
}

unsafe extern "C" fn supports_op(device: DevicePtr, op: TensorPtr) -> bool {
    // SAFETY: the ABI.
    enter(|| unsafe {
        let (entry, node) = (objects()?.by_device(device)?, objects()?.ggml.node(op));
        Ok(split_buffer::permits(entry, op, &node)? && entry.device.supports(&node))
    })
}

extern "C" fn supports_buft(device: DevicePtr, buft: BufferTypePtr) -> bool {
    enter(|| {
        let entry = objects()?.by_device(device)?;
        Ok(entry.buffer_type() == buft || split_buffer::belongs_to(entry, buft))
    })
}

unsafe extern "C" fn offload_op(device: DevicePtr, op: TensorPtr) -> bool {
    // SAFETY: the ABI.
    enter(|| Ok(objects()?.by_device(device)?.device.should_offload(&unsafe { objects()?.ggml.node(op) })))
}

extern "C" fn event_new(device: DevicePtr) -> EventPtr {
    Box::into_raw(Box::new(raw::Event { device, context: Box::into_raw(Box::<Event>::default()).cast() }))
}

unsafe extern "C" fn event_free(_: DevicePtr, event: EventPtr) {
    // SAFETY: the ABI returns the two boxes of `event_new`, once.
    let event = unsafe { Box::from_raw(Box::from_raw(event).context.cast::<Event>()) };
    enter(|| {
        drop(event);
        Ok(())
    })
}

unsafe extern "C" fn event_synchronize(_: DevicePtr, event: EventPtr) {
    // SAFETY: the ABI passes an event from `event_new`.
    enter(|| unsafe { &*(*event).context.cast::<Event>() }.synchronize())
}
