//! The libraries of ggml that a program gets from the dynamic linker.

use super::files_in;
use crate::isolate::output_of;
use anyhow::{Context, Result};
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Ggml {
    pub base: PathBuf,
    /// All of them, the most basic first.
    pub libraries: Vec<PathBuf>,
    /// For an application that was linked against upstream's library: the file that its SONAME resolves to, or should.
    pub linked_sycl: Option<PathBuf>,
    /// As in `libggml-base.so.0`.
    major_version: String,
    pub links_cpu_backend: bool,
    /// The program does not know where its libraries are, and people start it with LD_LIBRARY_PATH.
    needs_own_folder: bool,
}

/// A command about `file`. It runs in the file's folder, as the projects' images do.
fn command(program: &Path, file: &Path, needs_own_folder: bool) -> Result<Command> {
    let folder = file.parent().unwrap_or(file);
    let mut command = Command::new(program);
    command.current_dir(folder);
    if needs_own_folder {
        let inherited = env::var_os("LD_LIBRARY_PATH").filter(|list| !list.is_empty());
        let folders = inherited.iter().flat_map(env::split_paths).chain([folder.to_owned()]);
        command.env("LD_LIBRARY_PATH", env::join_paths(folders)?);
    }
    Ok(command)
}

impl Ggml {
    /// Nothing if the file uses no shared ggml.
    pub fn of(file: &Path) -> Result<Option<Self>> {
        let ldd =
            |needs_own_folder| output_of(command("ldd".as_ref(), file, needs_own_folder)?.arg(file).env("LC_ALL", "C"));
        let mut listing = match ldd(false) {
            Err(error) if format!("{error:#}").contains("not a dynamic executable") => return Ok(None),
            listing => listing?,
        };
        let is_beside = |name: &str| !name.starts_with("libggml-sycl") && file.with_file_name(name).exists();
        let needs_own_folder =
            listing.lines().filter_map(|line| line.trim().strip_suffix(" => not found")).any(is_beside);
        if needs_own_folder {
            listing = ldd(true)?;
        }
        let needed: Vec<_> = listing.lines().filter_map(|line| parse(line, file)).collect();
        let find = |stem| needed.iter().find(|(name, _)| without_hash(name).starts_with(stem));
        let Some((name, base)) = find("libggml-base.so") else { return Ok(None) };
        let base = base.clone().with_context(|| {
            format!("{} does not find {name}; use the environment in which you run it", file.display())
        })?;
        Ok(Some(Self {
            libraries: needed.iter().rev().filter_map(|(_, file)| file.clone()).collect(),
            linked_sycl: find("libggml-sycl.so")
                .map(|(name, file)| file.clone().unwrap_or_else(|| absent(&base, name))),
            major_version: name.split_once(".so.").map_or("", |(_, version)| version).to_owned(),
            links_cpu_backend: find("libggml-cpu.so").is_some(),
            needs_own_folder,
            base,
        }))
    }

    pub fn command(&self, program: &Path) -> Result<Command> {
        command(program, program, self.needs_own_folder)
    }

    /// For ollama, whose program is not linked against it.
    pub fn in_folder(folder: &Path) -> Option<Self> {
        let find = |stem| files_in(folder, |name| name.starts_with(stem)).pop();
        let base = find("libggml-base.so")?;
        let libraries = [base.clone()].into_iter().chain(find("libggml.so")).collect();
        Some(Self {
            base,
            libraries,
            linked_sycl: None,
            major_version: String::new(),
            links_cpu_backend: false,
            needs_own_folder: false,
        })
    }

    pub fn folder(&self) -> &Path {
        self.base.parent().unwrap_or(&self.base)
    }

    /// Every ggml scans its program's folder. A distribution's also scans the one with its CPU backend.
    pub fn plug_in_folder(&self, programs: &Path) -> PathBuf {
        let has_cpu_backend = |folder: &PathBuf| !files_in(folder, |name| name.starts_with("libggml-cpu")).is_empty();
        let distributions = [&format!("ggml/backends{}", self.major_version), "ggml", "../libexec", "."];
        let folders = [programs.to_owned()].into_iter().chain(distributions.map(|name| self.folder().join(name)));
        let scanned = folders.filter(|_| !self.links_cpu_backend).find(has_cpu_backend);
        scanned.and_then(|folder| folder.canonicalize().ok()).unwrap_or_else(|| programs.to_owned())
    }
}

/// One of ldd's lines about ggml: `NAME => FILE (ADDRESS)`, `NAME => not found`, or `NAME (ADDRESS)` for a library in
/// the working directory.
fn parse<'a>(line: &'a str, program: &Path) -> Option<(&'a str, Option<PathBuf>)> {
    let line = line.strip_prefix('\t').filter(|line| line.starts_with("libggml"))?;
    let line = line.rsplit_once(" (0x").map_or(line, |(line, _)| line);
    let (name, file) = line.split_once(" => ").unwrap_or((line, line));
    Some((name, program.with_file_name(file).canonicalize().ok()))
}

/// In a wheel, auditwheel renames `libggml-base.so.0` to `libggml-base-HASH.so.0`.
fn without_hash(name: &str) -> String {
    let is_hash = |text: &str| text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let (stem, ending) = name.split_at(name.find(".so").unwrap_or(name.len()));
    let stem = stem.rsplit_once('-').filter(|(_, last)| is_hash(last)).map_or(stem, |(stem, _)| stem);
    format!("{stem}{ending}")
}

/// Where a missing library belongs: beside ggml, at the end of whatever links are left.
fn absent(base: &Path, name: &str) -> PathBuf {
    let links = std::iter::successors(Some(base.with_file_name(name)), |path| {
        path.read_link().ok().map(|target| path.with_file_name(target))
    });
    links.take(8).last().unwrap_or_default()
}
