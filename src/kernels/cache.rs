//! Compiled kernels on disk. A file is a checksum and then the driver's bytes; any other content counts as absent.
//! The checksum also tells the verdict of the kernel's proof, which therefore lasts exactly as long as those bytes.

use super::stored::{self, DRAFT_PREFIX};
use crate::driver::toolchain;
use rustix::process::geteuid;
use std::fs::{self, DirEntry, Metadata};
use std::os::unix::fs::MetadataExt;
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};
use std::{cmp::Reverse, fmt, io, path::PathBuf};
use tracing::warn;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128, xxh3_128_with_seed};

const MAX_BYTES: u64 = 512 << 20;
const LARGEST_FILE: u64 = 64 << 20;
/// A file's time says when it was last used, to within this. A draft of this age has no writer any more.
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

pub struct DiskCache {
    pub folder: PathBuf,
    max_bytes: u64,
    written: AtomicU64,
}

/// What is known of whether a compiled kernel computes rightly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Unproven,
    Passed,
    Failed,
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Unproven => "inconclusive",
            Self::Passed => "passed",
            Self::Failed => "failed",
        })
    }
}

#[derive(Debug, PartialEq)]
pub struct Binary {
    pub code: Vec<u8>,
    pub verdict: Verdict,
}

/// It covers the key, so that one kernel's file cannot pass for another's.
fn checksum(key: u128, code: &[u8], verdict: Verdict) -> [u8; 16] {
    let seed = match verdict {
        Verdict::Unproven => 0,
        Verdict::Passed => 1,
        // The fault may lie in how this library launches the kernel, so another build of it tries again.
        Verdict::Failed => xxh3_64(toolchain::own_identity().as_bytes()),
    };
    (xxh3_128_with_seed(code, seed) ^ key).to_le_bytes()
}

/// Anyone can compute a checksum, so code that another user could have written never runs.
fn is_trusted(metadata: &Metadata) -> bool {
    [0, geteuid().as_raw()].contains(&metadata.uid()) && metadata.mode() & 0o022 == 0
}

fn is_old(metadata: &Metadata) -> bool {
    metadata.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age > DAY))
}

fn is_kernel(name: &str) -> bool {
    name.strip_suffix(".bin").is_some_and(|key| key.len() == 32 && u128::from_str_radix(key, 16).is_ok())
}

