//! The plans that are kept for graphs that may come again.

use super::plan::Plan;
use crate::ggml::Graph;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::collections::BTreeMap;
use std::hash::BuildHasher;

/// With split rows, the main device has nine small plans for each layer. This is enough for 200 layers.
const MAX_PLANS: usize = 2048;
/// Plans of whole models are large, so their nodes are limited too.
const MAX_NODES: usize = 32 << 10;

struct Entry {
    plan: Plan,
    /// Of the graph's nodes.
    hash: u64,
}

#[derive(Default)]
pub struct PlanCache {
    /// By the time of their last use, which the other two maps give.
    entries: BTreeMap<u64, Entry>,
    /// Most graphs repeat at their address, and so need no hashing. A plan keeps its graph's address from being reused.
    by_address: FxHashMap<usize, u64>,
    by_hash: FxHashMap<u64, u64>,
    nodes: usize,
    clock: u64,
}

/// The outcome of a lookup.
pub struct Found {
    pub plan: Option<Plan>,
    /// What [`PlanCache::insert`] needs.
    pub hash: u64,
}

fn address_of(graph: &Graph) -> usize {
    graph.as_ptr() as usize
}

impl PlanCache {
    pub fn clear(&mut self) {
        *self = Self::default();
    }

    /// Removes the plan for this graph, or for an equal one.
    pub fn take(&mut self, graph: &Graph) -> Found {
        if let Some(&time) = self.by_address.get(&address_of(graph)) {
            let Entry { plan, hash } = self.remove(time);
            return Found { plan: Some(plan), hash };
        }
        let hash = FxBuildHasher.hash_one(graph);
        // Another graph with the same hash loses its plan, since the new one takes its place.
        let candidate = self.by_hash.get(&hash).copied().map(|time| self.remove(time).plan);
        let plan = candidate.filter(|plan| plan.graph == *graph).map(|plan| plan.known_as(graph.clone()));
        Found { plan, hash }
    }

    /// Makes room by dropping the plans that were used longest ago.
    pub fn insert(&mut self, plan: Plan, hash: u64) {
        while let Some((&oldest, _)) = self.entries.first_key_value()
            && (self.entries.len() >= MAX_PLANS || self.nodes + plan.graph.len() > MAX_NODES)
        {
            self.remove(oldest);
        }
        self.clock += 1;
        self.nodes += plan.graph.len();
        self.by_address.insert(address_of(&plan.graph), self.clock);
        self.by_hash.insert(hash, self.clock);
        self.entries.insert(self.clock, Entry { plan, hash });
    }

    fn remove(&mut self, time: u64) -> Entry {
        let entry = self.entries.remove(&time).expect("the maps name only entries");
        self.by_address.remove(&address_of(&entry.plan.graph));
        self.by_hash.remove(&entry.hash);
        self.nodes -= entry.plan.graph.len();
        entry
    }
}
