//! ggml's vtables, with its names for their slots. Later versions of ggml have more slots, some of them in the middle,
//! so a vtable is laid out only once the loaded ggml's [`Generation`] is known.

use crate::ggml::Generation;
use crate::ggml::raw::{self, DeviceProperties};
use std::convert::Infallible;
use std::ffi::{c_char, c_int, c_void};

pub type RegistryPtr = *mut raw::ggml_backend_reg;
pub type DevicePtr = *mut raw::ggml_backend_device;
pub type BackendPtr = *mut raw::ggml_backend;
pub type BufferTypePtr = *mut raw::ggml_backend_buffer_type;
pub type BufferPtr = *mut raw::ggml_backend_buffer;
pub type TensorPtr = *const raw::ggml_tensor;
pub type GraphPtr = *mut raw::ggml_cgraph;
pub type EventPtr = *mut raw::Event;

/// The type of a slot that we never fill. Declare its real type before filling it.
type Unused = fn(Infallible);

/// Declares a vtable's slots in ggml's order. `since` names the generation that added a slot.
macro_rules! vtable {
    ($(#[$doc:meta])* $name:ident { $($slot:ident $(since $since:ident)?: $function:ty,)* }) => {
        $(#[$doc])*
        pub struct $name {
            $(pub $slot: Option<$function>,)*
        }

        impl $name {
            /// The slots that this generation has, with null for `None`.
            pub fn words(&self, generation: Generation) -> Vec<usize> {
                let mut words = Vec::new();
                $(if generation >= Generation::First $(&& generation >= Generation::$since)? {
                    words.push(self.$slot.map_or(0, |function| function as usize));
                })*
                words
            }
        }
    };
}

vtable! {
    /// `ggml_backend_reg_i`
    RegistryVtable {
        get_name: unsafe extern "C" fn(RegistryPtr) -> *const c_char,
        get_device_count: unsafe extern "C" fn(RegistryPtr) -> usize,
        get_device: unsafe extern "C" fn(RegistryPtr, usize) -> DevicePtr,
        get_proc_address: unsafe extern "C" fn(RegistryPtr, *const c_char) -> *const c_void,
    }
}

vtable! {
    /// `ggml_backend_device_i`
    DeviceVtable {
        get_name: unsafe extern "C" fn(DevicePtr) -> *const c_char,
        get_description: unsafe extern "C" fn(DevicePtr) -> *const c_char,
        get_memory: unsafe extern "C" fn(DevicePtr, *mut usize, *mut usize),
        get_type: unsafe extern "C" fn(DevicePtr) -> c_int,
        get_props: unsafe extern "C" fn(DevicePtr, *mut DeviceProperties),
        init_backend: unsafe extern "C" fn(DevicePtr, *const c_char) -> BackendPtr,
        get_buffer_type: unsafe extern "C" fn(DevicePtr) -> BufferTypePtr,
        get_host_buffer_type: unsafe extern "C" fn(DevicePtr) -> BufferTypePtr,
        buffer_from_host_ptr: unsafe extern "C" fn(DevicePtr, *mut c_void, usize, usize) -> BufferPtr,
        supports_op: unsafe extern "C" fn(DevicePtr, TensorPtr) -> bool,
        supports_buft: unsafe extern "C" fn(DevicePtr, BufferTypePtr) -> bool,
        offload_op: unsafe extern "C" fn(DevicePtr, TensorPtr) -> bool,
        event_new: unsafe extern "C" fn(DevicePtr) -> EventPtr,
        event_free: unsafe extern "C" fn(DevicePtr, EventPtr),
        event_synchronize: unsafe extern "C" fn(DevicePtr, EventPtr),
    }
}

/// After the data come the offset in the tensor, and the size.
type SetTensor<Owner> = unsafe extern "C" fn(Owner, TensorPtr, *const c_void, usize, usize);
type GetTensor<Owner> = unsafe extern "C" fn(Owner, TensorPtr, *mut c_void, usize, usize);
/// After those come the number of rows, their stride in the tensor, and their stride in the data.
type SetTensor2d<Owner> = unsafe extern "C" fn(Owner, TensorPtr, *const c_void, usize, usize, usize, usize, usize);
type GetTensor2d<Owner> = unsafe extern "C" fn(Owner, TensorPtr, *mut c_void, usize, usize, usize, usize, usize);

vtable! {
    /// `ggml_backend_i`
    BackendVtable {
        get_name: unsafe extern "C" fn(BackendPtr) -> *const c_char,
        free: unsafe extern "C" fn(BackendPtr),
        set_tensor_async: SetTensor<BackendPtr>,
        get_tensor_async: GetTensor<BackendPtr>,
        set_tensor_2d_async since StridedCopies: SetTensor2d<BackendPtr>,
        get_tensor_2d_async since StridedCopies: GetTensor2d<BackendPtr>,
        cpy_tensor_async: unsafe extern "C" fn(BackendPtr, BackendPtr, TensorPtr, TensorPtr) -> bool,
        synchronize: unsafe extern "C" fn(BackendPtr),
        graph_plan_create: Unused,
        graph_plan_free: Unused,
        graph_plan_update: Unused,
        graph_plan_compute: Unused,
        graph_compute: unsafe extern "C" fn(BackendPtr, GraphPtr) -> c_int,
        event_record: unsafe extern "C" fn(BackendPtr, EventPtr),
        event_wait: unsafe extern "C" fn(BackendPtr, EventPtr),
        // Later versions pass a third argument, which a function may ignore.
        graph_optimize: unsafe extern "C" fn(BackendPtr, GraphPtr),
    }
}

vtable! {
    /// `ggml_backend_buffer_type_i`
    BufferTypeVtable {
        get_name: unsafe extern "C" fn(BufferTypePtr) -> *const c_char,
        alloc_buffer: unsafe extern "C" fn(BufferTypePtr, usize) -> BufferPtr,
        alloc_buffer_n since BatchedAllocation: Unused,
        get_alignment: unsafe extern "C" fn(BufferTypePtr) -> usize,
        get_max_size: unsafe extern "C" fn(BufferTypePtr) -> usize,
        get_alloc_size: Unused,
        get_alloc_size_n since BatchedAllocation: Unused,
        is_host: unsafe extern "C" fn(BufferTypePtr) -> bool,
    }
}

vtable! {
    /// `ggml_backend_buffer_i`
    BufferVtable {
        free_buffer: unsafe extern "C" fn(BufferPtr),
        get_base: unsafe extern "C" fn(BufferPtr) -> *mut c_void,
        init_tensor: unsafe extern "C" fn(BufferPtr, TensorPtr) -> c_int,
        memset_tensor: unsafe extern "C" fn(BufferPtr, TensorPtr, u8, usize, usize),
        set_tensor: SetTensor<BufferPtr>,
        get_tensor: GetTensor<BufferPtr>,
        set_tensor_2d since StridedCopies: SetTensor2d<BufferPtr>,
        get_tensor_2d since StridedCopies: GetTensor2d<BufferPtr>,
        cpy_tensor: unsafe extern "C" fn(BufferPtr, TensorPtr, TensorPtr) -> bool,
        clear: unsafe extern "C" fn(BufferPtr, u8),
        reset: Unused,
        set_tensor_n since BatchedCopies: Unused,
        get_tensor_n since BatchedCopies: Unused,
        cpy_tensor_n since BatchedCopies: Unused,
    }
}
