//! The graphs that one backend was shown before they were allocated, sorted into families.

use super::family::{Example, Family};
use super::sizes::{Sizes, multiplies_weights};
use crate::config;
use crate::ggml::{Graph, Node};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::hash::BuildHasher;

/// Some applications build a new graph for each token, so reading ends at either of these limits.
const MAX_COMPUTED: u32 = 1024;
const MAX_NODES: usize = 64 << 10;

#[derive(Default)]
pub struct Previews {
    examples: FxHashMap<u64, Vec<Example>>,
    /// The families that were handed out.
    taken: FxHashSet<u64>,
    nodes_read: usize,
    computed: u32,
}

/// The same for the graphs of one model at all sizes.
fn family_key(graph: &[Node]) -> u64 {
    let first_weights = graph.iter().find(|node| multiplies_weights(node)).map(|node| node.source(0));
    // Older versions of llama.cpp warm up with all experts, and that graph says little of the others.
    let used_experts = graph.iter().find(|node| node.op == "MUL_MAT_ID").map(|node| node.result.shape[1]);
    FxBuildHasher.hash_one((first_weights, used_experts))
}

impl Previews {
    pub fn add(&mut self, read: impl FnOnce() -> Vec<Node>) {
        // The tuner changes tiles as it goes, and its timings need a quiet machine.
        if !config::get().precompile || config::get().tune || self.is_over() {
            return;
        }
        let nodes = read();
        self.nodes_read += nodes.len();
        let key = family_key(&nodes);
        if let Some(sizes) = Sizes::of(&nodes).filter(|_| !self.taken.contains(&key)) {
            let examples = self.examples.entry(key).or_default();
            examples.retain(|example| example.sizes != sizes);
            examples.push(Example { sizes, nodes });
        }
    }

    fn is_over(&self) -> bool {
        self.computed >= MAX_COMPUTED || self.nodes_read >= MAX_NODES
    }

    /// The family of a graph that has just run, the first time that it has one.
    pub fn take_family_of(&mut self, graph: &Graph) -> Option<Family> {
        self.computed = self.computed.saturating_add(1);
        let family = self.find_family_of(graph);
        if self.is_over() {
            self.examples = FxHashMap::default();
        }
        family
    }

    fn find_family_of(&mut self, graph: &Graph) -> Option<Family> {
        if self.examples.is_empty() {
            return None;
        }
        let key = family_key(graph);
        let examples = self.examples.get_mut(&key)?;
        let family = Family::take(graph, examples)?;
        self.examples.remove(&key);
        self.taken.insert(key);
        Some(family)
    }
}
