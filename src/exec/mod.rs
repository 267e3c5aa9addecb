//! Graph to plan; plans kept for graphs that repeat; submission and replay.

#![forbid(unsafe_code)]

pub mod matrix_check;
mod plan;
mod profiler;
mod tuner;
mod tuning;

use crate::config;
use crate::driver::{DeviceInfo, DeviceProfile, Gpu};
use crate::error::{Error, Result};
use crate::ggml::{Generation, Ggml, Graph, Node};
use crate::kernels::Call;
use crate::memory::Memory;
use crate::ops::Settings;
use matrix_check::Path;
use plan::Plan;
use std::{collections::HashSet, sync::Arc};
use tracing::{debug, warn};
use tuning::Tuning;

/// Enough for the splits of a large model whose experts stay on the CPU.
const MAX_PLANS: usize = 256;
/// Plans of whole models are large, so their nodes are limited too.
const MAX_NODES: usize = 32 << 10;

/// What planning needs to know of the flags and of the loaded ggml.
pub fn settings() -> Settings {
    let (config, ggml) = (config::get(), Ggml::get().ok());
    Settings {
        flash_attention: config.flash_attention,
        fusion: config.fusion,
        generation: ggml.map_or(Generation::BatchedCopies, |ggml| ggml.generation),
        ggml_version: ggml.map_or("", |ggml| &ggml.version),
    }
}

pub struct Executor {
    gpu: Gpu,
    device: DeviceProfile,
    proven: HashSet<Path>,
    tuning: Tuning,
    /// The one used last comes last. All were made in `epoch`.
    plans: Vec<Plan>,
    epoch: u64,
}

impl Executor {
    pub fn new(gpu: Gpu, info: &DeviceInfo) -> Self {
        let tuning = Tuning::load(config::get().cache_folder(), format!("{}, {}", info.name, info.driver));
        let matrix_units = info.profile.matrix_units.filter(|_| config::get().matrix_units);
        let device = DeviceProfile { matrix_units, ..info.profile };
        Self { gpu, device, proven: HashSet::new(), tuning, plans: Vec::new(), epoch: 0 }
    }

    pub fn drop_stale_plans(&mut self, memory: &Memory) {
        if self.epoch != memory.epoch() {
            self.epoch = memory.epoch();
            self.plans.clear();
        }
    }

    /// The graph's calls. The matrix units are given up for good if a check of them fails, or a kernel does not build.
    fn proven_calls(&mut self, graph: &[Node], memory: &mut Memory) -> Result<Vec<Call>> {
        let calls = plan::calls_for(graph, memory, self.device, &settings())?;
        let epoch = memory.epoch();
        match self.prove(&calls, memory) {
            Err(error @ (Error::Invalid(_) | Error::Build { .. })) => {
                warn!("the matrix units are turned off, so prompts are slower: {error}; try another driver version");
                self.device.matrix_units = None;
                self.plans.clear();
            }
            Err(error) => return Err(error),
            Ok(()) if memory.epoch() == epoch => return Ok(calls),
            Ok(()) => {}
        }
        plan::calls_for(graph, memory, self.device, &settings())
    }

    fn prove(&mut self, calls: &[Call], memory: &mut Memory) -> Result<()> {
        for path in calls.iter().filter_map(Path::of).filter(|_| config::get().self_check) {
            if !self.proven.contains(&path) {
                path.check(&self.gpu, memory, self.device)?;
                debug!("the matrix units passed the check of {path:?}");
                self.proven.insert(path);
            }
        }
        let on_matrix_units = calls.iter().filter(|call| call.variant.kernel.uses_matrix_units());
        memory.kernels.build(self.tuning.apply(on_matrix_units.cloned().collect()).iter())
    }

    /// The graph runs first, so that the tuner finds real inputs. No plan is kept, since the tiles may change.
    fn run_and_tune(&mut self, calls: Vec<Call>, memory: &mut Memory) -> Result<()> {
        memory.kernels.launches(calls.clone())?.iter().try_for_each(|launch| self.gpu.launch(launch))?;
        self.plans.clear();
        tuner::tune(&calls, &self.gpu, &mut memory.kernels, &mut self.tuning)
    }

    /// Only queues the graph. `announce` is called first, unless the graph is replayed.
    pub fn run(&mut self, graph: Graph, memory: &mut Memory, announce: &dyn Fn()) -> Result<()> {
        self.drop_stale_plans(memory);
        let known = self.plans.iter().rposition(|plan| Arc::ptr_eq(&plan.graph, &graph) || plan.graph == graph);
        if known.is_none() || !config::get().replay {
            announce();
        }
        let mut plan = match known {
            Some(index) => self.plans.remove(index).known_as(graph),
            None => {
                let calls = self.proven_calls(&graph, memory)?;
                if config::get().tune && self.tuning.lacks_any_of(&calls) {
                    return self.run_and_tune(calls, memory);
                }
                Plan::new(graph, self.tuning.apply(calls), memory)?
            }
        };
        self.drop_stale_plans(memory);
        plan.submit(&self.gpu, config::get().replay)?;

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
