//! `SYCL_Split`: buffers for matrices whose rows are shared out among the devices.

use super::buffer::{advice_on, buffer_of, free_buffer, get_alignment, host_bytes, host_bytes_mut, rows};
use super::objects::{Entry, Object, objects};
use super::trace::{self, call};
use super::vtables::{BufferPtr, BufferTypePtr, BufferTypeVtable, BufferVtable, TensorPtr};
use super::{enter, enter_or_else};
use crate::backend::{self, Shares, SplitBuffer};
use crate::error::{Error, Result};
use crate::ggml::Node;
use crate::ggml::raw::{self, TensorHead};
use parking_lot::Mutex;
use std::ffi::{CString, c_char, c_int, c_void};
use std::slice;

/// The length of llama.cpp's array of proportions.
const MOST_PROPORTIONS: usize = 16;

struct SplitType {
    /// The device that gathers the results of matmuls.
    main_device: usize,
    shares: Shares,
    name: CString,
    object: Object,
}

/// ggml never frees a buffer type, so each is made once.
static SPLIT_TYPES: Mutex<Vec<&'static SplitType>> = Mutex::new(Vec::new());

pub const TYPE_VTABLE: BufferTypeVtable = BufferTypeVtable {
    get_name: Some(get_name),
    alloc_buffer: Some(alloc_buffer),
    alloc_buffer_n: None,
    get_alignment: Some(get_alignment),
    get_max_size: None,
    get_alloc_size: None,
    get_alloc_size_n: None,
    is_host: None,
};

pub const VTABLE: BufferVtable = BufferVtable {
    free_buffer: Some(free_buffer::<SplitBuffer>),
    get_base: Some(get_base),
    init_tensor: Some(init_tensor),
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

/// With one device there is nothing to split, and this is its ordinary type.
///
/// # Safety
/// `proportions` must be null, or hold a number for each device.
pub unsafe extern "C" fn buffer_type(main_device: c_int, proportions: *const f32) -> BufferTypePtr {
    enter(|| {
        call!("split_buffer_type");
        let objects = objects()?;
        let entry = objects.by_index(main_device)?;
        let main_device = entry.device.index;
        let count = objects.entries.len().min(MOST_PROPORTIONS);
        if count == 1 {
            return Ok(entry.buffer_type());
        }
        let shares = if proportions.is_null() {
            Shares::new(&[])
        } else {
            // SAFETY: the caller's promise.
            Shares::new(unsafe { slice::from_raw_parts(proportions, count) })
        };
        let mut types = SPLIT_TYPES.lock();
        if let Some(known) = types.iter().find(|known| known.main_device == main_device && known.shares == shares) {
            return Ok(known.object.pointer());
        }
        // llama.cpp tells buffer types apart by name. With one name, every layer's matmuls would go to the first device.
        let name = if main_device == 0 { "SYCL_Split".into() } else { format!("SYCL{main_device}_Split") };
        let name = CString::new(name).unwrap_or_default();
        let object =
            Object::new(&[&TYPE_VTABLE.words(objects.ggml.generation), &[entry.object() as usize, main_device]]);
        let pointer = object.pointer();
        types.push(Box::leak(Box::new(SplitType { main_device, shares, name, object })));
        Ok(pointer)
    })
}

fn find(buft: BufferTypePtr) -> Option<&'static SplitType> {
    SPLIT_TYPES.lock().iter().copied().find(|known| known.object.pointer() == buft)
}

fn known(buft: BufferTypePtr) -> Result<&'static SplitType> {
    find(buft).ok_or_else(|| Error::Invalid("the buffer type is not ours".into()))
}

/// Whether this is a split type with that main device.
pub fn belongs_to(entry: &Entry, buft: BufferTypePtr) -> bool {
    find(buft).is_some_and(|split| split.main_device == entry.device.index)
}

