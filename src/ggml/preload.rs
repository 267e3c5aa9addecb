//! Registers the library with a ggml whose application may never look for plug-ins. `ggml-sycl run` preloads the
//! library for this, and the dynamic linker starts a preloaded library after those that the program needs.

use super::loaded::{loaded, own_name};
use super::registries::{Registry, find_registry};
use crate::config::preload::{is_preloaded, withdraw_backend_path};
use ggml_sycl_diagnosis::file_of;
use libloading::os::unix::Library;
use std::env;
use std::ffi::{CString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The functions that change ggml's list of backends.
struct Backends {
    count: unsafe extern "C" fn() -> usize,
    load: unsafe extern "C" fn(*const c_char) -> Registry,
    load_all: unsafe extern "C" fn(),
    register: unsafe extern "C" fn(Registry),
    unload: unsafe extern "C" fn(Registry),
    _library: Library,
}

/// Opens the library that holds a backend, and keeps it loaded for good.
fn library_of(registry: Registry) -> Option<Library> {
    // SAFETY: a registry is its API version and then its functions. RTLD_NOLOAD runs no initializer.
    unsafe {
        let file = file_of(*registry.cast::<usize>().add(1))?;
        Library::open(Some(file), libc::RTLD_NOLOAD | libc::RTLD_NODELETE | libc::RTLD_LAZY).ok()
    }
}

impl Backends {
    fn get() -> Option<Self> {
        let library = loaded("libggml");
        // SAFETY: the fields have the types of ggml's declarations, which are the same in every known generation.
        unsafe {
            Some(Self {
                count: *library.get(b"ggml_backend_reg_count").ok()?,
                load: *library.get(b"ggml_backend_load").ok()?,
                load_all: *library.get(b"ggml_backend_load_all").ok()?,
                register: *library.get(b"ggml_backend_register").ok()?,
                unload: *library.get(b"ggml_backend_unload").ok()?,
                _library: library,
            })
        }
    }

    /// Whether any copy of this library is registered, of whichever release.
    fn has_ours(&self) -> bool {
        let library = find_registry(c"SYCL").and_then(library_of);
        // SAFETY: the symbol is not used.
        library.is_some_and(|library| unsafe { library.get::<*const ()>(b"ggml_backend_sycl_report") }.is_ok())
    }

    /// Loads a plug-in ahead of Vulkan, as a scan does, since applications take the first device of a GPU.
    fn load(&self, file: &Path) {
        let Ok(file) = CString::new(file.as_os_str().as_bytes()) else { return };
        let vulkan = find_registry(c"Vulkan").filter(|&vulkan| library_of(vulkan).is_some());
        // SAFETY: the application has not started, so it holds no device. Vulkan's library stays loaded, and with it
        // its registry.
        unsafe {
            vulkan.inspect(|&vulkan| (self.unload)(vulkan));
            (self.load)(file.as_ptr());
            vulkan.inspect(|&vulkan| (self.register)(vulkan));
        }
    }
}

/// Does nothing unless this file was preloaded into a program with a shared ggml. To be called before `main`.
pub fn register_if_preloaded() {
    let Some(own) = own_name().filter(|own| is_preloaded(own)) else { return };
    let Some(backends) = Backends::get() else { return };
    // SAFETY: `main` has not begun, so no other thread reads the environment.
    unsafe { withdraw_backend_path(&own) };

    // SAFETY: neither has preconditions.
    unsafe {
        // llama.cpp scans only while there is no backend, so it would never get its own once ours is there.
        if (backends.count)() == 0 {
            (backends.load_all)();
        }
    }
    // A later scan would find an installed copy, and complain of a second SYCL backend if that is not the one in use.
    let installed = env::current_exe().ok().map(|program| program.with_file_name("libggml-sycl.so"));
    if let Some(installed) = installed.filter(|file| file.exists() && find_registry(c"SYCL").is_none()) {
        backends.load(&installed);
    }
    // Beside upstream's library this is refused, and says what to replace.
    if !backends.has_ours() {
        backends.load(&own);
    }
}
