//! Python's environments, and the packages in them that have a ggml.

use super::{App, Ggml, Kind};
use crate::isolate::output_of;
use anyhow::{Context, Result};
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Package {
    /// As pip knows it.
    pub name: &'static str,
    /// The folder of our own wheel, if the environment has that.
    pub wheel: Option<PathBuf>,
}

/// Writes no compiled files, and imports nothing from the working directory.
fn python(interpreter: &Path, code: &str) -> Command {
    let mut command = Command::new(interpreter);
    command.args(["-B", "-c", code]).current_dir("/");
    command
}

impl Package {
    pub fn list_devices(&self, interpreter: &Path) -> Result<String> {
        output_of(python(interpreter, include_str!("../../python/list_devices.py")).arg(self.name))
    }
}

/// One hook serves all packages of an environment, so the first stands for them.
pub fn find(interpreter: &Path) -> Result<Option<App>> {
    let output = output_of(&mut python(interpreter, include_str!("../../python/locate.py")))?;
    let origin = |module: &str| {
        let file = output.lines().find_map(|line| line.strip_prefix(module)?.strip_prefix(' '))?;
        Path::new(file).canonicalize().ok()
    };
    let folder_of = |path: &Path| path.parent().unwrap_or(path).to_owned();

    let (name, folder, bindings) = if let Some(package) = origin("llama_cpp").as_deref().map(folder_of) {
        // conda's package uses the environment's llama.cpp.
        let folders = [package.join("lib"), interpreter.with_file_name("../lib")];
        let folders = env::var_os("LLAMA_CPP_LIB_PATH").map(PathBuf::from).into_iter().chain(folders);
        let llama = folders.flat_map(|folder| folder.join("libllama.so").canonicalize()).next();
        ("llama-cpp-python", folder_of(&package), llama)
    } else if let Some(extension) = origin("_pywhispercpp") {
        ("pywhispercpp", folder_of(&extension), Some(extension))
    } else {
        return Ok(None);
    };
    let ggml = bindings.map_or(Ok(None), |bindings| Ggml::of(&bindings))?.with_context(|| {
        format!("{name} in {} has no shared ggml; run `pip install --upgrade {name}`", folder.display())
    })?;
    let package = Package { name, wheel: origin("libggml_sycl").as_deref().map(folder_of) };
    Ok(Some(App { program: interpreter.to_owned(), kind: Kind::Python, ggml, folder, package: Some(package) }))
}
