//! The tiles that the tuner chose for one device and driver, and their file. `docs/tuning.md` has the format.

use crate::kernels::{Call, Tile, write_atomically};
use std::collections::{BTreeMap, HashSet};
use std::{fs, io, path::PathBuf};
use tracing::warn;
use xxhash_rust::xxh3::xxh3_64;

const VERSION_LINE: &str = "ggml-sycl tuning, version 1";

pub struct Tuning {
    /// Absent if there is no folder, or if the file there is not ours to replace.
    file: Option<PathBuf>,
    device: String,
    /// A tile as text, by key. Text that names none of a call's tiles is ignored, so damage can only cost speed.
    tiles: BTreeMap<String, String>,
    tried_in_this_process: HashSet<String>,
}

/// Nothing for a file of another version.
fn parse(text: &str) -> Option<BTreeMap<String, String>> {
    let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.is_empty());
    let entries = lines.next().is_none_or(|first| first == VERSION_LINE).then_some(lines)?;
    let pairs = entries.filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(':'));
    Some(pairs.map(|(key, tile)| (key.trim().to_owned(), tile.trim().to_owned())).collect())
}

impl Tuning {
    pub fn load(folder: Option<PathBuf>, device: String) -> Self {
        let file = folder.map(|folder| folder.join(format!("tuning-{:016x}.txt", xxh3_64(device.as_bytes()))));
        let mut tuning = Self { file, device, tiles: BTreeMap::new(), tried_in_this_process: HashSet::new() };
        tuning.add_stored();
        tuning
    }

    /// Takes from the file what this process has not found out itself.
    fn add_stored(&mut self) {
        let Some(file) = &self.file else { return };
        let stored = match fs::read_to_string(file) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => return,
            Err(error) => Err(error.to_string()),
            Ok(text) => parse(&text).ok_or_else(|| format!("its first line is not `{VERSION_LINE}`")),
        };
        match stored {
            Ok(stored) => {
                self.tiles.extend(stored.into_iter().filter(|(key, _)| !self.tried_in_this_process.contains(key)))
            }
            Err(reason) => {
                warn!("{} is neither used nor replaced: {reason}", file.display());
                self.file = None;
            }
        }
    }

    pub fn apply(&self, calls: Vec<Call>) -> Vec<Call> {
        let stored_tile = |call: &Call| {
            let choice = call.choice.as_ref()?;
            let stored = self.tiles.get(&choice.key)?;
            choice.tiles.iter().copied().find(|tile| tile.to_string() == *stored)
        };
        calls.into_iter().map(|call| stored_tile(&call).into_iter().fold(call, Call::tiled)).collect()
    }

    pub fn lacks_any_of(&self, calls: &[Call]) -> bool {
        calls.iter().filter_map(|call| call.choice.as_ref()).any(|choice| !self.was_tried(&choice.key))
    }

    pub fn was_tried(&self, key: &str) -> bool {
        self.tried_in_this_process.contains(key)
    }

    /// Without a winner, what was stored stays.
    pub fn remember(&mut self, key: &str, winner: Option<Tile>) {
        self.tried_in_this_process.insert(key.to_owned());
        self.tiles.extend(winner.map(|tile| (key.to_owned(), tile.to_string())));
    }

    pub fn save(&mut self) {
        // Another process may have tuned another model meanwhile.
        self.add_stored();
        let Some(file) = &self.file else { return };
        let entries: String = self.tiles.iter().map(|(key, tile)| format!("{key}: {tile}\n")).collect();
        if let Err(error) = write_atomically(file, format!("{VERSION_LINE}\n# {}\n{entries}", self.device).as_bytes()) {
            warn!("cannot store the tuning results in {}: {error}; set SYCL_CACHE_DIR", file.display());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::{Constant, Kernel};

    const KEY: &str = "mat_vec 4096x4096x1x1";

    fn tile(items: u64) -> Tile {
        Tile { groups: [256, 1, 1], items, rows: 16, columns: 1, depth: 4 }
    }

    fn items_chosen(tuning: &Tuning) -> u32 {
        let call = Call::new(Kernel::MatVec).choosing("4096x4096x1x1".into(), vec![tile(256), tile(64)]);
        tuning.apply(vec![call])[0].variant.constant(Constant::GroupSize)
    }

    fn load(folder: &tempfile::TempDir, device: &str) -> Tuning {
        Tuning::load(Some(folder.path().into()), device.into())
    }

    fn with_file(contents: &str) -> (tempfile::TempDir, PathBuf) {
        let folder = tempfile::tempdir().unwrap();
        let file = load(&folder, "Arc").file.unwrap();
        fs::write(&file, contents).unwrap();
        (folder, file)
    }

    #[test]
    fn a_file_of_version_1_opens_however_it_was_saved() {
        let text = "ggml-sycl tuning, version 1\n# Arc\nmat_vec 4096x4096x1x1: items=64 rows=16 columns=1 depth=4\n";
        for text in [text.to_owned(), format!("\u{feff}{}", text.replace('\n', " \r\n"))] {
            let (folder, file) = with_file(&text);
            assert!(file.ends_with("tuning-ef5e0d00c2bfd8bf.txt"), "{file:?}");
            assert_eq!(items_chosen(&load(&folder, "Arc")), 64);
            assert_eq!(items_chosen(&load(&folder, "another device")), 256);
        }
    }

    #[test]
    fn a_tile_that_the_call_does_not_offer_is_ignored() {
        let (folder, _) = with_file(&format!("{VERSION_LINE}\n{KEY}: items=65 rows=16 columns=1 depth=4\nrubbish"));
        assert_eq!(items_chosen(&load(&folder, "Arc")), 256);
    }

    #[test]
    fn a_later_versions_file_is_left_alone() {
        let (folder, file) = with_file("ggml-sycl tuning, version 2\n");
        let mut tuning = load(&folder, "Arc");
        tuning.remember(KEY, Some(tile(64)));
        tuning.save();
        assert_eq!(fs::read_to_string(file).unwrap(), "ggml-sycl tuning, version 2\n");
    }

    #[test]
    fn two_processes_keep_each_others_results() {
        let folder = tempfile::tempdir().unwrap();
        for (mut tuning, key) in [(load(&folder, "Arc"), KEY), (load(&folder, "Arc"), "other")] {
            tuning.remember(key, Some(tile(64)));
            tuning.save();
        }
        assert_eq!(load(&folder, "Arc").tiles.keys().collect::<Vec<_>>(), [KEY, "other"]);
    }
}
