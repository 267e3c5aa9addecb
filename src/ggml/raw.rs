//! ggml's C types. Those that differ between versions are opaque, and reached through [`super::Ggml`].

#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_void};

pub struct ggml_backend(());
pub struct ggml_backend_buffer(());
pub struct ggml_backend_buffer_type(());
pub struct ggml_backend_device(());
pub struct ggml_backend_reg(());
pub struct ggml_cgraph(());
pub struct ggml_tensor(());

/// The start of `ggml_tensor`. It stops inside the name, which forks lengthen.
#[repr(C)]
#[derive(Clone, PartialEq)]
pub struct TensorHead {
    pub kind: u32,
    pub buffer: *mut ggml_backend_buffer,
    pub ne: [i64; 4],
    pub nb: [u64; 4],
    pub op: u32,
    pub op_params: [u32; 16],
    pub flags: u32,
    pub src: [*const ggml_tensor; 10],
    pub view_src: *const ggml_tensor,
    pub view_offs: usize,
    pub data: *mut c_void,
    pub name_start: [u8; 8],
}

const _: () = assert!(size_of::<TensorHead>() == 264);

/// The start of `ggml_cgraph`, which has no accessor for its use counts.
#[repr(C)]
pub struct GraphHead {
    pub size: c_int,
    pub node_count: c_int,
    pub leaf_count: c_int,
    pub nodes: *const *const ggml_tensor,
    pub gradients_and_leaves: [*const c_void; 3],
    /// One for each slot of a hash set of tensors, whose fields follow.
    pub use_counts: *const i32,
    pub slots: usize,
    pub occupied: *const u32,
    pub keys: *const *const ggml_tensor,
}

#[repr(C)]
pub struct Event {
    pub device: *mut ggml_backend_device,
    pub context: *mut c_void,
}

#[repr(C)]
pub struct DeviceProperties {
    pub name: *const c_char,
    pub description: *const c_char,
    pub memory_free: usize,
    pub memory_total: usize,
    pub kind: c_int,
    pub device_id: *const c_char,
    pub asynchronous: bool,
    pub host_buffer: bool,
    pub buffer_from_host_ptr: bool,
    pub events: bool,
    /// Padding before ggml 0.20.
    pub mmap_support: bool,
}

const _: () = assert!(size_of::<DeviceProperties>() == 56);

/// The longest buffer vtable. It is passed on the stack, where an older ggml reads only its start.
#[repr(C)]
pub struct BufferInterface(pub [usize; 14]);

pub const STATUS_SUCCESS: c_int = 0;
pub const STATUS_FAILED: c_int = -1;
pub const STATUS_ALLOC_FAILED: c_int = -2;

pub const DEVICE_TYPE_GPU: c_int = 1;
pub const DEVICE_TYPE_IGPU: c_int = 2;

pub const USAGE_COMPUTE: c_int = 2;
pub const FLAG_OUTPUT: u32 = 2;
pub const FLAG_COMPUTE: u32 = 16;

/// The first fields of `ggml_type_traits`.
#[repr(C)]
pub(super) struct TypeTraits {
    _name: *const std::ffi::c_char,
    pub block_values: i64,
    _interleaved_values: i64,
    pub block_bytes: usize,
    _is_quantized: bool,
    pub to_float: Option<unsafe extern "C" fn(*const c_void, *mut f32, i64)>,
}
