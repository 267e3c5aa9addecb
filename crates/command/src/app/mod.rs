//! The programs that can load the library, and where each must find it.

mod find;
mod ggml;
mod listing;
mod programs;
mod python;

pub use find::find;
pub use ggml::Ggml;
pub use listing::Evidence;

use crate::journal::{Change, is_present};
use crate::library::{FILE_NAME, Library, ReportOptions};
use anyhow::{Result, bail};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

pub struct App {
    /// The program or interpreter, by which the command can be told of this application.
    pub program: PathBuf,
    pub kind: Kind,
    ggml: Ggml,
    /// Where it looks for plug-ins; for Python, its `site-packages`.
    folder: PathBuf,
    /// For Python.
    package: Option<python::Package>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Programs,
    Python,
    Ollama,
}

/// Sorted, and empty if the folder cannot be read.
fn files_in(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut files: Vec<_> =
        entries.filter(|entry| is_wanted(&entry.file_name().to_string_lossy())).map(|entry| entry.path()).collect();
    files.sort();
    files
}

impl App {
    /// Where the library goes.
    pub fn target(&self) -> PathBuf {
        match (&self.ggml.linked_sycl, self.kind) {
            (Some(file), _) => file.clone(),
            (None, Kind::Programs) => self.folder.join(FILE_NAME),
            (None, Kind::Python) => self.wheel().unwrap_or(&self.folder.join("ggml_sycl")).join(FILE_NAME),
            (None, Kind::Ollama) => self.folder.join("sycl").join(FILE_NAME),
        }
    }

    /// The folder of our wheel, if that serves the application. Its files are pip's to change.
    pub fn wheel(&self) -> Option<&Path> {
        self.package.as_ref()?.wheel.as_deref().filter(|_| self.ggml.linked_sycl.is_none())
    }

    /// Where the journal goes. Unlike the target, it stays the same while a linked application's library is missing.
    pub fn install_folder(&self) -> &Path {
        if self.ggml.linked_sycl.is_some() { self.ggml.folder() } else { &self.folder }
    }

    /// Every folder where an earlier `install` may have left a journal: the application may have been rebuilt since.
    pub fn journal_folders(&self) -> [&Path; 2] {
        [&self.folder, self.ggml.folder()]
    }

    /// The version of its ggml, or why the library cannot serve it.
    pub fn check_ggml(&self, library: &Library) -> Result<String> {
        let report = library.report(ReportOptions { ggml: Some(&self.ggml.base), ..ReportOptions::default() })?;
        match report.refusal {
            Some(_) if self.kind == Kind::Ollama => bail!("ollama before 0.30 has a ggml of its own; upgrade ollama"),
            Some(reason) => bail!(reason),
            None => Ok(report.ggml.unwrap_or_default()),
        }
    }

    fn contents(&self, library: &Library) -> Result<Vec<u8>> {
        if self.ggml.linked_sycl.is_some() { library.bytes_without_soname() } else { library.bytes() }
    }

    /// Whether the target exists, and is neither what `install` would put there nor a plain copy of the library.
    pub fn has_another_library(&self, library: &Library) -> Result<bool> {
        let Ok(present) = fs::read(self.target()) else { return Ok(false) };
        Ok(present != library.bytes()? && present != self.contents(library)?)
    }

    pub fn changes(&self, library: &Library) -> Result<Vec<Change>> {
        if self.wheel().is_some() {
            return Ok(Vec::new());
        }
        let target = self.target();
        let put = |path, contents: Vec<u8>| Change { path, contents: Some(contents) };
        let mut changes = vec![put(target.clone(), self.contents(library)?)];
        match self.kind {
            Kind::Python if self.ggml.linked_sycl.is_none() => changes.extend([
                put(target.with_file_name("__init__.py"), include_bytes!("../../python/hook.py").into()),
                // Last, since Python reads it at every start.
                put(self.folder.join("ggml_sycl.pth"), include_bytes!("../../python/hook.pth").into()),
            ]),
            Kind::Programs => {
                // ggml prefers a `libggml-sycl-*.so`, and beside a linked library a plug-in would be a second backend.
                let is_plug_in =
                    |name: &str| name == FILE_NAME || name.starts_with("libggml-sycl-") && name.ends_with(".so");
                let is_rival = |path: &PathBuf| *path != target && path.canonicalize().is_ok_and(|file| file != target);
                let rivals = files_in(&self.folder, is_plug_in).into_iter().filter(is_rival);
                changes.extend(rivals.map(|path| Change { path, contents: None }));
            }
            Kind::Python | Kind::Ollama => {}
        }
        Ok(changes)
    }

    pub fn has_target(&self) -> bool {
        is_present(&self.target())
    }

    pub fn lacks_linked_library(&self) -> bool {
        self.ggml.linked_sycl.is_some() && !self.has_target()
    }
}

impl fmt::Display for App {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if let Some(package) = &self.package {
            write!(out, "{} of ", package.name)?;
        }
        self.program.display().fmt(out)
    }
}
