//! The sizes of a batch, which all the shapes in a language model's graph follow.

use crate::ggml::Node;
use std::iter;

/// llama.cpp pads the keys that attention reads to a multiple of this.
const KEY_STEP: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    /// In each sequence.
    pub tokens: u64,
    /// Those that the graph keeps apart, for a recurrent state or a KV cache of their own. Otherwise it is 1.
    pub sequences: u64,
    /// The tokens whose logits are wanted.
    pub outputs: u64,
    pub keys: u64,
    /// The keys of the layers with a sliding window.
    pub window_keys: u64,
}

pub fn multiplies_weights(node: &Node) -> bool {
    matches!(node.op, "MUL_MAT" | "MUL_MAT_ID") && node.source(0).is_some_and(|weights| weights.is_persistent_leaf)
}

/// From 1 to `last`, in steps that grow with the number: `1 / fineness` of it, or 1.
fn ladder(last: u64, fineness: u64) -> impl Iterator<Item = u64> {
    iter::successors(Some(1), move |&number| (number < last).then(|| last.min(number + (number / fineness).max(1))))
}

impl Sizes {
    /// Nothing for a graph that has no weights or no tokens.
    pub fn of(graph: &[Node]) -> Option<Self> {
        let matmuls = || graph.iter().filter(|node| node.op == "MUL_MAT" && multiplies_weights(node));
        let (batch, outputs) = (matmuls().next()?.result.rows(), matmuls().next_back()?.result.rows());
        let masks = graph.iter().filter_map(|node| match node.op {
            "FLASH_ATTN_EXT" => node.source(3),
            "SOFT_MAX" => node.source(1),
            _ => None,
        });
        let states = graph.iter().filter(|node| node.op == "SSM_CONV").map(|node| node.result.shape[2]);
        let sequences = masks.clone().map(|mask| mask.shape[3]).chain(states).max().unwrap_or(1);
        let keys = masks.map(|mask| mask.shape[0]);
        let (window_keys, keys) = (keys.clone().min().unwrap_or(0), keys.max().unwrap_or(0));
        let tokens = batch.checked_div(sequences).filter(|tokens| *tokens > 0 && tokens * sequences == batch)?;
        Some(Self { tokens, sequences, outputs, keys, window_keys })
    }

    pub fn batch(self) -> u64 {
        self.tokens * self.sequences
    }

    /// The products of sizes that a shape, stride or offset may be a multiple of. The likeliest come first.
    pub fn products(self) -> [u64; 14] {
        let Self { tokens, sequences, outputs, keys, window_keys } = self;
        let batch = self.batch();
        let [a, b, c, d] = [1, tokens, batch, sequences].map(|factor| factor * keys);
        let [e, f, g, h] = [1, tokens, batch, sequences].map(|factor| factor * window_keys);
        [1, batch, tokens, sequences, outputs, a, e, b, f, c, g, d, h, tokens * tokens]
    }

    /// The sizes to prepare for, within those that memory was reserved for. The likeliest come first.
    pub fn sweep(examples: &[Self]) -> Vec<Self> {
        let most = |size: fn(&Self) -> u64| examples.iter().map(size).max().unwrap_or(0);
        let (max_batch, max_sequences) = (most(|sizes| sizes.batch()), most(|sizes| sizes.sequences));
        let (max_outputs, max_keys, max_window) = (most(|s| s.outputs), most(|s| s.keys), most(|s| s.window_keys));
        let mut sweep = Vec::new();
        let mut add = |tokens: u64, sequences: u64, outputs: u64, keys: u64| {
            let (outputs, keys) = (outputs.min(max_outputs).min(tokens * sequences), keys.min(max_keys));
            let sizes = Self { tokens, sequences, outputs, keys, window_keys: keys.min(max_window) };
            if sizes.batch() <= max_batch && !sweep.contains(&sizes) {
                sweep.push(sizes);
            }
        };
        let (shallow, deep) = (KEY_STEP, 8 * KEY_STEP);
        let batches = |sequences: u64, fineness| ladder(max_batch / sequences, fineness);
        // One chat: decode, and then prompts.
        for keys in [shallow, deep] {
            batches(1, 2).for_each(|tokens| add(tokens, 1, 1, keys));
        }
        // Only the last part of a prompt wants logits. Drafts and parallel chats want several.
        batches(1, 3).for_each(|tokens| add(tokens, 1, 0, deep));
        for outputs in ladder(max_outputs, 8) {
            [outputs, max_batch].into_iter().for_each(|tokens| add(tokens, 1, outputs, deep));
        }
        for sequences in ladder(max_sequences, 4) {
            batches(sequences, 4).for_each(|tokens| add(tokens, sequences, sequences, shallow));
        }
        // Attention splits its keys by how many there are, and by how much of the device the tokens fill.
        for keys in ladder(max_keys.div_ceil(KEY_STEP), 1).map(|steps| steps * KEY_STEP) {
            for sequences in ladder(max_sequences, 1) {
                let fineness = if sequences == 1 { 3 } else { 1 };
                batches(sequences, fineness).for_each(|tokens| add(tokens, sequences, sequences, keys));
            }
        }
        // Some fusions suit only a few sizes.
        batches(1, 32).for_each(|tokens| add(tokens, 1, 1, deep));
        sweep
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sweep_starts_with_decode_and_stays_within_what_was_reserved() {
        let warm_up = Sizes { tokens: 2, sequences: 1, outputs: 1, keys: 256, window_keys: 256 };
        let reserved = Sizes { tokens: 128, sequences: 4, outputs: 16, keys: 131_072, window_keys: 1536 };
        let sweep = Sizes::sweep(&[warm_up, reserved]);
        assert_eq!(sweep[0], Sizes { tokens: 1, ..warm_up });
        assert!(sweep.len() < 700 && sweep.contains(&Sizes { outputs: 4, ..reserved }));
        assert!((1..=64).all(|tokens| sweep.iter().any(|sizes| sizes.batch() == tokens)));
        for sizes in sweep {
            assert!(sizes.batch() <= 512 && sizes.outputs <= sizes.batch().min(16), "{sizes:?}");
            assert!(sizes.keys % KEY_STEP == 0 && sizes.window_keys == sizes.keys.min(1536), "{sizes:?}");
        }
    }
}