/// False for a node that uses a split tensor as anything but the weights of a matmul on its main device.
///
/// # Safety
/// `tensor` must be live, and `node` made from it.
pub unsafe fn permits(entry: &Entry, tensor: TensorPtr, node: &Node) -> Result<bool> {
    if Node::is_view(node.op) {
        return Ok(true);
    }
    let objects = objects()?;
    // SAFETY: a live tensor's sources and their buffers are live.
    unsafe {
        for (index, source) in (*tensor.cast::<TensorHead>()).src.into_iter().enumerate() {
            if source.is_null() || buffer_of(source).is_null() {
                continue;
            }
            let Some(split) = find(objects.buffer_fields::<()>(buffer_of(source)).buft) else { continue };
            if index != 0 || split.main_device != entry.device.index || !backend::supports_split_weights(node) {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

extern "C" fn get_name(buft: BufferTypePtr) -> *const c_char {
    enter_or_else(|_| c"SYCL_Split".as_ptr(), || Ok(known(buft)?.name.as_ptr()))
}

extern "C" fn alloc_buffer(buft: BufferTypePtr, size: usize) -> BufferPtr {
    enter(|| {
        let (objects, buffer) = (objects()?, SplitBuffer::new(known(buft)?.shares.clone(), size as u64)?);
        Ok(objects.new_buffer(buft, &VTABLE, buffer, size))
    })
}

/// # Safety
/// `buffer` must be a live buffer from `alloc_buffer`.
unsafe fn context<'a>(buffer: BufferPtr) -> Result<&'a SplitBuffer> {
    // SAFETY: the caller's promise.
    Ok(unsafe { &*objects()?.buffer_fields(buffer).context })
}

unsafe extern "C" fn get_base(buffer: BufferPtr) -> *mut c_void {
    // SAFETY: the ABI.
    enter(|| Ok(unsafe { context(buffer) }?.base() as _))
}

unsafe extern "C" fn init_tensor(buffer: BufferPtr, tensor: TensorPtr) -> c_int {
    enter_or_else(
        |_| raw::STATUS_ALLOC_FAILED,
        // SAFETY: the ABI.
        || unsafe {
            call!("split_buffer_init_tensor: tensor={}", trace::describe(tensor));
            if (*tensor.cast::<TensorHead>()).view_src.is_null() {
                let placed = context(buffer)?.init_tensor(&objects()?.ggml.tensor(tensor));
                placed.map_err(|error| Error::Invalid(format!("{error}{}", advice_on(&error))))?;
            }
            Ok(raw::STATUS_SUCCESS)
        },
    )
}

unsafe extern "C" fn memset_tensor(_: BufferPtr, tensor: TensorPtr, byte: u8, offset: usize, size: usize) {
    // SAFETY: the ABI.
    let all = unsafe { rows(tensor, offset, [size, 1, size, size]) };
    enter(|| SplitBuffer::visit(all.device_range(), |device, part, _| device.fill(part.device_range(), byte)))
}

unsafe extern "C" fn set_tensor(_: BufferPtr, tensor: TensorPtr, data: *const c_void, offset: usize, size: usize) {
    // SAFETY: the ABI.
    enter(|| unsafe {
        let all = rows(tensor, offset, [size, 1, size, size]);
        trace::transfer("split_buffer_set_tensor", "", tensor, offset, all);
        SplitBuffer::visit(all.device_range(), |device, part, in_data| {
            device.write(part, &host_bytes(data, all)[in_data])
        })
    })
}

unsafe extern "C" fn get_tensor(_: BufferPtr, tensor: TensorPtr, data: *mut c_void, offset: usize, size: usize) {
    // SAFETY: the ABI.
    enter(|| unsafe {
        let all = rows(tensor, offset, [size, 1, size, size]);
        trace::transfer("split_buffer_get_tensor", "", tensor, offset, all);
        SplitBuffer::visit(all.device_range(), |device, part, in_data| {
            device.read(part, &mut host_bytes_mut(data, all)[in_data])
        })
    })
}

unsafe extern "C" fn clear(buffer: BufferPtr, byte: u8) {
    // SAFETY: the ABI.
    enter(|| unsafe { context(buffer) }?.clear(byte))
}
