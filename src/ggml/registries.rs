//! Looks backends up in ggml's list of them, which is in libggml and not in libggml-base.

use super::loaded::loaded;
use super::raw::ggml_backend_reg;
use std::ffi::{CStr, c_char};

pub(super) type Registry = *mut ggml_backend_reg;

pub(super) fn find_registry(name: &CStr) -> Option<Registry> {
    let library = loaded("libggml");
    // SAFETY: this is the type of ggml's declaration in every known generation, and the name is a string.
    let registry = unsafe {
        let by_name =
            library.get::<unsafe extern "C" fn(*const c_char) -> Registry>(b"ggml_backend_reg_by_name").ok()?;
        by_name(name.as_ptr())
    };
    (!registry.is_null()).then_some(registry)
}
