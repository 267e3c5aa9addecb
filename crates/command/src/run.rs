//! `run`: starts a program with the library preloaded, which then registers itself with the program's ggml.

use crate::app::Ggml;
use crate::library::{Library, ReportOptions};
use anyhow::{Context, Result, bail};
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::{self, Command, ExitCode};
use std::{env, io};

#[derive(clap::Args)]
pub struct Arguments {
    /// The program, or a script that starts it, and then its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

/// Returns only if the program could not be started.
pub fn run(library: &Library, arguments: Arguments) -> Result<ExitCode> {
    let [name, rest @ ..] = &arguments.command[..] else { bail!("name a program") };
    let program = locate(name.as_ref())?;
    // The dynamic linker would pass over a file that is not the library, and the program would stay on the CPU.
    library.report(ReportOptions::default())?;
    let mut command = Command::new(&program);
    command.arg0(name).args(rest);
    if needs_preloading(&program)? {
        preload(&mut command, library)?;
    }
    Err(command.exec()).with_context(|| format!("cannot run {}", program.display()))
}

/// False for a program that is linked against an installed copy. Fails for one that the library cannot serve this way.
fn needs_preloading(program: &Path) -> Result<bool> {
    if !is_elf(program) {
        return Ok(true);
    }
    let name = program.display();
    let Some(ggml) = Ggml::of(&program.canonicalize()?)? else {
        eprintln!(
            "ggml-sycl: {name} is not linked against a shared ggml. It gets SYCL0 only if it starts a program that \
             is, or loads one later and looks for plug-ins."
        );
        return Ok(true);
    };
    let Some(path) = ggml.linked_sycl else { return Ok(true) };
    if (Library { path }).report(ReportOptions::default()).is_err() {
        bail!("{name} is linked against upstream's SYCL library; replace that with `ggml-sycl install {name}`");
    }
    Ok(false)
}

fn preload(command: &mut Command, library: &Library) -> Result<()> {
    let ours = preloadable(&library.path)?;
    let mut preloads = env::var_os("LD_PRELOAD").unwrap_or_default();
    if !preloads.is_empty() {
        preloads.push(":");
    }
    preloads.push(&ours);
    command.env("LD_PRELOAD", preloads);
    // For a ggml that is loaded after the start, which the preloaded library does not see.
    if env::var_os("GGML_BACKEND_PATH").is_none() {
        command.env("GGML_BACKEND_PATH", ours);
    }
    Ok(())
}

/// As a shell finds it.
fn locate(name: &Path) -> Result<PathBuf> {
    if name.as_os_str().as_bytes().contains(&b'/') {
        return Ok(path::absolute(name)?);
    }
    let hint = if name.is_file() { format!("; write ./{} for the one here", name.display()) } else { String::new() };
    which::which(name).ok().with_context(|| format!("{} is not on PATH{hint}", name.display()))
}

fn is_elf(file: &Path) -> bool {
    let mut magic = [0; 4];
    File::open(file).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic == elf::abi::ELFMAGIC
}

/// LD_PRELOAD has no way to quote. So a path with its separators goes by a descriptor that stays open in the program.
fn preloadable(library: &Path) -> Result<PathBuf> {
    if !library.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte)) {
        return Ok(library.to_owned());
    }
    let descriptor = File::open(library)?.into_raw_fd();
    // SAFETY: the descriptor is open, and this only lets it outlast the exec.
    if unsafe { libc::fcntl(descriptor, libc::F_SETFD, 0) } < 0 {
        return Err(io::Error::last_os_error().into());
    }
    // Not /proc/self, since the program's children may close what they inherit.
    Ok(format!("/proc/{}/fd/{descriptor}", process::id()).into())
}
