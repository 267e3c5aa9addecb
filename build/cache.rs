//! Keeps what the build has made under a hash of what it was made from.

use crate::Result;
use std::path::{Path, PathBuf};
use std::{fs, io::Write};
use tempfile::NamedTempFile;

pub struct Cache {
    folder: PathBuf,
}

impl Cache {
    /// Each profile, and clippy, has an `OUT_DIR` of its own: TARGET/PROFILE/build/PACKAGE/out. The kernels are the
    /// same for all and take a minute to compile, so they are kept in TARGET.
    pub fn beside(out: &Path) -> Result<Self> {
        let folder = out.ancestors().nth(4).unwrap_or(out).join("kernels");
        fs::create_dir_all(&folder)?;
        Ok(Self { folder })
    }

    fn path(&self, key: u128) -> PathBuf {
        self.folder.join(format!("{key:032x}"))
    }

    pub fn load(&self, key: u128) -> Option<Vec<u8>> {
        fs::read(self.path(key)).ok()
    }

    /// Another build may be reading the same key, so the file appears whole or not at all.
    pub fn store(&self, key: u128, bytes: &[u8]) -> Result<()> {
        let mut draft = NamedTempFile::new_in(&self.folder)?;
        draft.write_all(bytes)?;
        draft.persist(self.path(key))?;
        Ok(())
    }
}
