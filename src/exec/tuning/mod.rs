//! The tiles that the tuner chose for one device and driver, and their file. `docs/tuning.md` has the format.

mod version_1;

use crate::kernels::{Call, stored};
use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use tracing::{debug, warn};
use xxhash_rust::xxh3::xxh3_64;

const VERSION_LINE: &str = "ggml-sycl tuning, version 2";
const VERSION_1_LINE: &str = "ggml-sycl tuning, version 1";
const LARGEST_FILE: u64 = 4 << 20;

#[derive(Clone)]
pub struct Tuning {
    /// Absent if there is no folder, or if the file there is not ours to replace.
    file: Option<PathBuf>,
    device: String,
    /// A tile as text, by key. Text that names none of a call's tiles is ignored, so damage can only cost speed.
    tiles: BTreeMap<String, String>,
    tried_in_this_process: HashSet<String>,
}

/// Nothing for a file of an unknown version. A crash may have cut ours short anywhere, or left zeros for its end.
fn parse(contents: &[u8]) -> Option<BTreeMap<String, String>> {
    let text = String::from_utf8_lossy(contents);
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\0').trim();
    let mut lines = text.lines().map(str::trim);
    let is_version_1 = match lines.next() {
        Some(VERSION_LINE) => false,
        Some(VERSION_1_LINE) => true,
        _ if VERSION_LINE.starts_with(text) => false,
        _ => return None,
    };

    let mut tiles = BTreeMap::new();
    for (key, tile) in lines.filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(':')) {
        let migrated = if is_version_1 { version_1::migrate(key, tile) } else { None };
        tiles.extend(migrated.unwrap_or_else(|| vec![(key.trim().to_owned(), tile.trim().to_owned())]));
    }
    Some(tiles)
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
        let stored = match stored::read(file, LARGEST_FILE) {
            Ok(None) => return,
            Err(error) => Err(error.to_string()),
            Ok(Some((_, contents))) => {
                parse(&contents).ok_or_else(|| format!("its first line is not `{VERSION_LINE}`"))
            }
        };
        match stored {
            Ok(stored) => {
                self.tiles.extend(stored.into_iter().filter(|(key, _)| !self.tried_in_this_process.contains(key)))
            }
            Err(reason) => {
                warn!("{} is neither used nor replaced: {reason}; delete it to tune again", file.display());
                self.file = None;
            }
        }
    }

    pub fn apply(&self, mut calls: Vec<Call>) -> Vec<Call> {
        for call in &mut calls {
            if let Some((key, tile)) = call.choice.as_ref().and_then(|choice| self.tiles.get_key_value(&choice.key))
                && call.choose_tile(tile)
            {
                debug!("using the tuned tile {key}: {tile}");
            }
        }
        calls
    }

    pub fn tiles(&self) -> &BTreeMap<String, String> {
        &self.tiles
    }

    pub fn lacks_any_of(&self, calls: &[Call]) -> bool {
        calls.iter().filter_map(|call| call.choice.as_ref()).any(|choice| !self.was_tried(&choice.key))
    }

    pub fn was_tried(&self, key: &str) -> bool {
        self.tried_in_this_process.contains(key)
    }

    /// Without a winner, what was stored stays.
    pub fn remember(&mut self, key: &str, winner: Option<String>) {
        self.tried_in_this_process.insert(key.to_owned());
        self.tiles.extend(winner.map(|tile| (key.to_owned(), tile)));
    }

    pub fn save(&mut self) {
        // Another process may have tuned another model meanwhile, or be saving too.
        let _lock = self.file.as_ref().and_then(|file| stored::lock(file.parent()?));
        self.add_stored();
        let Some(file) = &self.file else { return };
        let entries: String = self.tiles.iter().map(|(key, tile)| format!("{key}: {tile}\n")).collect();
        let text = format!("{VERSION_LINE}\n# {}\n{entries}", self.device);
        if let Err(error) = stored::write_atomically(file, text.as_bytes()) {
            warn!("cannot store the tuning results in {}: {error}; set SYCL_CACHE_DIR", file.display());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::DeviceSpan;
    use crate::ggml::{Tensor, Type};
    use crate::kernels::{Grid, Launcher, Weights, kernel};
    use std::{fs, sync::Barrier, thread};

    const KEY: &str = "mul_mat_vec_q q4_k COLUMNS=1 4096x4096x1x1";
    const TILE: &str = "GROUP_SIZE=64 LOADS=4 ROWS=16";

    fn group_size_chosen(tuning: &Tuning) -> u32 {
        let span = DeviceSpan::imagined(0..1);
        let arguments = kernel::MulMatVecQ {
            src0: Weights::new(&Tensor::contiguous(Type::Q4_K, [4096, 4096, 1, 1], 0), span, false),
            src1: kernel::Strided { data: span, strides: [0; 4] },
            dst: span,
            chains: Default::default(),
            shape: kernel::MulMatShape { k: 4096, n_rows: 4096, n_columns: 1, dst_stride: 4096 },
            batch: kernel::MulMatBatch {
                ne2: 1,
                ne12: 1,
                r2: 1,
                r3: 1,
                ids: None,
                ids_slot_stride: 0,
                ids_token_stride: 0,
                n_experts: 1,
            },
        };
        let consts = kernel::MulMatVecQConsts { columns: 1, rows: 16, loads: 4, float_dot: false };
        let tiles = [256, 64].map(|group_size| (consts, Grid::linear(256, group_size)));
        tuning.apply(vec![arguments.launch_tunable("4096x4096x1x1", &tiles)])[0].variant.group_size()
    }

    fn load(folder: &tempfile::TempDir, device: &str) -> Tuning {
        Tuning::load(Some(folder.path().into()), device.into())
    }

    fn with_file(contents: impl AsRef<[u8]>) -> (tempfile::TempDir, PathBuf) {
        let folder = tempfile::tempdir().unwrap();
        let file = load(&folder, "Arc").file.unwrap();
        fs::write(&file, contents).unwrap();
        (folder, file)
    }

    const VERSION_1_FILE: &str =
        "ggml-sycl tuning, version 1\n# Arc\nmat_vec q4_k 4096x4096x1x1: items=64 rows=16 columns=1 depth=4\n";

    #[test]
    fn a_file_of_either_version_opens_however_it_was_saved() {
        for text in [VERSION_1_FILE.to_owned(), format!("{VERSION_LINE}\n# Arc\n{KEY}: {TILE}\n")] {
            for saved in [text.clone(), format!("\u{feff}{}", text.replace('\n', " \r\n"))] {
                let (folder, file) = with_file(saved);
                assert!(file.ends_with("tuning-ef5e0d00c2bfd8bf.txt"), "{file:?}");
                assert_eq!(group_size_chosen(&load(&folder, "Arc")), 64);
                assert_eq!(group_size_chosen(&load(&folder, "another device")), 256);
            }
        }
    }

    #[test]
    fn tuning_again_keeps_all_that_a_file_of_version_1_had() {
        let (folder, file) = with_file(format!("{VERSION_1_FILE}my note: keep this\n"));
        let mut tuning = load(&folder, "Arc");
        tuning.remember("another key", Some(TILE.into()));
        tuning.save();
        let saved = fs::read_to_string(file).unwrap();
        assert!(saved.starts_with(VERSION_LINE) && saved.contains("\nmy note: keep this\n"), "{saved}");
        assert_eq!(group_size_chosen(&load(&folder, "Arc")), 64);
    }

    #[test]
    fn a_tile_that_the_call_does_not_offer_is_ignored() {
        let (folder, _) = with_file(format!("{VERSION_LINE}\n{KEY}: GROUP_SIZE=65 LOADS=4 ROWS=16\nrubbish"));
        assert_eq!(group_size_chosen(&load(&folder, "Arc")), 256);
    }

    #[test]
    fn a_later_versions_file_is_left_alone() {
        let (folder, file) = with_file("ggml-sycl tuning, version 3\n");
        let mut tuning = load(&folder, "Arc");
        tuning.remember(KEY, Some(TILE.into()));
        tuning.save();
        assert_eq!(fs::read_to_string(file).unwrap(), "ggml-sycl tuning, version 3\n");
    }

    #[test]
    fn writers_that_save_at_once_keep_each_others_results() {
        let (folder, together) = (tempfile::tempdir().unwrap(), Barrier::new(4));
        thread::scope(|scope| {
            for writer in 0..4 {
                let (mut tuning, together) = (load(&folder, "Arc"), &together);
                scope.spawn(move || {
                    for round in 0..20 {
                        tuning.remember(&format!("{writer} {round}"), Some(TILE.into()));
                        together.wait();
                        tuning.save();
                    }
                });
            }
        });
        assert_eq!(load(&folder, "Arc").tiles.len(), 4 * 20);
    }

    #[test]
    fn damage_costs_only_the_lines_that_it_touches() {
        let mut random = fastrand::Rng::with_seed(1);
        let lines = ["first", KEY, "last"].map(|key| format!("\n{key}: {TILE}\n"));
        let whole = VERSION_LINE.to_owned() + &lines.concat();
        for _ in 0..1000 {
            let contents = stored::damaged(whole.as_bytes(), &mut random);
            let text = String::from_utf8_lossy(&contents);
            let ((folder, file), is_cut_short) = (with_file(&contents), whole.starts_with(text.trim_end_matches('\0')));
            let is_ours = is_cut_short || text.lines().next().map(str::trim) == Some(VERSION_LINE);

            let mut tuning = load(&folder, "Arc");
            let is_line_intact = is_ours && text.contains(&lines[1]) && text.matches(KEY).count() == 1;
            assert!(
                group_size_chosen(&tuning) == 64 || !is_line_intact && group_size_chosen(&tuning) == 256,
                "{text:?}"
            );

            tuning.remember(KEY, Some(TILE.into()));
            tuning.save();
            assert!(!is_ours || group_size_chosen(&load(&folder, "Arc")) == 64, "{text:?} was not repaired");
            assert!(is_ours || fs::read(file).unwrap() == contents, "{text:?} was replaced");
        }
    }
}
