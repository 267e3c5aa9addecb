//! Compiled programs on disk, shared between processes.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use tempfile::NamedTempFile;
use xxhash_rust::xxh3::xxh3_64;

/// The stored program, unless it is missing or damaged.
pub fn load(folder: &Path, key: u128) -> Option<Vec<u8>> {
    let file = fs::read(folder.join(file_name(key))).ok()?;
    let (binary, found) = file.split_last_chunk()?;
    (*found == checksum(binary)).then(|| binary.to_vec())
}

pub fn store(folder: &Path, key: u128, binary: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(binary)?;
    file.write_all(&checksum(binary))?;
    file.persist(folder.join(file_name(key)))?;
    Ok(())
}

fn file_name(key: u128) -> String {
    format!("{key:032x}.bin")
}

fn checksum(binary: &[u8]) -> [u8; 8] {
    xxh3_64(binary).to_le_bytes()
}
