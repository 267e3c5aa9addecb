//! The backends that ggml has registered before us.

use super::library::{Generation, Ggml};
use super::loaded::loaded;
use super::raw::{self, ggml_backend_device};
use super::registries::{Registry, find_registry};
use ggml_sycl_diagnosis::file_of;
use libloading::os::unix::Library;
use std::ffi::CStr;
use std::{mem::MaybeUninit, sync::Once};
use tracing::warn;

/// The functions that describe a backend's devices.
struct Registered {
    device_count: unsafe extern "C" fn(Registry) -> usize,
    device: unsafe extern "C" fn(Registry, usize) -> *mut ggml_backend_device,
    properties: unsafe extern "C" fn(*mut ggml_backend_device, *mut raw::DeviceProperties),
    _library: Library,
}

impl Registered {
    fn get() -> Option<Self> {
        let library = loaded("libggml");
        // SAFETY: the fields have the types of ggml's declarations, which are the same in every known generation.
        unsafe {
            Some(Self {
                device_count: *library.get(b"ggml_backend_reg_dev_count").ok()?,
                device: *library.get(b"ggml_backend_reg_dev_get").ok()?,
                properties: *library.get(b"ggml_backend_dev_get_props").ok()?,
                _library: library,
            })
        }
    }

    fn pci_addresses(&self, registry: Registry) -> Vec<String> {
        // SAFETY: the registry is live, and ggml fills in the properties, whose id is null or a string.
        unsafe {
            let address = |index| {
                let mut properties = MaybeUninit::<raw::DeviceProperties>::zeroed();
                (self.properties)((self.device)(registry, index), properties.as_mut_ptr());
                let id = properties.assume_init().device_id;
                (!id.is_null()).then(|| CStr::from_ptr(id).to_string_lossy().into_owned())
            };
            (0..(self.device_count)(registry)).filter_map(address).collect()
        }
    }
}

/// Whether ggml should get our plug-in. If not, the log says why, once however often ggml scans for plug-ins.
/// The linked entry point must not ask, since ggml calls that while it is still building its list.
pub fn should_register() -> bool {
    static TOLD: Once = Once::new();
    let refuse = |reason: String| {
        TOLD.call_once(|| warn!("{reason}"));
        false
    };
    let ggml = match Ggml::get() {
        Ok(ggml) => ggml,
        Err(error) => return refuse(error.to_string()),
    };
    let Some(registry) = find_registry(c"SYCL") else { return true };
    // SAFETY: a registry is its API version and then its functions.
    let file = file_of(unsafe { *registry.cast::<usize>().add(1) });
    if file == file_of(should_register as *const () as usize) {
        // The oldest ggmls would list every device twice. Later ones notice, and would log a refusal as an error.
        return ggml.generation > Generation::First;
    }
    refuse(format!(
        "another SYCL backend is registered, so this one is not; to use it, replace {}, as `ggml-sycl install` does",
        file.unwrap_or_default().display()
    ))
}

/// Of two devices with one PCI address llama.cpp keeps the first, and whisper.cpp takes the first GPU.
pub fn warn_if_behind_vulkan<'a>(mut our_addresses: impl Iterator<Item = Option<&'a str>>) {
    let Some(registered) = Registered::get().filter(|_| find_registry(c"SYCL").is_none()) else { return };
    let theirs = find_registry(c"Vulkan").map(|vulkan| registered.pci_addresses(vulkan)).unwrap_or_default();
    if let Some(index) = our_addresses.position(|ours| theirs.iter().any(|address| Some(&**address) == ours)) {
        warn!(
            "Vulkan lists this GPU first, so the host will take that; \
             for SYCL{index}, pass `--device SYCL{index}` or set GGML_VK_VISIBLE_DEVICES to nothing"
        );
    }
}
