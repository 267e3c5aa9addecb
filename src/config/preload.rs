//! The variables that `ggml-sycl run` sets. They are the dynamic linker's and ggml's, and are read before `main`.

use std::env;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub fn is_preloaded(file: &Path) -> bool {
    let list = env::var_os("LD_PRELOAD").unwrap_or_default();
    list.as_bytes().split(|byte| b" :".contains(byte)).any(|name| name == file.as_os_str().as_bytes())
}

/// Keeps ggml's scans from loading the file, which beside an installed copy would be a second SYCL backend.
///
/// # Safety
/// No other thread may be using the environment.
pub unsafe fn withdraw_backend_path(file: &Path) {
    if env::var_os("GGML_BACKEND_PATH").is_some_and(|path| path == file) {
        // SAFETY: the caller's promise.
        unsafe { env::remove_var("GGML_BACKEND_PATH") };
    }
}
