//! The plans that are kept for graphs that may come again.
//!
//! Whisper's decoder has a graph for each position, and so goes round more plans than fit. If each drove out the oldest,
//! none would be there when it is needed. So a plan drives out only those that have been idle since its own last use.

use super::plan::Plan;
use crate::ggml::Graph;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::collections::BTreeMap;
use std::hash::BuildHasher;

/// With split rows, the main device has nine small plans for each layer. This is enough for 200 layers.
const MAX_PLANS: usize = 2048;
/// Plans of whole models are large, so their nodes are limited too.
const MAX_NODES: usize = 32 << 10;
const MAX_LAST_USES: usize = 4 * MAX_PLANS;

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
    /// The newest plan that found no room. It stays beyond the limits until the next such, in case its graph repeats.
    guest: Option<u64>,
    /// By hash, also of graphs whose plans are gone.
    last_uses: FxHashMap<u64, u64>,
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

    pub fn retain(&mut self, mut keeps: impl FnMut(&mut Plan) -> bool) {
        let dropped = self.entries.iter_mut().filter_map(|(time, entry)| (!keeps(&mut entry.plan)).then_some(*time));
        for time in dropped.collect::<Vec<_>>() {
            self.remove(time);
        }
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

    fn has_room_for(&self, plan: &Plan) -> bool {
        let guest_nodes = self.guest.map_or(0, |time| self.entries[&time].plan.graph.len());
        self.entries.len() < MAX_PLANS && self.nodes - guest_nodes + plan.graph.len() <= MAX_NODES
    }

    pub fn insert(&mut self, plan: Plan, hash: u64) {
        if self.last_uses.len() >= MAX_LAST_USES {
            self.last_uses.clear();
        }
        self.clock += 1;
        let last_use = self.last_uses.insert(hash, self.clock).unwrap_or(0);
        while !self.has_room_for(&plan)
            && let Some((&idle, _)) = self.entries.range(..last_use).next()
        {
            self.remove(idle);
        }
        if !self.has_room_for(&plan)
            && let Some(earlier) = self.guest.replace(self.clock)
        {
            self.remove(earlier);
        }
        self.nodes += plan.graph.len();
        self.by_address.insert(address_of(&plan.graph), self.clock);
        self.by_hash.insert(hash, self.clock);
        self.entries.insert(self.clock, Entry { plan, hash });
    }

    fn remove(&mut self, time: u64) -> Entry {
        let entry = self.entries.remove(&time).expect("the maps name only entries");
        self.by_address.remove(&address_of(&entry.plan.graph));
        self.by_hash.remove(&entry.hash);
        self.guest.take_if(|guest| *guest == time);
        self.nodes -= entry.plan.graph.len();
        entry
    }
}
