//! Builds what the tests run: the library, the simulated driver, and C programs.

use crate::{Run, in_checkout, in_lab, program, script};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::{env, fs};

/// The folder with the library, the simulated driver and the command, once they are up to date.
///
/// Cargo does not build a shared library for a test that only loads it at run time. So the first call has Cargo build
/// the workspace, in the profile of the running test.
pub(crate) fn build_folder() -> &'static Path {
    static FOLDER: LazyLock<Result<PathBuf, String>> = LazyLock::new(build_workspace);
    FOLDER.as_ref().unwrap_or_else(|errors| panic!("the workspace does not build:\n{errors}"))
}

fn profile_folder() -> PathBuf {
    // A test is TARGET/PROFILE/deps/NAME.
    env::current_exe().unwrap().ancestors().nth(2).unwrap().into()
}

/// Builds the workspace, in the profile of the running test.
pub fn cargo_build() -> Command {
    let folder = profile_folder();
    let profile = match folder.file_name().unwrap().to_str().unwrap() {
        "debug" => "dev",
        other => other,
    };
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--workspace", "--profile", profile, "--target-dir"]).arg(folder.parent().unwrap());
    cargo.current_dir(in_checkout(""));
    cargo
}

fn build_workspace() -> Result<PathBuf, String> {
    let output = cargo_build().output().unwrap();
    if output.status.success() { Ok(profile_folder()) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
}

pub fn library() -> PathBuf {
    build_folder().join("libggml_sycl.so")
}

/// The path of a file that several tests read. The first test of this process to ask for the name has `make` write it.
pub fn made_once(name: &str, make: impl FnOnce(&str)) -> String {
    static FILES: Mutex<BTreeMap<String, Arc<OnceLock<String>>>> = Mutex::new(BTreeMap::new());
    let file = FILES.lock().unwrap().entry(name.to_owned()).or_default().clone();
    let path = file.get_or_init(|| {
        let path = build_folder().join("test-files").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        // Another run of the tests may be reading the earlier file.
        let draft = format!("{}.{}", path.display(), process::id());
        make(&draft);
        fs::rename(draft, &path).unwrap();
        path.display().to_string()
    });
    path.clone()
}

/// The path of `ctest/NAME.c`, built against a host. All callers must give a program the same flags.
pub fn c_program(name: &str, host: &str, flags: &[&str]) -> String {
    made_once(&format!("ggml-{host}/{name}"), |path| {
        let mut compile = script("host-cc");
        compile.env("GGML_HOST", host).arg(path).arg(in_checkout(&format!("ctest/{name}.c")));
        compile.args(env::var("GGML_TEST_CFLAGS").unwrap_or_default().split_whitespace());
        compile.args(["-O1", "-Wall", "-Wextra", "-Werror", "-I"]).arg(in_checkout("include"));
        compile.args(flags).succeeds();
    })
}

/// Compiles C text, which may include ggml 1.0's public and private headers.
pub fn shared_library(path: &Path, source: &str) {
    let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    fs::write(file.path(), source).unwrap();
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let ggml = in_lab("src/0.3.38/vendor/llama.cpp/ggml");
    let mut compile = program("cc");
    compile.args(["-shared", "-fPIC", "-I"]).arg(ggml.join("include")).arg("-I").arg(ggml.join("src"));
    compile.arg(file.path()).arg("-o").arg(path).succeeds();
}
