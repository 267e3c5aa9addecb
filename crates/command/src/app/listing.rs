//! Asks an application for its devices.

use super::find::{lists_devices, run_python};
use super::{App, Kind};
use crate::isolate::{isolated, output_of};
use crate::library::{FILE_NAME, load};
use anyhow::{Context, Result};
use ggml_sycl_diagnosis::Fault;
use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;

/// What the application printed, with a line `NAME: DESCRIPTION` for each device, as from llama.cpp's `--list-devices`.
pub struct Listing(String);

impl Listing {
    fn lines(&self) -> impl Iterator<Item = &str> {
        self.0.lines().map(str::trim)
    }

    pub fn sycl0(&self) -> Option<&str> {
        self.lines().find_map(|line| line.strip_prefix("SYCL0: "))
    }

    fn has_vulkan_first(&self) -> bool {
        self.lines().take_while(|line| !line.starts_with("SYCL0: ")).any(|line| line.starts_with("Vulkan0: "))
    }

    /// Whether the library is there, and has found no device.
    pub fn is_deviceless(&self) -> bool {
        self.0.contains("ggml-sycl: no device") || self.lines().any(|line| line == "backend SYCL")
    }
}

impl App {
    pub fn listing(&self) -> Result<Listing> {
        let text = match self.kind {
            Kind::Python => run_python(&self.program, include_str!("../../python/list_devices.py")),
            Kind::Programs if lists_devices(&self.program) => return self.ask_its_program(),
            Kind::Programs | Kind::Ollama => isolated(|| self.ask_its_ggml()),
        };
        text.map(Listing)
    }

    fn ask_its_program(&self) -> Result<Listing> {
        let listing = Listing(output_of(self.ggml.command(&self.program)?.arg("--list-devices"))?);
        if listing.sycl0().is_some() || listing.is_deviceless() || !self.opens_library("--list-devices")? {
            return Ok(listing);
        }
        // The library's warning may be missing: llama.cpp can hide it, and exits without waiting for its log.
        let direct = Listing(isolated(|| self.ask_its_ggml())?);
        Ok(if direct.sycl0().is_none() && direct.is_deviceless() { direct } else { listing })
    }

    /// Watches which files the dynamic linker opens for the program.
    fn opens_library(&self, argument: &str) -> Result<bool> {
        Ok(output_of(self.ggml.command(&self.program)?.arg(argument).env("LD_DEBUG", "files"))?.contains(FILE_NAME))
    }

    /// Why an application that lists SYCL0 will not take it unasked.
    pub fn why_sycl0_is_skipped(&self, listing: &Listing) -> Option<Fault> {
        if self.scans_only_on_request() {
            let cause = "has backends linked in, and looks for others only when a device is named";
            return Some(Fault::new(cause, "pass `--device SYCL0`, or `export LLAMA_ARG_DEVICE=SYCL0`"));
        }
        let cure = "pass `--device SYCL0` to llama.cpp, or hide Vulkan with `export GGML_VK_VISIBLE_DEVICES=`";
        listing.has_vulkan_first().then(|| Fault::new("lists a Vulkan device first, and will take that", cure))
    }

    /// Whether the program looks for plug-ins only when `--device` is given. Later releases of llama.cpp also look
    /// for `--list-devices`, so this tries `--help`.
    fn scans_only_on_request(&self) -> bool {
        self.ggml.links_cpu_backend
            && lists_devices(&self.program)
            && self.opens_library("--help").is_ok_and(|opens| !opens)
    }

    /// For a program that cannot be asked itself.
    fn ask_its_ggml(&self) -> Result<String> {
        // A library may need another that only the program's search path finds. A second round loads those that failed.
        for library in self.ggml.libraries.iter().chain(&self.ggml.libraries) {
            load(library, libc::RTLD_LOCAL).ok();
        }
        let is_registry = |name: &std::ffi::OsStr| name.as_bytes().starts_with(b"libggml.so");
        let registry = self.ggml.libraries.iter().find(|file| file.file_name().is_some_and(is_registry));
        let ggml = load(registry.context("the host has no libggml.so")?, libc::RTLD_LOCAL)?;
        let target = self.target();
        let folder = if self.kind == Kind::Ollama { target.parent().unwrap_or(&target) } else { &self.folder };
        let folder = CString::new(folder.as_os_str().as_bytes())?;

        type Text = unsafe extern "C" fn(*mut c_void) -> *const c_char;
        // SAFETY: these are the functions' types in every ggml that the library admits, and the texts are strings.
        unsafe {
            ggml.get::<unsafe extern "C" fn(*const c_char)>(b"ggml_backend_load_all_from_path")?(folder.as_ptr());
            let backend =
                ggml.get::<unsafe extern "C" fn(*const c_char) -> *mut c_void>(b"ggml_backend_reg_by_name")?;
            let count = ggml.get::<unsafe extern "C" fn() -> usize>(b"ggml_backend_dev_count")?;
            let device = ggml.get::<unsafe extern "C" fn(usize) -> *mut c_void>(b"ggml_backend_dev_get")?;
            let name = ggml.get::<Text>(b"ggml_backend_dev_name")?;
            let description = ggml.get::<Text>(b"ggml_backend_dev_description")?;
            let text = |getter: Text, index| CStr::from_ptr(getter(device(index))).to_string_lossy();
            let devices = (0..count()).map(|index| format!("{}: {}\n", text(*name, index), text(*description, index)));
            Ok(devices.chain((!backend(c"SYCL".as_ptr()).is_null()).then(|| "backend SYCL".into())).collect())
        }
    }
}
