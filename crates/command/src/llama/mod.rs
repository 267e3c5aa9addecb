//! llama.cpp's own programs for testing and timing, as `qualify` and `tune` run them. The host is never changed.

pub mod bench;
mod model;

pub use model::Model;

use crate::app::{self, App};
use crate::journal::backup;
use crate::library::{FILE_NAME, Library};
use crate::progress::Progress;
use crate::watch::{self, Outcome};
use anyhow::{Context, Result, bail};
use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, fs};
use tempfile::TempDir;

pub const BENCH: &str = "llama-bench";
pub const PERPLEXITY: &str = "llama-perplexity";
pub const OP_TESTS: &str = "test-backend-ops";
const PROGRAMS: [&str; 3] = [BENCH, PERPLEXITY, OP_TESTS];

pub struct Host {
    /// With this library.
    pub ours: Setup,
    /// With whatever backends it has now.
    pub as_it_is: Setup,
    /// With the library that `install` has set aside.
    pub before_install: Option<Setup>,
    /// Whether a SYCL library other than this one is in place.
    pub has_another_library: bool,
    pub scratch: TempDir,
}

/// One way to start the host's programs.
#[derive(Clone)]
pub struct Setup {
    folder: PathBuf,
    /// The words before the program.
    launcher: Vec<OsString>,
    variables: Vec<(&'static str, OsString)>,
    /// ggml looks for plug-ins there too, so it has none.
    working_folder: PathBuf,
}

/// A GPU, as `--list-devices` has it.
pub struct Device {
    pub name: String,
    pub description: String,
}

impl Host {
    /// Nothing if there is a host at `path` but it has none of the programs, or if none is named and PATH has none.
    ///
    /// A `launcher` starts each program, and gets `ours` or `theirs`, the program and its arguments.
    pub fn find(path: Option<&Path>, library: &Library, launcher: Option<&Path>) -> Result<Option<Self>> {
        let Some(program) = find_program(path)? else { return Ok(None) };
        let scratch = TempDir::with_prefix("ggml-sycl-").context("cannot make a temporary folder; set TMPDIR")?;
        let launcher = launcher.map(path::absolute).transpose()?;
        let folder = program.parent().unwrap_or(&program);
        let setup = |side: &str| Setup {
            folder: folder.to_owned(),
            launcher: launcher.iter().flat_map(|launcher| [launcher.into(), side.into()]).collect(),
            variables: Vec::new(),
            working_folder: scratch.path().to_owned(),
        };
        let (mut ours, mut as_it_is) = (setup("ours"), setup("theirs"));
        // Some releases do not know where their own libraries are.
        if files_named(folder, "libggml-base.so").next().is_some() {
            ours.search(&[folder])?;
            as_it_is.search(&[folder])?;
        }

        // A wrapper script has no ggml to look at, and is simply told where the library is.
        let app = app::find(Some(&program)).ok().and_then(|mut apps| apps.pop());
        let (mut has_another_library, mut is_installed, mut before_install) = (false, false, None);
        if let Some(app) = &app {
            has_another_library = app.has_another_library(library)?;
            is_installed = app.has_target() && !has_another_library;
            if has_another_library || app.lacks_linked_library() {
                ours = ours.copied_with(&library.path, app, "ours")?;
            }
            if let Ok(earlier) = backup(&app.target()).canonicalize() {
                before_install = Some(as_it_is.copied_with(&earlier, app, "before")?);
            }
        }
        if !is_installed {
            ours.variables.push(("GGML_BACKEND_PATH", library.path.clone().into()));
        }
        Ok(Some(Self { ours, as_it_is, before_install, has_another_library, scratch }))
    }

