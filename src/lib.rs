//! ggml's SYCL backend without oneAPI. This file has the exported symbols; `docs/architecture.md` maps the rest.

mod abi;
mod backend;
mod config;
mod diagnosis;
mod driver;
mod error;
mod exec;
mod ggml;
mod kernels;
#[cfg(test)]
mod layer_tests;
mod memory;
mod ops;
mod process;

use abi::{enter, objects};
use ggml::neighbours;
use ggml::raw::{ggml_backend, ggml_backend_buffer_type, ggml_backend_reg, ggml_tensor};
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

/// Whether the application was linked against us, and so has registered us itself.
static IS_LINKED: AtomicBool = AtomicBool::new(false);

/// The entry point for loading as a plug-in. Returns null if this ggml is not supported, or has SYCL already.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_backend_init() -> *mut ggml_backend_reg {
    enter(|| {
        if IS_LINKED.load(Ordering::Relaxed) || !neighbours::should_register() {
            return Ok(ptr::null_mut());
        }
        neighbours::warn_if_behind_vulkan(backend::devices().iter().map(|device| device.info().pci_address.as_deref()));
        Ok(objects()?.registry())
    })
}

/// The entry point for programs that were linked against the backend. Returns null if this ggml is not supported.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_backend_sycl_reg() -> *mut ggml_backend_reg {
    IS_LINKED.store(true, Ordering::Relaxed);
    enter(|| Ok(objects()?.registry()))
}

/// Creates a backend on a device, or returns null.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_backend_sycl_init(device: c_int) -> *mut ggml_backend {
    enter(|| abi::backend::new(objects()?.by_index(device)?))
}

/// Whether a backend is a SYCL backend.
///
/// # Safety
/// `backend` must be null or live.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_backend_is_sycl(backend: *mut ggml_backend) -> bool {
    // SAFETY: the caller's promise.
    unsafe { abi::backend::is_ours(backend) }
}

/// The type of a device's buffers, or null.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_backend_sycl_buffer_type(device: c_int) -> *mut ggml_backend_buffer_type {
    enter(|| Ok(objects()?.by_index(device)?.buffer_type()))
}

/// A buffer type for matrices whose rows the devices share in the given proportions, or with null or zeros by their
/// memory.
///
/// # Safety
/// `tensor_split` must be null, or hold a number for each device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_backend_sycl_split_buffer_type(
    main_device: c_int,
    tensor_split: *const f32,
) -> *mut ggml_backend_buffer_type {
    // Older ggml headers declare this with `tensor_split` alone. With those, neither argument can be trusted.
    let has_both = enter(|| Ok(objects()?.ggml.generation >= ggml::Generation::BatchedAllocation));
    let (main, proportions) = if has_both { (main_device, tensor_split) } else { (0, ptr::null()) };
    // SAFETY: the caller's promise.
    unsafe { abi::split_buffer::buffer_type(main, proportions) }
}

/// The type of buffers in host memory that is pinned for device 0, or null if there is no device.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_backend_sycl_host_buffer_type() -> *mut ggml_backend_buffer_type {
    enter(|| Ok(objects()?.by_index(0)?.host_buffer_type()))
}

/// Prepares to sum tensors across backends. Returns null unless all of them are SYCL backends.
///
/// # Safety
/// `backends` must hold `n_backends` live backends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_backend_sycl_comm_init(
    backends: *mut *mut ggml_backend,
    n_backends: usize,
) -> *mut c_void {
    // SAFETY: the caller's promise.
    unsafe { abi::comm::init(backends, n_backends) }
}

/// Frees what `ggml_backend_sycl_comm_init` returned.
///
/// # Safety
/// `comm_ctx` must be null, or not yet freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_backend_sycl_comm_free(comm_ctx: *mut c_void) {
    // SAFETY: the caller's promise.
    unsafe { abi::comm::free(comm_ctx) }
}

/// Replaces each backend's tensor by the sum of all. Returns false if the caller must do that itself.
///
/// # Safety
/// `comm_ctx` must be null or live, and `tensors` must hold a live tensor for each of its backends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_backend_sycl_comm_allreduce_tensor(
    comm_ctx: *mut c_void,
    tensors: *mut *mut ggml_tensor,
) -> bool {
    // SAFETY: the caller's promise.
    unsafe { abi::comm::allreduce_tensor(comm_ctx, tensors.cast()) }
}

/// Writes the devices to ggml's log.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_backend_sycl_print_sycl_devices() {
    enter(|| objects().map(|_| backend::log_device_table()))
}

/// Writes the devices' numbers to `id_list`, and -1 to the rest of it.
///
/// # Safety
/// `id_list` must have room for `max_len` numbers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_backend_sycl_get_gpu_list(id_list: *mut c_int, max_len: c_int) {
    let count = ggml_backend_sycl_get_device_count();
    for id in 0..max_len {
        // SAFETY: the caller's promise.
        unsafe { id_list.add(id as usize).write(if id < count { id } else { -1 }) };
    }
}

/// Writes as much of a device's name as fits, with a final zero.
///
/// # Safety
/// `description` must have room for `description_size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_backend_sycl_get_device_description(
    device: c_int,
    description: *mut c_char,
    description_size: usize,
) {
    let name = enter(|| Ok(objects()?.by_index(device)?.description.as_c_str()));
    // SAFETY: the caller's promise, and the format asks for one string.
    unsafe { libc::snprintf(description, description_size, c"%s".as_ptr(), name.as_ptr()) };
}

/// The number of devices.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_backend_sycl_get_device_count() -> c_int {
    enter(|| Ok(backend::devices().len() as c_int))
}

/// A device's free and total memory in bytes, or zeros if there is no such device.
///
/// # Safety
/// `free` and `total` must be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_backend_sycl_get_device_memory(device: c_int, free: *mut usize, total: *mut usize) {
    // SAFETY: the caller's promise.
    unsafe { abi::device::get_memory_by_index(device, free, total) }
}

/// Describes ggml and the devices in JSON, for the `ggml-sycl` command. Opening the devices runs their self-checks.
/// Upstream has no such function. The caller passes the text to `free`.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_backend_sycl_report(open_devices: bool) -> *mut c_char {
    let text = enter(|| Ok(CString::new(diagnosis::report(open_devices)).unwrap_or_default()));
    // SAFETY: the text is a string.
    unsafe { libc::strdup(text.as_ptr()) }
}

/// Tries kernels on a device, or measures it, for the `ggml-sycl` command of the same release. The request and the
/// answer are JSON. Upstream has no such function. The caller passes the answer to `free`.
///
/// # Safety
/// `request` must be a string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_backend_sycl_examine(request: *const c_char) -> *mut c_char {
    // SAFETY: the caller's promise.
    let request = unsafe { CStr::from_ptr(request) };
    let text = enter(|| Ok(CString::new(diagnosis::examine(request.to_bytes())).unwrap_or_default()));
    // SAFETY: the text is a string.
    unsafe { libc::strdup(text.as_ptr()) }
}
