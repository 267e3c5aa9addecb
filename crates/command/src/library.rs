//! The library's file, and what it says when it is loaded.

use crate::isolate::isolated;
use anyhow::{Context, Result, bail};
use elf::{ElfBytes, abi, endian::LittleEndian};
use ggml_sycl_diagnosis::{Report, Request};
use libloading::os::unix::Library as Loaded;
use std::ffi::{CStr, CString, c_char};
use std::io::Write;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::{env, fs};

pub const FILE_NAME: &str = "libggml-sycl.so";
/// Where the library may be, from the command's folder: in the tarball, in cargo's build folder, and under a prefix
/// such as /usr.
const SEARCH_PATHS: [&str; 3] = [FILE_NAME, "libggml_sycl.so", "../lib/ggml-sycl/libggml-sycl.so"];

#[derive(Clone)]
pub struct Library {
    pub path: PathBuf,
}

/// How to ask for a report.
#[derive(Default)]
pub struct ReportOptions<'a> {
    /// An application's libggml-base, for the library to judge.
    pub ggml: Option<&'a Path>,
    pub self_check: bool,
    pub unset: &'a [&'a str],
}

/// For use inside `isolated`, whose process ends with the library still loaded.
pub fn load(path: &Path, flags: libc::c_int) -> Result<ManuallyDrop<Loaded>> {
    // SAFETY: a library whose initializers misbehave harms only the isolated process.
    Ok(ManuallyDrop::new(unsafe { Loaded::open(Some(path), libc::RTLD_NOW | flags) }?))
}

impl Library {
    pub fn find(given: Option<PathBuf>) -> Result<Self> {
        let path = match given {
            Some(path) => path,
            None => {
                let command = env::current_exe()?;
                let mut candidates = SEARCH_PATHS.iter().map(|relative| command.with_file_name(relative));
                let Some(path) = candidates.find(|path| path.is_file()) else {
                    bail!(
                        "{FILE_NAME} is not beside {}; take it from a package or from `cargo build --release`, \
                         and copy it there or name it with --library",
                        command.display()
                    );
                };
                path
            }
        };
        Ok(Self { path: path.canonicalize().with_context(|| path.display().to_string())? })
    }

    pub fn report(&self, options: ReportOptions) -> Result<Report> {
        isolated(|| {
            // SAFETY: this process has one thread so far.
            unsafe {
                options.unset.iter().for_each(|name| env::remove_var(name));
                if options.self_check {
                    env::set_var("GGML_SYCL_SELF_CHECK", "1");
                }
            }
            if let Some(ggml) = options.ggml {
                load(ggml, libc::RTLD_GLOBAL)
                    .context("the host's ggml does not load; use the environment in which you run the host")?;
            }
            let library = load(&self.path, libc::RTLD_LOCAL)?;
            // SAFETY: this is the function's type, and it returns a string.
            let text = unsafe {
                let report = library.get::<unsafe extern "C" fn(bool) -> *const c_char>(b"ggml_backend_sycl_report");
                let report = report.with_context(|| format!("{} is not this project's", self.path.display()))?;
                CStr::from_ptr(report(options.self_check))
            };
            serde_json::from_slice(text.to_bytes()).context("the library gave no report")
        })
    }

    /// Writes a line with the answer to each request. This loads the library, so it is for a process of its own.
    pub fn examine(&self, requests: &[Request], answers: &mut impl Write) -> Result<()> {
        // SAFETY: this process has one thread so far.
        unsafe { env::set_var("GGML_SYCL_SELF_CHECK", "1") };
        let library = load(&self.path, libc::RTLD_LOCAL)?;
        // SAFETY: this is the function's type.
        let examine = unsafe {
            library.get::<unsafe extern "C" fn(*const c_char) -> *const c_char>(b"ggml_backend_sycl_examine")
        };
        let examine = examine.context("the library is of an earlier release than this command")?;
        for request in requests {
            let request = CString::new(serde_json::to_string(request)?)?;
            // SAFETY: it takes a string, and returns one.
            let answer = unsafe { CStr::from_ptr(examine(request.as_ptr())) };
            answers.write_all(&[answer.to_bytes(), b"\n"].concat())?;
        }
        Ok(())
    }

    pub fn bytes(&self) -> Result<Vec<u8>> {
        fs::read(&self.path).with_context(|| self.path.display().to_string())
    }

    /// For an application that was linked against `libggml-sycl.so.N`. ldconfig files a library under its SONAME, and
    /// would take that name out of the system's cache; one without a SONAME goes by the names of its file and links.
    pub fn bytes_without_soname(&self) -> Result<Vec<u8>> {
        let mut bytes = self.bytes()?;
        let segments = ElfBytes::<LittleEndian>::minimal_parse(&bytes)?.segments();
        let dynamic = segments.into_iter().flatten().find(|segment| segment.p_type == abi::PT_DYNAMIC);
        let range = dynamic.map(|segment| segment.p_offset as usize..(segment.p_offset + segment.p_filesz) as usize);
        let entries = range.and_then(|range| bytes.get_mut(range)).context("the library has no dynamic section")?;
        for tag in entries.chunks_exact_mut(16).map(|entry| &mut entry[..8]) {
            if *tag == abi::DT_SONAME.to_le_bytes() {
                // In a library, this tag means nothing.
                tag.copy_from_slice(&abi::DT_DEBUG.to_le_bytes());
            }
        }
        Ok(bytes)
    }
}
