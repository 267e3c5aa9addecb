//! Asks an application for its devices.

use super::programs::{LIST_DEVICES, trial_arguments};
use super::{App, Kind, files_in};
use crate::isolate::{isolated, output_of};
use crate::library::{FILE_NAME, load};
use anyhow::{Context, Result};
use ggml_sycl_diagnosis::Fault;
use std::ffi::{CStr, CString, c_char, c_void};
use std::fs;
use std::os::unix::ffi::OsStrExt;

/// What the application printed, with a line `NAME: DESCRIPTION` for each device, as from llama.cpp's `--list-devices`.
pub struct Listing {
    text: String,
    pub evidence: Evidence,
}

/// How much of a listing comes from the application itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Evidence {
    /// It printed the list.
    Listed,
    /// It was seen to look for plug-ins, or is linked against the library. The list is its ggml's.
    Loaded,
    /// It has its CPU backend linked in, and was seen not to look for others. The list is empty.
    NeverScans,
    /// Only its ggml could be asked.
    Missing,
}

/// What the dynamic linker saw a program try to open.
struct Opened {
    plug_ins: bool,
    library: bool,
}

impl Listing {
    fn lines(&self) -> impl Iterator<Item = &str> {
        self.text.lines().map(str::trim)
    }

    pub fn sycl0(&self) -> Option<&str> {
        self.lines().find_map(|line| line.strip_prefix("SYCL0: "))
    }

    fn has_vulkan_first(&self) -> bool {
        self.lines().take_while(|line| !line.starts_with("SYCL0: ")).any(|line| line.starts_with("Vulkan0: "))
    }

    /// Whether the library is there, and has found no device.
    pub fn is_deviceless(&self) -> bool {
        self.text.contains("ggml-sycl: no device") || self.lines().any(|line| line == "backend SYCL")
    }
}

impl App {
    pub fn listing(&self) -> Result<Listing> {
        if let Some(package) = &self.package {
            return Ok(Listing { text: package.list_devices(&self.program)?, evidence: Evidence::Listed });
        }
        let evidence = match trial_arguments(&self.program) {
            Some(LIST_DEVICES) => return self.ask_its_program(),
            _ if self.ggml.linked_sycl.is_some() => Evidence::Loaded,
            Some(arguments) => match self.watch(arguments)? {
                Opened { plug_ins: true, library: true } => Evidence::Loaded,
                Opened { plug_ins: true, library: false } => {
                    return Ok(Listing { text: String::new(), evidence: Evidence::Loaded });
                }
                _ if self.ggml.links_cpu_backend => {
                    return Ok(Listing { text: String::new(), evidence: Evidence::NeverScans });
                }
                // It must get its CPU backend somehow, and has ended before that.
                _ => Evidence::Missing,
            },
            None => Evidence::Missing,
        };
        Ok(Listing { text: isolated(|| self.ask_its_ggml())?, evidence })
    }

    fn ask_its_program(&self) -> Result<Listing> {
        let text = output_of(self.ggml.command(&self.program)?.args(LIST_DEVICES))?;
        let listing = Listing { text, evidence: Evidence::Listed };
        if listing.sycl0().is_some() || listing.is_deviceless() || !self.watch(LIST_DEVICES)?.library {
            return Ok(listing);
        }
        // The library's warning may be missing: llama.cpp can hide it, and exits without waiting for its log.
        let direct = Listing { text: isolated(|| self.ask_its_ggml())?, evidence: Evidence::Loaded };
        Ok(if direct.sycl0().is_none() && direct.is_deviceless() { direct } else { listing })
    }

    /// Runs the program, which may fail. Every scan for plug-ins ends with the file in GGML_BACKEND_PATH.
    fn watch(&self, arguments: &[&str]) -> Result<Opened> {
        let folder = tempfile::tempdir()?;
        let bait = folder.path().join("absent.so");
        let mut command = self.ggml.command(&self.program)?;
        command.args(arguments).env("GGML_BACKEND_PATH", &bait);
        output_of(command.env("LD_DEBUG", "files").env("LD_DEBUG_OUTPUT", folder.path().join("log"))).ok();

        let logs: Vec<u8> = files_in(folder.path(), |_| true).iter().flat_map(fs::read).flatten().collect();
        let logs = String::from_utf8_lossy(&logs);
        Ok(Opened { plug_ins: logs.contains(&*bait.to_string_lossy()), library: logs.contains(FILE_NAME) })
    }

    /// The way for a program that does not look for plug-ins.
    pub fn run_advice(&self) -> String {
        format!("start it with `ggml-sycl run {}`", self.program.display())
    }

    /// Why an application may not take the SYCL0 that is in its listing.
    pub fn why_sycl0_is_skipped(&self, listing: &Listing) -> Option<Fault> {
        if listing.evidence == Evidence::Missing {
            let cure = match self.kind {
                Kind::Ollama => "look for SYCL0 in its log".into(),
                _ => format!("if it stays on the CPU, {}", self.run_advice()),
            };
            return Some(Fault::new("cannot be asked whether it loads the library", cure));
        }
        if self.scans_only_on_request() {
            let cause = "has backends linked in, and looks for others only when a device is named";
            let cure = "pass `--device SYCL0`, or `export LLAMA_ARG_DEVICE=SYCL0`, or start it with `ggml-sycl run`";
            return Some(Fault::new(cause, cure));
        }
        let cure = "pass `--device SYCL0` to llama.cpp, or hide Vulkan with `export GGML_VK_VISIBLE_DEVICES=`";
        listing.has_vulkan_first().then(|| Fault::new("lists a Vulkan device first, and will take that", cure))
    }

    /// Whether the program looks for plug-ins only when `--device` is given. Later releases of llama.cpp also look
    /// for `--list-devices`, so this tries `--help`.
    fn scans_only_on_request(&self) -> bool {
        self.ggml.links_cpu_backend
            && trial_arguments(&self.program) == Some(LIST_DEVICES)
            && self.watch(&["--help"]).is_ok_and(|opened| !opened.library)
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
