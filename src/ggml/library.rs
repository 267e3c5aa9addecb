//! Finds the ggml in this process, and measures its vtables.

use super::loaded::loaded;
use super::op_names::OpNames;
use super::raw::{self, ggml_backend_buffer, ggml_backend_buffer_type, ggml_cgraph, ggml_tensor};
use crate::error::{Error, Result};
use libloading::os::unix::Library;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::{array, sync::LazyLock};
use tracing::debug;

/// The vtable layouts that ggml has had, named after what each added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Generation {
    /// ggml 0.9.4 to 0.9.11.
    First,
    /// ggml 0.10 to 0.21.
    StridedCopies,
    /// Up to ggml 0.27.
    BatchedAllocation,
    /// ggml 1.0.
    BatchedCopies,
}

/// How many functions each vtable has. The object's other fields lie behind them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slots {
    pub buffer_type: usize,
    pub buffer: usize,
    pub backend: usize,
    pub device: usize,
}

impl Generation {
    pub const ALL: [Self; 4] = [Self::First, Self::StridedCopies, Self::BatchedAllocation, Self::BatchedCopies];

    pub fn slots(self) -> Slots {
        let (buffer_type, buffer, backend) = match self {
            Self::First => (6, 9, 14),
            Self::StridedCopies => (6, 11, 16),
            Self::BatchedAllocation => (8, 11, 16),
            Self::BatchedCopies => (8, 14, 16),
        };
        Slots { buffer_type, buffer, backend, device: 15 }
    }

    pub fn api_version(self) -> usize {
        if self >= Self::BatchedAllocation { 3 } else { 2 }
    }
}

type BufferInit = unsafe extern "C" fn(
    *mut ggml_backend_buffer_type,
    raw::BufferInterface,
    *mut c_void,
    usize,
) -> *mut ggml_backend_buffer;
pub(super) type Log = unsafe extern "C" fn(c_int, *const c_char, ...);

/// The ggml in this process.
pub struct Ggml {
    pub generation: Generation,
    pub version: String,
    pub buffer_init: BufferInit,
    pub cpu_buffer_type: unsafe extern "C" fn() -> *mut ggml_backend_buffer_type,
    pub alloc_buffer: unsafe extern "C" fn(*mut ggml_backend_buffer_type, usize) -> *mut ggml_backend_buffer,
    pub nbytes: unsafe extern "C" fn(*const ggml_tensor) -> usize,
    pub(super) buffer_usage: unsafe extern "C" fn(*mut ggml_backend_buffer) -> c_int,
    pub(super) buffer_base: unsafe extern "C" fn(*mut ggml_backend_buffer) -> *mut c_void,
    pub(super) buffer_size: unsafe extern "C" fn(*mut ggml_backend_buffer) -> usize,
    pub(super) op_names: OpNames,
    pub(super) node_count: unsafe extern "C" fn(*mut ggml_cgraph) -> c_int,
    pub(super) nodes: unsafe extern "C" fn(*mut ggml_cgraph) -> *const *const ggml_tensor,
    /// From 0.9.6 on, ggml flags the nodes that are to be computed.
    pub(super) flags_nodes: bool,
}

static LIBRARY: LazyLock<Library> = LazyLock::new(|| loaded("libggml-base"));

/// # Safety
/// `T` must be the function's type.
pub(super) unsafe fn symbol<T: Copy>(name: &str) -> Result<T> {
    // SAFETY: the caller vouches for the type, and `LIBRARY` is never closed.
    let found = unsafe { LIBRARY.get::<T>(name.as_bytes()) };
    found.map(|symbol| *symbol).map_err(|_| Error::Invalid(format!("this process has no shared ggml with `{name}`")))
}

/// Hands a getter an object whose word `i` holds `i`, so that it answers with the index of its field.
fn field_index(getter: &str) -> Result<usize> {
    let object: [usize; 64] = array::from_fn(|index| index);
    // SAFETY: each getter used here takes one object and returns one of its first words, without following it.
    Ok(unsafe { symbol::<unsafe extern "C" fn(*const usize) -> usize>(getter)?(object.as_ptr()) })
}

/// Empty if ggml does not report one, as ollama's fork does not.
fn version() -> String {
    // SAFETY: this is the function's type, and it returns null or a constant string.
    unsafe {
        let Ok(ggml_version) = symbol::<unsafe extern "C" fn() -> *const c_char>("ggml_version") else {
            return String::new();
        };
        let text = ggml_version();
        if text.is_null() { String::new() } else { CStr::from_ptr(text).to_string_lossy().into_owned() }
    }
}

fn measure(version: &str) -> Result<Generation> {
    let slots = Slots {
        buffer_type: field_index("ggml_backend_buft_get_device")?,
        buffer: field_index("ggml_backend_buffer_get_type")?,
        // A backend starts with its GUID.
        backend: field_index("ggml_backend_get_device")?.saturating_sub(1),
        device: field_index("ggml_backend_dev_backend_reg")?,
    };
    let Slots { buffer_type, buffer, backend, device } = slots;
    let reason = match Generation::ALL.into_iter().find(|generation| generation.slots() == slots) {
        // These have the same vtables but smaller device properties, and a linked backend's API version is not checked.
        Some(Generation::First) if version.starts_with("0.0.") => format!("ggml {version} is too old"),
        Some(generation) => return Ok(generation),
        None => {
            debug!("this ggml's vtables have {buffer_type}, {buffer}, {backend} and {device} slots");
            "this ggml's layout is unknown, as that of a newer release or of a patched one would be".into()
        }
    };
    Err(Error::Invalid(reason))
}

fn refusal(reason: Error) -> Error {
    Error::Invalid(format!(
        "{reason}, so the host runs without SYCL; this library fits ggml 0.9.4 to 1.0, as in llama.cpp from October \
         2025, whisper.cpp 1.8 and ollama 0.30 on"
    ))
}

impl Ggml {
    pub fn get() -> Result<&'static Self> {
        static GGML: LazyLock<Result<Ggml>> = LazyLock::new(|| Ggml::find().map_err(refusal));
        GGML.as_ref().map_err(Error::clone)
    }

    fn find() -> Result<Self> {
        let version = version();
        // SAFETY: the fields have the types of ggml's declarations, which are the same in every known generation.
        unsafe {
            Ok(Self {
                generation: measure(&version)?,
                version,
                buffer_init: symbol("ggml_backend_buffer_init")?,
                cpu_buffer_type: symbol("ggml_backend_cpu_buffer_type")?,
                alloc_buffer: symbol("ggml_backend_buft_alloc_buffer")?,
                nbytes: symbol("ggml_nbytes")?,
                buffer_usage: symbol("ggml_backend_buffer_get_usage")?,
                buffer_base: symbol("ggml_backend_buffer_get_base")?,
                buffer_size: symbol("ggml_backend_buffer_get_size")?,
                op_names: OpNames::find()?,
                node_count: symbol("ggml_graph_n_nodes")?,
                nodes: symbol("ggml_graph_nodes")?,
                flags_nodes: symbol::<unsafe extern "C" fn()>("ggml_build_forward_select").is_ok(),
            })
        }
    }
}
