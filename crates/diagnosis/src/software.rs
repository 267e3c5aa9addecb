//! The libraries between us and the kernel: the Level Zero loader, Intel's driver and its compiler.

use crate::chips::{LEGACY_RELEASE, OLDEST_RELEASE, Release};
use crate::distribution::{Distribution, Package, install_legacy_driver};
use crate::finding::{Fault, Finding, Link};
use crate::hardware::{self, Gpu};
use libloading::os::unix::Library;
use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fmt, mem, ptr};

const DRIVER: &str = "libze_intel_gpu.so.1";
const LEGACY_DRIVER: &str = "libze_intel_gpu_legacy1.so.1";
/// Release 22.49. The compilers of earlier ones lack the packed integer dot product, and leave its calls unresolved.
const FIRST_BUILD_WITH_DOT_PRODUCT: u32 = 25018;
/// Release 24.45 moved to the second version of the compiler.
const FIRST_BUILD_WITH_IGC_2: u32 = 31740;

/// # Safety
/// `name` must be null or a C string.
unsafe fn resolved(name: *const libc::c_char) -> Option<PathBuf> {
    if name.is_null() {
        return None;
    }
    // SAFETY: the caller's promise.
    let name = unsafe { CStr::from_ptr(name) };
    Path::new(OsStr::from_bytes(name.to_bytes())).canonicalize().ok()
}

/// The file that this code or data was loaded from, with links resolved.
pub fn file_of(address: usize) -> Option<PathBuf> {
    // SAFETY: `Dl_info` is plain data, and `dladdr` only looks the address up. It gives null or a C string.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        libc::dladdr(address as *const c_void, &mut info);
        resolved(info.dli_fname)
    }
}

/// Gives the library's file. It stays loaded, since drivers do not expect to be closed.
fn load(name: impl AsRef<OsStr>, flags: libc::c_int) -> Result<PathBuf, libloading::Error> {
    // SAFETY: these are the libraries that the loader and the driver would load themselves. A `link_map` starts with
    // the load address and the name.
    unsafe {
        let handle = Library::open(Some(&name), libc::RTLD_LAZY | flags)?.into_raw();
        let mut map = ptr::null::<[*const libc::c_char; 2]>();
        libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast());
        Ok(map.as_ref().and_then(|[_, name]| resolved(*name)).unwrap_or_else(|| name.as_ref().into()))
    }
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn loader() -> Result<String, Fault> {
    load("libze_loader.so.1", 0).map(|file| file_name(&file)).map_err(|error| {
        let package = Package { apt: "libze1", dnf: "oneapi-level-zero", pacman: "level-zero-loader" };
        Fault::new(format!("the Level Zero loader does not load: {error}"), Distribution::detect().install(package))
    })
}

pub struct Driver {
    file: PathBuf,
}

pub fn driver(wanted: Release) -> Result<Driver, Fault> {
    let file = match env::var("ZE_ENABLE_ALT_DRIVERS").ok().filter(|list| !list.is_empty()) {
        Some(list) => load(list.split(',').next().unwrap_or_default(), 0).map_err(|error| {
            let cause = format!("the driver that ZE_ENABLE_ALT_DRIVERS names does not load: {error}");
            Fault::new(cause, "unset ZE_ENABLE_ALT_DRIVERS")
        }),
        None => load(DRIVER, 0).or_else(|error| load(LEGACY_DRIVER, 0).or(Err(error))).map_err(|error| {
            let package = Package { apt: "libze-intel-gpu1", dnf: "intel-level-zero", pacman: "intel-compute-runtime" };
            let cure = Distribution::detect().install_from_intel(package, wanted);
            Fault::new(format!("Intel's Level Zero driver does not load: {error}"), cure)
        }),
    };
    file.map(|file| Driver { file })
}

impl Driver {
    fn is_intels(&self) -> bool {
        file_name(&self.file).starts_with("libze_intel_gpu")
    }

    /// As in `libze_intel_gpu.so.1.15.39122`.
    fn build(&self) -> Option<u32> {
        file_name(&self.file).split('.').nth(4)?.parse().ok().filter(|&build| build > 0 && self.is_intels())
    }

    pub(crate) fn builds_our_kernels(&self, wanted: Release) -> Result<String, Fault> {
        match self.build() {
            Some(build @ ..FIRST_BUILD_WITH_DOT_PRODUCT) => Err(Fault::new(
                format!("Intel's driver, build {build}, is too old to compile this library's kernels"),
                Distribution::detect().upgrade(wanted),
            )),
            _ => Ok(self.to_string()),
        }
    }

    pub(crate) fn knows(&self, gpu: &Gpu) -> Result<String, Fault> {
        let (Some(build), Some(chip)) = (self.build(), gpu.chip) else { return Ok(self.to_string()) };
        if build < chip.driver.build {
            let cause = format!("Intel's driver, build {build}, is too old for {gpu}");
            return Err(Fault::new(cause, Distribution::detect().upgrade(chip.driver)));
        }
        if chip.is_legacy && build >= LEGACY_RELEASE.build {
            return load(LEGACY_DRIVER, 0).map(|file| file_name(&file)).map_err(|_| {
                Fault::new(format!("Intel's driver, build {build}, has dropped {gpu}"), install_legacy_driver())
            });
        }
        Ok(self.to_string())
    }

    pub(crate) fn compiler(&self, release: Release) -> Result<String, Fault> {
        if !self.is_intels() {
            return Ok("this driver is not Intel's, and brings its own".into());
        }
        let (wanted, other, package) = match self.build() {
            Some(..FIRST_BUILD_WITH_IGC_2) => ("libigc.so.1", "libigc.so.2", "libigc1"),
            _ => ("libigc.so.2", "libigc.so.1", "libigc2"),
        };
        // Distributions pair the two as they like, and a driver outside the system's folders has its compiler beside
        // it.
        let elsewhere = [self.file.with_file_name(wanted), other.into(), self.file.with_file_name(other)];
        let found = load(wanted, 0).or_else(|error| elsewhere.iter().find_map(|name| load(name, 0).ok()).ok_or(error));
        found.map(|file| file_name(&file)).map_err(|error| {
            let package = Package { apt: package, dnf: "intel-igc", pacman: "intel-graphics-compiler" };
            let cure = Distribution::detect().install_from_intel(package, release);
            Fault::new(format!("the driver's compiler does not load: {error}"), cure)
        })
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&file_name(&self.file))
    }
}

/// The files of those of Intel's drivers that this process uses.
pub fn loaded_drivers() -> impl Iterator<Item = PathBuf> {
    [DRIVER, LEGACY_DRIVER].into_iter().filter_map(|name| load(name, libc::RTLD_NOLOAD).ok())
}

/// Intel's driver lists its GPUs even if it can build none of our kernels, and without its compiler it later aborts the
/// process. Nothing if it is not in use.
pub fn unusable_driver() -> Option<Finding> {
    let driver = Driver { file: loaded_drivers().next()? };
    let wanted = release_for(&hardware::gpus().unwrap_or_default());
    if let Err(fault) = driver.builds_our_kernels(wanted) {
        return Some(Finding::new(Link::Driver, Err(fault), true));
    }
    driver.compiler(wanted).err().map(|fault| Finding::new(Link::Compiler, Err(fault), true))
}

/// The oldest release that serves all these GPUs.
pub fn release_for(gpus: &[Gpu]) -> Release {
    let releases = gpus.iter().filter_map(|gpu| Some(gpu.chip?.driver));
    releases.max_by_key(|release| release.build).unwrap_or(OLDEST_RELEASE)
}