impl DiskCache {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, max_bytes: MAX_BYTES, written: AtomicU64::new(0) }
    }

    fn path(&self, key: u128) -> PathBuf {
        self.folder.join(format!("{key:032x}.bin"))
    }

    pub fn load(&self, key: u128) -> Option<Binary> {
        let (file, contents) = stored::read(&self.path(key), LARGEST_FILE).ok()??;
        let metadata = file.metadata().ok()?;
        if !is_trusted(&metadata) {
            static WARNED: Once = Once::new();
            let folder = self.folder.display();
            WARNED.call_once(|| warn!("kernels in {folder} that other users can change are compiled again"));
            return None;
        }
        if is_old(&metadata) {
            // In a read-only folder nothing is evicted either.
            file.set_modified(SystemTime::now()).ok();
        }
        let (stored, code) = contents.split_first_chunk()?;
        let verdicts = [Verdict::Unproven, Verdict::Passed, Verdict::Failed];
        let verdict = verdicts.into_iter().find(|verdict| *stored == checksum(key, code, *verdict))?;
        Some(Binary { code: code.to_vec(), verdict })
    }

    /// Does nothing if the file no longer has the code with this hash.
    pub fn set_verdict(&self, key: u128, code_hash: u128, verdict: Verdict) -> io::Result<()> {
        match self.load(key) {
            Some(Binary { code, .. }) if xxh3_128(&code) == code_hash => {
                stored::write_atomically(&self.path(key), &[&checksum(key, &code, verdict), &code[..]].concat())
            }
            _ => Ok(()),
        }
    }

    pub fn store(&self, key: u128, code: &[u8]) -> io::Result<()> {
        let contents = [&checksum(key, code, Verdict::Unproven), code].concat();
        // Listing the folder is slow, so each time makes room for many files.
        let (size, room) = (contents.len() as u64, self.max_bytes / 8);
        let before = self.written.fetch_add(size, Ordering::Relaxed);
        if before.div_ceil(room) != (before + size).div_ceil(room) {
            self.trim_to(self.max_bytes.saturating_sub(room + size));
        }
        stored::write_atomically(&self.path(key), &contents)
    }

    /// Removes the kernels that were used longest ago, and the drafts of processes that were killed. Failures do not
    /// matter: another process may be doing the same, and the write that follows reports a folder that cannot change.
    fn trim_to(&self, mut bytes: u64) {
        let described = |entry: DirEntry| Some((entry.file_name().into_string().ok()?, entry.metadata().ok()?));
        let mut files: Vec<_> =
            fs::read_dir(&self.folder).into_iter().flatten().flatten().filter_map(described).collect();
        files.sort_by_key(|(_, metadata)| Reverse(metadata.modified().ok()));
        for (name, metadata) in files {
            let is_kept = if is_kernel(&name) {
                bytes.checked_sub(metadata.len()).inspect(|left| bytes = *left).is_some()
            } else {
                !(name.starts_with(DRAFT_PREFIX) && is_old(&metadata))
            };
            if !is_kept {
                fs::remove_file(self.folder.join(name)).ok();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::stored::damaged;
    use std::fs::{File, Permissions};
    use std::os::unix::fs::{PermissionsExt, chown};
    use std::{path::Path, thread};
    use tempfile::TempDir;

    fn new_cache() -> (TempDir, DiskCache) {
        let home = tempfile::tempdir().unwrap();
        let cache = DiskCache::new(home.path().join("new/folder"));
        (home, cache)
    }

    fn age(path: &Path, days: u32) {
        File::open(path).unwrap().set_modified(SystemTime::now() - days * DAY).unwrap();
    }

    #[test]
    fn a_file_gives_its_own_code_or_none_however_it_is_damaged() {
        let ((_home, cache), mut random) = (new_cache(), fastrand::Rng::with_seed(1));
        for key in 0..1000 {
            let code: Vec<_> = (0..random.usize(..300)).map(|_| random.u8(..)).collect();
            cache.store(key, &code).unwrap();
            assert_eq!(cache.load(key), Some(Binary { code, verdict: Verdict::Unproven }));

            fs::copy(cache.path(key), cache.path(key + 1)).unwrap();
            assert_eq!(cache.load(key + 1), None, "another kernel's file was taken");
            let whole = fs::read(cache.path(key)).unwrap();
            let changed = damaged(&whole, &mut random);
            fs::write(cache.path(key), &changed).unwrap();
            assert_eq!(cache.load(key).is_some(), changed == whole, "{changed:?}");
        }
    }

    #[test]
    fn a_verdict_holds_only_for_the_code_that_earned_it() {
        let (_home, cache) = new_cache();
        let verdict = || cache.load(7).unwrap().verdict;
        cache.store(7, b"code").unwrap();
        for given in [Verdict::Failed, Verdict::Passed] {
            cache.set_verdict(7, xxh3_128(b"code"), given).unwrap();
            assert_eq!(verdict(), given);
        }
        cache.store(7, b"rebuilt").unwrap();
        cache.set_verdict(7, xxh3_128(b"code"), Verdict::Passed).unwrap();
        assert_eq!(verdict(), Verdict::Unproven);
    }

    #[test]
    fn files_are_private_and_those_that_others_can_change_are_not_used() {
        let (_home, cache) = new_cache();
        cache.store(7, b"code").unwrap();
        let mode = |path: &Path| fs::metadata(path).unwrap().mode() & 0o777;
        assert_eq!([mode(&cache.folder), mode(&cache.path(7))], [0o700, 0o600]);
        for (mode, is_used) in [(0o620, false), (0o602, false), (0o644, true)] {
            fs::set_permissions(cache.path(7), Permissions::from_mode(mode)).unwrap();
            assert_eq!(cache.load(7).is_some(), is_used, "{mode:o}");
        }
        // Only root can give a file away.
        let is_given_away = chown(cache.path(7), Some(geteuid().as_raw() + 1), None).is_ok();
        assert_eq!(cache.load(7).is_none(), is_given_away);
    }

    #[test]
    fn the_folder_keeps_to_its_limit_by_dropping_what_was_used_longest_ago() {
        let (_home, mut cache) = new_cache();
        cache.max_bytes = 8000;
        let others = ["tuning-0.txt", "model.bin", ".tmpWRITING", ".tmpKILLED"].map(|name| cache.folder.join(name));
        for (path, days) in others.iter().zip([500, 500, 0, 2]) {
            stored::write_atomically(path, b"").unwrap();
            age(path, days);
        }
        for key in 0..100 {
            cache.store(key, &[0; 284]).unwrap();
            age(&cache.path(key), 200 - key as u32);
            assert!(cache.load(0).is_some(), "a kernel in use was dropped");
            let files = fs::read_dir(&cache.folder).unwrap();
            assert!(files.map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>() <= cache.max_bytes);
        }
        assert!((80..100).all(|key| cache.path(key).exists()) && !cache.path(1).exists());
        assert_eq!(others.map(|path| path.exists()), [true, true, true, false]);
    }

    #[test]
    fn a_reader_always_finds_one_whole_file_among_several_writers() {
        let (_home, cache) = new_cache();
        thread::scope(|scope| {
            for writer in 1..=4 {
                let cache = DiskCache::new(cache.folder.clone());
                scope.spawn(move || {
                    for _ in 0..50 {
                        cache.store(7, &vec![writer; 10_000 * usize::from(writer)]).unwrap();
                        let code = cache.load(7).unwrap().code;
                        assert_eq!(code.len(), 10_000 * usize::from(code[0]));
                    }
                });
            }
        });
    }
}
