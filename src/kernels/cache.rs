//! Compiled kernels on disk. A file is a checksum and then the driver's bytes; any other content counts as absent.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::xxh3_128;

pub struct DiskCache {
    pub folder: PathBuf,
}

impl DiskCache {
    fn path(&self, key: u128) -> PathBuf {
        self.folder.join(format!("{key:032x}.bin"))
    }

    pub fn load(&self, key: u128) -> Option<Vec<u8>> {
        let file = fs::read(self.path(key)).ok()?;
        let (checksum, code) = file.split_first_chunk()?;
        (u128::from_le_bytes(*checksum) == xxh3_128(code)).then(|| code.to_vec())
    }

    pub fn store(&self, key: u128, code: &[u8]) -> io::Result<()> {
        write_atomically(&self.path(key), &[&xxh3_128(code).to_le_bytes(), code].concat())
    }
}

/// The file appears whole or not at all, and only its owner can change it, since it decides what code runs.
pub fn write_atomically(path: &Path, contents: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(contents)?;
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_files_count_as_absent() {
        let home = tempfile::tempdir().unwrap();
        let cache = DiskCache { folder: home.path().join("new/folder") };
        cache.store(7, b"machine code").unwrap();
        assert_eq!(cache.load(7).unwrap(), b"machine code");
        assert_eq!(cache.load(8), None);

        let whole = fs::read(cache.path(7)).unwrap();
        for length in [0, 5, whole.len() - 1] {
            fs::write(cache.path(7), &whole[..length]).unwrap();
            assert_eq!(cache.load(7), None);
        }
    }
}
