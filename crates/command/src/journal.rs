//! Changes to an application's files that can be undone, wherever they or their undoing were cut short.
//!
//! The journal is written first and removed last. Files are only ever renamed into place, so running programs and
//! hard links, which conda uses, keep the old bytes. What a file displaces keeps its inode under a hidden name.

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use xxhash_rust::xxh3::xxh3_64;

pub const JOURNAL: &str = ".ggml-sycl-installed.json";

pub struct Change {
    pub path: PathBuf,
    /// `None` only sets the file aside.
    pub contents: Option<Vec<u8>>,
}

/// Paths inside the journal's folder are relative, so that the folder can be moved.
#[derive(Default, Serialize, Deserialize)]
struct Journal {
    new_folders: Vec<PathBuf>,
    files: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    path: PathBuf,
    existed: bool,
    /// Of the file that `install` wrote.
    checksum: Option<u64>,
}

/// A folder with a journal, or about to get one. Only one process holds it at a time.
pub struct InstallFolder {
    folder: PathBuf,
    lock: File,
}

/// Starts with a dot, so that neither ggml nor ldconfig takes it for a library.
fn hidden(path: &Path, ending: &str) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    path.with_file_name(format!(".{}.{ending}", name.trim_start_matches('.')))
}

fn draft(path: &Path) -> PathBuf {
    hidden(path, "draft")
}

pub fn backup(path: &Path) -> PathBuf {
    hidden(path, "before-ggml-sycl")
}

/// True of a dangling link too.
pub fn is_present(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

fn checksum(path: &Path) -> Option<u64> {
    fs::read(path).ok().map(|bytes| xxh3_64(&bytes))
}

fn changing(path: &Path, work: impl FnOnce() -> io::Result<()>) -> Result<()> {
    work().map_err(|error| {
        let hint = if error.kind() == ErrorKind::PermissionDenied { "; run this with sudo" } else { "" };
        anyhow!("cannot change {}: {error}{hint}", path.display())
    })
}

fn write_draft(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut file = File::create(draft(path))?;
    file.write_all(contents)?;
    // Readable by all whatever the umask, since servers run as other users.
    file.set_permissions(Permissions::from_mode(0o644))?;
    file.sync_all()
}

fn remove_if_there(path: &Path) -> io::Result<()> {
    if is_present(path) { fs::remove_file(path) } else { Ok(()) }
}

impl InstallFolder {
    pub fn exists(folder: &Path) -> bool {
        let journal = folder.join(JOURNAL);
        is_present(&journal) || is_present(&draft(&journal))
    }

    pub fn open(folder: &Path) -> Result<Self> {
        let lock = File::open(folder).with_context(|| folder.display().to_string())?;
        // SAFETY: the descriptor is open. Some network file systems have no locks, and must do without.
        unsafe { libc::flock(lock.as_raw_fd(), libc::LOCK_EX) };
        Ok(Self { folder: folder.to_owned(), lock })
    }

    /// On failure, `undo` takes back what was done.
    pub fn apply(&self, changes: &[Change]) -> Result<()> {
        let relative = |path: &Path| path.strip_prefix(&self.folder).unwrap_or(path).to_owned();
        let mut journal = Journal::default();
        for Change { path, contents } in changes {
            journal.new_folders.extend(path.parent().filter(|folder| !is_present(folder)).map(relative));
            let checksum = contents.as_deref().map(xxh3_64);
            journal.files.push(Entry { path: relative(path), existed: is_present(path), checksum });
        }
        journal.new_folders.dedup();

        let (path, text) = (self.folder.join(JOURNAL), serde_json::to_vec_pretty(&journal)?);
        changing(&self.folder, || {
            write_draft(&path, &text)?;
            fs::rename(draft(&path), &path)?;
            self.lock.sync_all()
        })?;

        for folder in journal.new_folders.iter().map(|folder| self.folder.join(folder)) {
            changing(&folder, || {
                fs::create_dir(&folder)?;
                fs::set_permissions(&folder, Permissions::from_mode(0o755))
            })?;
        }
        for change in changes {
            changing(&change.path, || change.apply())?;
        }
        Ok(())
    }

    pub fn undo(&self) -> Result<()> {
        let path = self.folder.join(JOURNAL);
        let journal: Journal = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Journal::default(),
            text => serde_json::from_slice(&text?).with_context(|| {
                format!("{} is damaged; delete it, and rename each `.NAME.before-ggml-sycl` to NAME", path.display())
            })?,
        };
        for entry in journal.files.iter().rev() {
            let path = self.folder.join(&entry.path);
            changing(&path, || entry.undo(&path))?;
        }
        for folder in journal.new_folders.iter().map(|folder| self.folder.join(folder)) {
            // Python has compiled the hook. Anything else in the folder is somebody's, and keeps it there.
            fs::remove_dir_all(folder.join("__pycache__")).ok();
            fs::remove_dir(folder).ok();
        }
        changing(&self.folder, || remove_if_there(&draft(&path)).and_then(|()| remove_if_there(&path)))
    }
}

impl Change {
    fn apply(&self) -> io::Result<()> {
        let path = &self.path;
        if let Some(contents) = &self.contents {
            write_draft(path, contents)?;
        }
        if is_present(path) {
            fs::rename(path, backup(path))?;
        }
        if self.contents.is_some() {
            fs::rename(draft(path), path)?;
        }
        Ok(())
    }
}

impl Entry {
    fn undo(&self, path: &Path) -> io::Result<()> {
        remove_if_there(&draft(path))?;
        // Either we never got to it, or the application has been upgraded since.
        let is_not_ours = is_present(path) && checksum(path) != self.checksum;
        match (is_present(&backup(path)), is_not_ours) {
            (true, false) => fs::rename(backup(path), path),
            (true, true) => {
                let kept = hidden(path, &format!("{:016x}", checksum(&backup(path)).unwrap_or_default()));
                fs::rename(backup(path), &kept)?;
                println!(
                    "{} has changed since `install`, and stays. The older one is {}.",
                    path.display(),
                    kept.display()
                );
                Ok(())
            }
            (false, false) if !self.existed => remove_if_there(path),
            (false, _) => Ok(()),
        }
    }
}
