//! Reads the entries of a tuning file of version 1, whose kernels and constants had other names, and whose types were
//! numbers. `tests/stored/` has files that the release which wrote that version made.

use crate::ggml::Type;
use std::collections::HashMap;

/// A line such as `mat_vec q4_k INTERLEAVED=1 4096x4096x1x1: items=512 rows=16 columns=1 depth=8`.
struct OldEntry<'a> {
    kernel: &'a str,
    format: Option<&'a str>,
    shape: &'a str,
    /// Those of the key and those of the tile.
    values: HashMap<&'a str, &'a str>,
}

type Setting = (&'static str, String);

impl<'a> OldEntry<'a> {
    fn parse(key: &'a str, tile: &'a str) -> Option<Self> {
        let [kernel, middle @ .., shape] = &key.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        let format = middle.first().copied().filter(|word| !word.contains('='));
        let words = middle.iter().copied().chain(tile.split_whitespace());
        Some(Self { kernel, format, shape, values: words.filter_map(|word| word.split_once('=')).collect() })
    }

    /// Version 1 left out the constants that were zero.
    fn number(&self, name: &str) -> u32 {
        self.values.get(name).and_then(|value| value.parse().ok()).unwrap_or(0)
    }

    fn renamed(&self, old: &str, new: &'static str) -> Setting {
        (new, self.number(old).to_string())
    }

    fn renamed_type(&self, old: &str, new: &'static str) -> Setting {
        (new, Type(self.number(old)).name().into())
    }

    /// The key and the tile in today's form.
    fn entry(&self, kernel: &str, constants: Vec<Setting>, mut tile: Vec<Setting>) -> (String, String) {
        tile.push(self.renamed("items", "GROUP_SIZE"));
        // These have one module for all formats.
        let format = self.format.filter(|_| !["mul_mat_vec_q_glu", "mul_mat_vec_q_merged"].contains(&kernel));
        let mut key: Vec<String> = [kernel].into_iter().chain(format).map(str::to_owned).collect();
        key.extend(words(constants));
        key.push(self.shape.into());
        (key.join(" "), words(tile).join(" "))
    }

    /// That one kernel has become four.
    fn mat_vec(&self) -> Option<Vec<(String, String)>> {
        let entry = |kernel, own: Vec<Setting>| {
            let mut constants = vec![self.renamed("INTERLEAVED", "REORDERED"), self.renamed("columns", "COLUMNS")];
            constants.extend(own);
            let tile = vec![
                self.renamed("rows", "ROWS"),
                self.renamed("depth", "LOADS"),
                self.renamed("lanes", "SUB_GROUP_OVERRIDE"),
                ("FLOAT_DOT", u32::from(self.values.get("dot") == Some(&"float")).to_string()),
            ];
            self.entry(kernel, constants, tile)
        };
        let format = self.format?;
        let merged = |last: &str| {
            let types = [("TYPE_0", format), ("TYPE_1", last), ("TYPE_2", last), ("TYPE_3", last)];
            entry("mul_mat_vec_q_merged", types.map(|(name, kind)| (name, kind.into())).into())
        };
        Some(if self.number("HAS_SECOND") != 0 {
            vec![entry("mul_mat_vec_q_glu", vec![("GATE_TYPE", format.into()), ("UP_TYPE", format.into())])]
        } else if self.number("INDEXED") != 0 {
            vec![entry("mul_mat_vec_q_moe_down", vec![self.renamed("INDEXED", "USED_EXPERTS")])]
        } else if self.number("SECOND_TYPE") != 0 {
            vec![merged("q6_k")]
        } else {
            // Q, K and V together had the key of one matmul with all their rows.
            vec![entry("mul_mat_vec_q", vec![]), merged(format)]
        })
    }

    fn mat_mat(&self) -> (String, String) {
        let constants = vec![self.renamed("INTERLEAVED", "REORDERED"), self.renamed("INDEXED", "SORTED_BY_EXPERT")];
        self.entry("mul_mat_q", constants, vec![self.renamed("rows", "ITEM_ROWS"), self.renamed("columns", "COLUMNS")])
    }

    fn matrix_product(&self) -> (String, String) {
        let constants = vec![
            self.renamed("INTERLEAVED", "REORDERED"),
            self.renamed("INDEXED", "SORTED_BY_EXPERT"),
            self.renamed("SOURCE_WIDE", "SRC0_VECTORIZED"),
            match self.format {
                Some(format) => ("SRC0_TYPE", format.into()),
                None => self.renamed_type("SOURCE_TYPE", "SRC0_TYPE"),
            },
        ];
        let tile = vec![
            self.renamed("rows", "SUB_GROUP_ROWS"),
            self.renamed("columns", "COLUMNS"),
            self.renamed("depth", "READ_AHEAD"),
        ];
        self.entry("mul_mat_xmx", constants, tile)
    }

    fn matrix_attention(&self) -> Option<(String, String)> {
        let mask_loads = ["0", "VECTORIZED", "SCALAR"].get(self.number("MODE") as usize)?;
        let constants = vec![
            self.renamed_type("SOURCE_TYPE", "K_TYPE"),
            self.renamed_type("SECOND_TYPE", "V_TYPE"),
            self.renamed("INDEXED", "HAS_KV_IDS"),
            self.renamed("HAS_SECOND", "HAS_SOFTCAP"),
            self.renamed("KEY_SIZE", "K_HEAD_SIZE"),
            self.renamed("VALUE_SIZE", "V_HEAD_SIZE"),
            ("MASK_LOADS", mask_loads.to_string()),
        ];
        let tile = vec![self.renamed("rows", "SLICE_VALUES"), self.renamed("columns", "STAGE_KEYS")];
        Some(self.entry("flash_attn_xmx", constants, tile))
    }
}

/// As `Variant::settings` writes them.
fn words(settings: Vec<Setting>) -> Vec<String> {
    let set = settings.into_iter().filter(|(_, value)| value != "0");
    let mut words: Vec<_> = set.map(|(name, value)| format!("{name}={value}")).collect();
    words.sort();
    words
}

/// Today's keys and tiles for one line. Nothing for a line that is not understood.
pub fn migrate(key: &str, tile: &str) -> Option<Vec<(String, String)>> {
    let old = OldEntry::parse(key, tile)?;
    match old.kernel {
        "mat_vec" => old.mat_vec(),
        "mat_mat" => Some(vec![old.mat_mat()]),
        "matrix_product" => Some(vec![old.matrix_product()]),
        "matrix_attention" => Some(vec![old.matrix_attention()?]),
        _ => None,
    }
}
