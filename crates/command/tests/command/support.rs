//! Hosts to install into, and ways to run the command.

use harness::{NEWEST, Run, c_program, in_checkout, in_lab, model, newest_host, on, program, shared_library};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;
use xxhash_rust::xxh3::xxh3_64;

pub const COMMAND: &str = env!("CARGO_BIN_EXE_ggml-sycl");

/// A program with that place's devices, which is not told where the library is.
pub fn unaided(place: &str, program: impl AsRef<OsStr>) -> Command {
    on(place, NEWEST).with(["-u", "GGML_BACKEND_PATH"]).with([program])
}

pub fn ggml_sycl(subcommand: &str, path: impl AsRef<OsStr>) -> Command {
    let mut command = unaided("sim:bmg", COMMAND);
    command.arg(subcommand).arg(path);
    command
}

pub const SIMULATED: &str = "SYCL0: Simulated Arc B580";

/// The lines of `--list-devices`.
pub fn devices(listing: &str) -> Vec<&str> {
    listing.lines().filter_map(|line| line.strip_prefix("  ")).collect()
}

#[track_caller]
pub fn assert_lists_only_ours(list_devices: &mut Command) {
    let listing = list_devices.exits_with(0);
    assert!(matches!(devices(&listing)[..], [only] if only.starts_with(SIMULATED)), "{listing}");
    assert!(!listing.contains("another SYCL"), "{listing}");
}

/// The arguments with which `llama-completion` answers "Paris".
pub fn completion() -> Vec<String> {
    let options = ["-no-cnv", "--temp", "0", "-n", "2", "-c", "256", "-v", "--no-warmup"];
    let input = ["-m", &model("smol-q8_0.gguf"), "-p", "The capital of France is"];
    options.into_iter().chain(input).map(String::from).collect()
}

pub fn write(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}

pub fn other_backend(path: &Path, name: &str) {
    shared_library(path, &format!("#define NAME {name:?}\n#include {:?}", in_checkout("ctest/other_backend.c")));
}

/// Every path with its mode, and its contents or the target of its link.
pub fn snapshot(folder: &Path) -> BTreeMap<PathBuf, (u32, String)> {
    let mut all = BTreeMap::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let metadata = path.symlink_metadata().unwrap();
        let contents = if metadata.is_dir() {
            all.extend(snapshot(&path));
            String::new()
        } else if metadata.is_symlink() {
            path.read_link().unwrap().display().to_string()
        } else {
            format!("{:x} modified at {}", xxh3_64(&fs::read(&path).unwrap()), metadata.mtime_nsec())
        };
        all.insert(path, (metadata.mode(), contents));
    }
    all
}

/// The copy loads the libraries beside it, and not the original's.
pub fn copy_into(folder: &Path, file: &Path) {
    let copy = folder.join(file.file_name().unwrap());
    fs::copy(file, &copy).unwrap();
    program("patchelf").args(["--set-rpath", "$ORIGIN"]).arg(copy).exits_with(0);
}

/// A copy of llama.cpp with ggml 1.0, in a folder whose name is as awkward as people's are.
pub struct Host {
    pub root: PathBuf,
    /// Where its programs and libraries are.
    pub folder: PathBuf,
    _temporary: TempDir,
}

impl Host {
    fn copied(subfolder: &str, sources: &[PathBuf]) -> Self {
        let temporary = TempDir::new().unwrap();
        let root = temporary.path().canonicalize().unwrap().join("my llama (nëw)");
        let folder = root.join(subfolder);
        fs::create_dir_all(&folder).unwrap();
        for file in sources.iter().flat_map(|source| fs::read_dir(source).unwrap()).map(|entry| entry.unwrap()) {
            let name = file.file_name().into_string().unwrap();
            if !(name.starts_with("lib") || name == "llama-completion") {
                continue;
            }
            if let Ok(target) = file.path().read_link() {
                symlink(target, folder.join(name)).unwrap();
            } else {
                copy_into(&folder, &file.path());
            }
        }
        Self { root, folder, _temporary: temporary }
    }

    /// A host that scans its folder for backends, as llama.cpp's CPU and Vulkan releases do.
    pub fn scanning() -> Self {
        Self::copied("build/bin", &[newest_host()])
    }

    /// A host with the CPU backend linked in, as a default build from source and conda-forge's are.
    pub fn with_cpu_linked() -> Self {
        Self::copied("build/bin", &[newest_host(), in_lab("linked-cpu")])
    }

    /// A host that is linked against upstream's SYCL library, as llama.cpp's SYCL releases are.
    pub fn linked() -> Self {
        Self::copied("build/bin", &[newest_host(), in_lab("linked")])
    }

    /// The layout of ollama 0.30, without its own program.
    pub fn ollama() -> Self {
        let host = Self::copied("lib/ollama", &[newest_host()]);
        write(host.root.join("bin/ollama"), "");
        host
    }

    /// An environment with the little of llama-cpp-python that concerns us.
    pub fn python() -> Self {
        let host = Self::environment("llama_cpp/lib", &[newest_host()]);
        write(host.folder.with_file_name("__init__.py"), "from .llama_cpp import *");
        let bindings = "import ctypes, os\n\
                        _lib = ctypes.CDLL(os.path.dirname(__file__) + '/lib/libllama.so')\n\
                        llama_backend_init = _lib.llama_backend_init";
        write(host.folder.with_file_name("llama_cpp.py"), bindings);
        host
    }

    /// A virtual environment, with libraries in a folder of its `site-packages`.
    pub fn environment(folder: &str, sources: &[PathBuf]) -> Self {
        let version =
            program("python3").args(["-c", "import sys; print(*sys.version_info[:2], sep='.')"]).exits_with(0);
        let host = Self::copied(&format!("lib/python{}/site-packages/{folder}", version.trim()), sources);
        program("python3").args(["-m", "venv", "--without-pip"]).arg(&host.root).exits_with(0);
        host
    }

    pub fn site_packages(&self) -> &Path {
        self.folder.ancestors().find(|folder| folder.ends_with("site-packages")).unwrap()
    }

    /// A program that prints the names of its devices. Like stable-diffusion.cpp, it looks for plug-ins only if it has
    /// no backend.
    pub fn add_program_that_scans_only_if_empty(&self, name: &str) -> PathBuf {
        let path = self.folder.join(name);
        fs::copy(c_program("device_names", NEWEST, &[]), &path).unwrap();
        program("patchelf").args(["--set-rpath", "$ORIGIN"]).arg(&path).exits_with(0);
        path
    }

    /// For tests of warnings. The other programs log through a thread, which may not get to one before they exit.
    pub fn add_llama_bench(&self) -> PathBuf {
        copy_into(&self.folder, &newest_host().join("llama-bench"));
        self.folder.join("llama-bench")
    }

    pub fn program(&self) -> PathBuf {
        self.folder.join("llama-completion")
    }

    pub fn list_devices(&self) -> Command {
        let mut command = unaided("sim:bmg", self.program());
        command.arg("--list-devices");
        command
    }
}

/// A libggml-base whose getters read these words, in the order buffer type, buffer, backend and device.
pub fn strange_ggml(path: &Path, words: [usize; 4], version: &str) {
    let getters = ["buft_get_device", "buffer_get_type", "get_device", "dev_backend_reg"];
    let getter = |(name, word)| format!("long ggml_backend_{name}(long *object) {{ return object[{word}]; }}\n");
    let source: String = getters.into_iter().zip(words).map(getter).collect();
    shared_library(path, &format!("{source}const char *ggml_version(void) {{ return {version}; }}"));
}
