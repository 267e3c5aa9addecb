//! Files in the cache folder. Other processes, users and versions share it, and its disk may be full or read-only.

use rustix::fs::{FlockOperation, OFlags, flock};
use rustix::process::{Resource, getrlimit};
use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::time::{Duration, Instant};
use std::{path::Path, thread};
use tempfile::NamedTempFile;

/// How the name of a file starts until it is whole.
pub(super) const DRAFT_PREFIX: &str = ".tmp";
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

/// The open file and its contents, or nothing if it does not exist. One of more than `limit` bytes is refused unread.
pub fn read(path: &Path, limit: u64) -> io::Result<Option<(File, Vec<u8>)>> {
    // Opening a pipe would otherwise wait for a writer.
    let file = match File::options().read(true).custom_flags(OFlags::NONBLOCK.bits().cast_signed()).open(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(None),
        opened => opened?,
    };
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is no regular file"));
    }
    if metadata.len() > limit {
        return Err(io::Error::other(format!("it is larger than {} MiB", limit >> 20)));
    }
    let mut contents = Vec::new();
    (&file).take(limit).read_to_end(&mut contents)?;
    Ok(Some((file, contents)))
}

fn create_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// The file appears whole or not at all, and only its owner can change it, since it decides what code runs.
pub fn write_atomically(path: &Path, contents: &[u8]) -> io::Result<()> {
    // Passing `ulimit -f` would end the application with SIGXFSZ.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| contents.len() as u64 > limit) {
        return Err(ErrorKind::FileTooLarge.into());
    }
    replace(path, |draft| draft.write_all(contents))
}

fn replace(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    create_folder(folder)?;
    let mut draft = NamedTempFile::with_prefix_in(DRAFT_PREFIX, folder)?;
    write(draft.as_file_mut())?;
    draft.persist(path)?;
    Ok(())
}

/// Keeps other callers waiting until the result is dropped. Nothing if the folder cannot be locked, or stays locked:
/// a stopped process must not stop this one.
pub fn lock(folder: &Path) -> Option<File> {
    let (folder, start) = (create_folder(folder).and_then(|()| File::open(folder)).ok()?, Instant::now());
    while let Err(error) = flock(&folder, FlockOperation::NonBlockingLockExclusive) {
        if error.kind() != ErrorKind::WouldBlock || start.elapsed() > LOCK_PATIENCE {
            return None;
        }
        thread::sleep(Duration::from_millis(1));
    }
    Some(folder)
}

/// What crashes, disks and editors do to a file.
#[cfg(test)]
pub fn damaged(whole: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let (mut bytes, start) = (whole.to_vec(), random.usize(..whole.len()));
    let span = start..whole.len().min(start + random.usize(1..40));
    match random.u8(..6) {
        0 => bytes.truncate(start),
        1 => bytes[start] ^= 1 << random.u8(..8),
        2 => bytes[start..].fill(0),
        3 => drop(bytes.drain(span)),
        4 => bytes.extend_from_within(span),
        _ => random.fill(&mut bytes[span]),
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;
    use rustix::fs::{CWD, Mode, mkfifoat};
    use std::fs;

    #[test]
    fn a_disk_that_fills_up_leaves_the_old_file_and_no_draft() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        write_atomically(&path, b"old").unwrap();
        let outcome = replace(&path, |draft| draft.write_all(b"ne").and_then(|()| fs::write("/dev/full", b"w")));
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::StorageFull);
        assert_eq!(fs::read(path).unwrap(), b"old");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }

    #[test]
    fn pipes_devices_and_huge_files_are_refused_unread() {
        let folder = tempfile::tempdir().unwrap();
        let [pipe, huge] = ["pipe", "huge"].map(|name| folder.path().join(name));
        mkfifoat(CWD, &pipe, Mode::RUSR).unwrap();
        File::create(&huge).unwrap().set_len(1 << 36).unwrap();
        for (path, reason) in [
            (&*pipe, "it is no regular file"),
            (Path::new("/dev/zero"), "it is no regular file"),
            (&*huge, "it is larger than 4 MiB"),
        ] {
            assert_eq!(read(path, 4 << 20).unwrap_err().to_string(), reason);
        }
    }

    #[test]
    fn a_lock_that_is_never_released_is_given_up_on() {
        let folder = tempfile::tempdir().unwrap();
        let held = lock(folder.path()).unwrap();
        assert!(lock(folder.path()).is_none());
        drop(held);
        assert!(lock(folder.path()).is_some());
    }
}
