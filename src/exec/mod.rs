//! Graph to plan; plans kept for graphs that repeat; submission and replay.

#![forbid(unsafe_code)]

mod plan;

use crate::config;
use crate::driver::{Capabilities, Gpu};
use crate::error::Result;
use crate::ggml::Node;
use crate::memory::Memory;
use plan::Plan;

/// Enough for the splits of a large model whose experts stay on the CPU.
const MAX_PLANS: usize = 256;
/// Plans of whole models are large, so their nodes are limited too.
const MAX_NODES: usize = 32 << 10;

pub struct Executor {
    gpu: Gpu,
    device: Capabilities,
    /// The one used last comes last. All were made in `epoch`.
    plans: Vec<Plan>,
    epoch: u64,
}

impl Executor {
    pub fn new(gpu: Gpu, device: Capabilities) -> Self {
        Self { gpu, device, plans: Vec::new(), epoch: 0 }
    }

    pub fn drop_stale_plans(&mut self, memory: &Memory) {
        if self.epoch != memory.epoch() {
            self.epoch = memory.epoch();
            self.plans.clear();
        }
    }

    /// Queues the graph, and does not wait for it.
    pub fn run(&mut self, graph: Vec<Node>, memory: &mut Memory) -> Result<()> {
        self.drop_stale_plans(memory);
        let mut plan = match self.plans.iter().rposition(|plan| plan.graph == graph) {
            Some(index) => self.plans.remove(index),
            None => Plan::new(graph, memory, self.device)?,
        };
        self.drop_stale_plans(memory);
        plan.submit(&self.gpu, config::get().replay)?;
        self.gpu.flush()?;

        let mut nodes = plan.graph.len();
        let kept = self.plans.iter().rev().take(MAX_PLANS - 1).take_while(|older| {
            nodes += older.graph.len();
            nodes <= MAX_NODES
        });
        let evicted = self.plans.len() - kept.count();
        self.plans.drain(..evicted);
        self.plans.push(plan);
        Ok(())
    }
}
