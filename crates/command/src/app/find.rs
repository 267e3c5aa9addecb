//! From what a person names to the applications there.

use super::programs::PROGRAMS;
use super::{App, Ggml, Kind, python};
use anyhow::{Context, Result, anyhow, bail};
use std::env;
use std::path::{self, Path, PathBuf};

/// The applications at `path`, or else those on PATH. There is at least one.
pub fn find(path: Option<&Path>) -> Result<Vec<App>> {
    let candidates = match path {
        Some(path) => candidates_at(path)?,
        None => {
            let folders: Vec<_> =
                env::var_os("PATH").iter().flat_map(env::split_paths).filter(|f| f.is_absolute()).collect();
            let python = folders.iter().map(|folder| folder.join("python3")).find(|file| file.is_file());
            folders.iter().flat_map(|folder| programs_in(folder)).chain(python).collect()
        }
    };

    let (mut apps, mut first_error) = (Vec::<App>::new(), None);
    for candidate in candidates {
        match identify(&candidate) {
            Ok(Some(app)) if apps.iter().all(|other| other.target() != app.target()) => apps.push(app),
            Ok(_) => {}
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    if apps.is_empty() {
        let searched = path.map_or("on PATH".into(), |path| format!("at {}", path.display()));
        return Err(first_error.unwrap_or_else(|| {
            anyhow!(
                "there is no llama.cpp, whisper.cpp, stable-diffusion.cpp or ollama {searched}, nor a Python with \
                 llama-cpp-python or pywhispercpp; name the host's program"
            )
        }));
    }
    Ok(apps)
}

fn programs_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let first_of = |names: &[&str]| names.iter().map(|name| folder.join(name)).find(|file| file.is_file());
    [first_of(&PROGRAMS.map(|(name, _)| name)), first_of(&["ollama"])].into_iter().flatten()
}

fn candidates_at(given: &Path) -> Result<Vec<PathBuf>> {
    // Symbolic links are not resolved, since an environment's Python is a link to the system's.
    let mut path = path::absolute(given)?;
    if !path.exists() {
        let on_path =
            env::var_os("PATH").iter().flat_map(env::split_paths).map(|f| f.join(given)).find(|f| f.is_file());
        path = path::absolute(on_path.with_context(|| format!("{} does not exist", given.display()))?)?;
    }
    if path.is_file() {
        return Ok(vec![path]);
    }
    // A folder among Python's packages or ollama's libraries stands for its environment.
    let is_inside = |folder: &&Path| ["site-packages", "lib/ollama"].iter().any(|name| folder.ends_with(name));
    let prefix =
        path.ancestors().find(is_inside).and_then(|inside| inside.ancestors().find(|f| f.join("bin").is_dir()));
    let folders = ["", "bin", "build/bin"].map(|name| prefix.unwrap_or(&path).join(name));
    let python = folders.iter().map(|folder| folder.join("python3")).find(|file| file.is_file());
    Ok(folders.iter().flat_map(|folder| programs_in(folder)).chain(python).collect())
}

fn identify(program: &Path) -> Result<Option<App>> {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    if name.starts_with("python") {
        return python::find(program);
    }
    let program = program.canonicalize()?;
    if name == "ollama" {
        return ollama(program).map(Some);
    }
    let Some(ggml) = Ggml::of(&program)? else {
        bail!(
            "{} uses no shared ggml, so it can take no other backend; if it is a script, name the program that it \
             starts, and otherwise use a release of the host or build it with -DBUILD_SHARED_LIBS=ON",
            program.display()
        );
    };
    let folder = ggml.plug_in_folder(program.parent().unwrap_or(&program));
    Ok(Some(App { program, kind: Kind::Programs, ggml, folder, package: None }))
}

fn ollama(program: PathBuf) -> Result<App> {
    let mut folders =
        ["../lib/ollama", "lib/ollama"].into_iter().flat_map(|f| program.with_file_name(f).canonicalize());
    let ggml = folders.find_map(|folder| Ggml::in_folder(&folder));
    let ggml =
        ggml.with_context(|| format!("{} has no ggml in lib/ollama; upgrade to ollama 0.30", program.display()))?;
    Ok(App { program, kind: Kind::Ollama, folder: ggml.folder().to_owned(), ggml, package: None })
}
