//! Finds ggml's libraries among those that the process has loaded.

use libloading::os::unix::Library;
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::mem;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// # Safety
/// `name` must be null or a string.
unsafe fn path(name: *const libc::c_char) -> Option<PathBuf> {
    // SAFETY: the caller's promise.
    (!name.is_null()).then(|| OsStr::from_bytes(unsafe { CStr::from_ptr(name) }.to_bytes()).into())
}

/// This library's file, as it was named to the dynamic linker.
pub(super) fn own_name() -> Option<PathBuf> {
    // SAFETY: `Dl_info` is plain data, and `dladdr` only looks the address up. It gives null or a string.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        libc::dladdr(own_name as *const c_void, &mut info);
        path(info.dli_fname)
    }
}

/// In the order in which they were loaded.
fn all_names() -> Vec<PathBuf> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, names: *mut c_void) -> c_int {
        // SAFETY: the dynamic linker describes a library, and passes on the list below.
        unsafe { (*names.cast::<Vec<PathBuf>>()).extend(path((*info).dlpi_name)) };
        0
    }
    let mut names = Vec::new();
    // SAFETY: the list outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut names).cast()) };
    names
}

/// Whether the file is `STEM.so`, with or without a version, or `STEM-HASH.so` as auditwheel renames it in a wheel.
fn is_named(file: &Path, stem: &str) -> bool {
    let name = file.file_name().and_then(OsStr::to_str).unwrap_or_default();
    let is_hash = |text: &str| text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let between = name.strip_prefix(stem).and_then(|rest| rest.split_once(".so"));
    between.is_some_and(|(between, _)| between.is_empty() || between.strip_prefix('-').is_some_and(is_hash))
}

/// Python's packages each bring a ggml. Ours is the last that came before us, since that has loaded us. A library that
/// is linked or preloaded comes before its ggml.
fn choose<'a>(names: &'a [PathBuf], own: Option<&Path>, stem: &str) -> Option<&'a PathBuf> {
    let (before, after) = names.split_at(names.iter().position(|name| Some(&**name) == own).unwrap_or(0));
    before.iter().rev().chain(after).find(|name| is_named(name, stem))
}

/// A library that was loaded with `RTLD_LOCAL`, as Python does it, is missing from the global scope. So that scope is
/// only the last resort.
pub(super) fn loaded(stem: &str) -> Library {
    let found = choose(&all_names(), own_name().as_deref(), stem).and_then(|name| {
        // SAFETY: RTLD_NOLOAD only finds a library that is already initialized.
        unsafe { Library::open(Some(name), libc::RTLD_NOLOAD | libc::RTLD_NOW) }.ok()
    });
    found.unwrap_or_else(Library::this)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ggml_that_loaded_us_is_chosen() {
        let names = [
            "/preloaded.so",
            "/llama/libggml.so.1",
            "/llama/libggml-base.so.1",
            "/first-copy.so",
            "/whisper/libggml-0123abcd.so.0.9.8",
            "/whisper/libggml-base-4567cdef.so.0.9.8",
            "/whisper/libggml-cpu-89abcdef.so",
            "/whisper/libggml-openvino.so",
            "/second-copy.so",
        ]
        .map(PathBuf::from);
        let chosen = |own: &str| ["libggml", "libggml-base"].map(|stem| choose(&names, Some(own.as_ref()), stem));
        assert_eq!(chosen("/preloaded.so"), [Some(&names[1]), Some(&names[2])]);
        assert_eq!(chosen("/first-copy.so"), [Some(&names[1]), Some(&names[2])]);
        assert_eq!(chosen("/second-copy.so"), [Some(&names[4]), Some(&names[5])]);
    }
}