    /// Fails unless this library's devices are among those that llama-bench lists.
    pub fn our_devices(&self, progress: &Progress) -> Result<Vec<Device>> {
        let (mut devices, listing) = self.ours.devices(progress)?;
        devices.retain(Device::is_sycl);
        if !listing.has_succeeded() {
            bail!("{BENCH} {}", listing.trouble());
        } else if listing.log.contains("another SYCL backend is registered") {
            bail!("the host takes another SYCL library first; run `ggml-sycl install`");
        } else if devices.is_empty() {
            let reason = listing.library_messages().last();
            bail!(
                "{BENCH} lists no SYCL0: {}",
                reason.unwrap_or("it does not load the library; see `ggml-sycl doctor`")
            );
        }
        Ok(devices)
    }
}

/// One of [`PROGRAMS`]. The others are expected beside it.
fn find_program(path: Option<&Path>) -> Result<Option<PathBuf>> {
    let in_folder = |folder: &Path| PROGRAMS.iter().map(|name| folder.join(name)).find(|file| file.is_file());
    let Some(path) = path else { return Ok(PROGRAMS.iter().find_map(|name| which::which(name).ok())) };
    let given = path::absolute(path)?;
    let mut folders = ["", "bin", "build/bin"].map(|name| given.join(name)).to_vec();
    folders.extend(given.parent().filter(|_| given.is_file()).map(Path::to_owned));
    if let Some(program) = folders.iter().find_map(|folder| in_folder(folder)) {
        return Ok(Some(program));
    }
    Ok(app::find(Some(path))?.iter().find_map(|app| in_folder(app.program.parent()?)))
}

fn files_named(folder: &Path, start: &str) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(move |entry| entry.file_name().to_string_lossy().starts_with(start)).map(|entry| entry.path())
}

impl Device {
    pub fn is_sycl(&self) -> bool {
        self.name.starts_with("SYCL")
    }
}

impl Setup {
    /// The dynamic linker tries these folders first.
    fn search(&mut self, folders: &[&Path]) -> Result<()> {
        let inherited = env::var_os("LD_LIBRARY_PATH").filter(|list| !list.is_empty());
        let list = folders.iter().map(PathBuf::from).chain(inherited.iter().flat_map(env::split_paths));
        self.variables.push(("LD_LIBRARY_PATH", env::join_paths(list)?));
        Ok(())
    }

    /// The same host in a temporary folder, with this file for its SYCL library.
    fn copied_with(&self, sycl_library: &Path, app: &App, name: &str) -> Result<Self> {
        let mut copy = Self { folder: self.working_folder.join(name), ..self.clone() };
        let target = app.target();
        let originals: Vec<_> =
            [app.program.parent(), target.parent(), Some(app.journal_folders()[1])].into_iter().flatten().collect();
        fs::create_dir(&copy.folder)?;
        for ending in ["", ".0", ".1"] {
            symlink(sycl_library, copy.folder.join(format!("{FILE_NAME}{ending}")))?;
        }
        for file in originals.iter().flat_map(|folder| files_named(folder, "libggml")) {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            if !name.starts_with("libggml-sycl") && !copy.folder.join(&*name).is_symlink() {
                symlink(&file, copy.folder.join(&*name))?;
            }
        }
        // ggml looks for plug-ins beside the program's real file, so a link will not do.
        for program in PROGRAMS.iter().filter(|program| self.has(program)) {
            fs::copy(self.folder.join(program), copy.folder.join(program))
                .with_context(|| format!("cannot copy {program} to a temporary folder; set TMPDIR"))?;
        }
        let folder = copy.folder.clone();
        copy.search(&[&[&*folder], &originals[..]].concat())?;
        Ok(copy)
    }

    pub fn has(&self, program: &str) -> bool {
        self.folder.join(program).is_file()
    }

    pub fn command(&self, program: &str) -> Command {
        let program = self.folder.join(program).into_os_string();
        let words = [&self.launcher[..], &[program]].concat();
        let mut command = Command::new(&words[0]);
        // ggml would start a debugger at a crash.
        command.args(&words[1..]).current_dir(&self.working_folder).env("GGML_NO_BACKTRACE", "1");
        // Compiling for batches that never come would take the processor from what is being timed.
        command.env("GGML_SYCL_PRECOMPILE", "0");
        // The person's own plug-in may be another backend to compare with, but must not be a second SYCL0.
        let plug_in = env::var_os("GGML_BACKEND_PATH").map(PathBuf::from).unwrap_or_default();
        if plug_in.file_name().is_some_and(|name| name.to_string_lossy().contains("sycl")) {
            command.env_remove("GGML_BACKEND_PATH");
        }
        command.envs(self.variables.iter().cloned());
        command
    }

    pub fn devices(&self, progress: &Progress) -> Result<(Vec<Device>, Outcome)> {
        let mut command = self.command(BENCH);
        command.arg("--list-devices");
        let listing = watch::program(command, progress, |_| {})?;
        let device = |line: &String| {
            let (name, rest) = line.strip_prefix("  ")?.split_once(": ")?;
            let description = rest.rsplit_once(" (")?.0;
            name.ends_with(char::is_numeric).then(|| Device { name: name.into(), description: description.into() })
        };
        Ok((listing.lines.iter().filter_map(device).collect(), listing))
    }
}
