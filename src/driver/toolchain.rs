//! What turns a kernel into machine code: the files of Intel's drivers and compilers, and the options that they get.

use super::Code;
use std::ffi::CStr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, sync::LazyLock};

/// How the names of the files start: the GPU's compiler, its front end for OpenCL C, and the CPU runtime with its own.
const COMPILERS: [&str; 4] = ["libigc.so", "libigdfcl.so", "libintelocl.so", "libcommon_clang.so"];
/// For Level Zero and for OpenCL. They add options of their own.
const DRIVERS: [&str; 2] = ["libze_intel_gpu", "libigdrcl"];

#[derive(Debug)]
pub(super) struct Options {
    usual: &'static CStr,
    large_registers: &'static CStr,
}

pub(super) const LEVEL_ZERO_OPTIONS: Options = Options {
    usual: c"-ze-opt-greater-than-4GB-buffer-required",
    large_registers: c"-ze-opt-greater-than-4GB-buffer-required -ze-opt-large-register-file",
};
pub(super) const OPENCL_OPTIONS: Options = Options { usual: c"", large_registers: c"-cl-intel-256-GRF-per-thread" };

impl Options {
    pub fn for_code(&self, code: &Code) -> &'static CStr {
        match code {
            Code::SpirV { large_registers: true, .. } => self.large_registers,
            _ => self.usual,
        }
    }
}

fn is_one_of(prefixes: &[&str], file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

pub(super) fn is_compiler(file: &Path) -> bool {
    is_one_of(&COMPILERS, file)
}

/// Changes with the options, and with any file that is replaced. A driver's version says nothing of its compiler or of
/// a hotfix, and Debian 12 names its compiler `libigc.so.1.0.1`, whatever the release.
///
/// The first call decides, since an upgrade may replace the files under a running server.
pub fn identity() -> &'static str {
    static IDENTITY: LazyLock<String> = LazyLock::new(|| {
        let files = describe_loaded(|name| is_compiler(name) || is_one_of(&DRIVERS, name));
        format!("{LEVEL_ZERO_OPTIONS:?} {OPENCL_OPTIONS:?} {files}")
    });
    &IDENTITY
}

/// Changes when this library's own file is replaced.
pub fn own_identity() -> &'static str {
    static IDENTITY: LazyLock<String> = LazyLock::new(|| {
        let files = describe_loaded(|name| is_one_of(&["libggml-sycl", "libggml_sycl"], name));
        format!("{} {files}", env!("CARGO_PKG_VERSION"))
    });
    &IDENTITY
}

/// The path, size and time of each wanted library in this process.
fn describe_loaded(is_wanted: impl Fn(&Path) -> bool) -> String {
    let mut files = Vec::new();
    for library in plt_rs::collect_modules() {
        let name = Path::new(library.name());
        if is_wanted(name)
            && let (Ok(file), Ok(metadata)) = (fs::canonicalize(name), fs::metadata(name))
        {
            files.push((file, metadata.len(), metadata.mtime(), metadata.mtime_nsec()));
        }
    }
    files.sort();
    format!("{files:?}")
}
