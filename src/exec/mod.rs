//! Graph to plan; proofs of its variants; plans kept for graphs that repeat; submission and replay.

#![forbid(unsafe_code)]

mod binding;
mod plan;
mod plan_cache;
mod precompile;
mod profiler;
mod proof;
mod reference;
pub mod trial;
mod tuner;
mod tuning;

pub use precompile::{Family, Pauser, Previews};

use crate::config;
use crate::driver::{DeviceInfo, DeviceProfile, Gpu};
use crate::error::{Error, Result};
use crate::ggml::{Generation, Ggml, Graph, Node};
use crate::memory::Memory;
use crate::ops::{Fallback, Settings};
use binding::Binding;
use plan::Plan;
use plan_cache::{Found, PlanCache};
use precompile::{Precompiler, Sweep};
use proof::{Backup, Outcome, Prover, Subject};
use tracing::warn;
use tuning::Tuning;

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
    prover: Prover,
    tuning: Tuning,
    precompiler: Precompiler,
    /// All were right in `epoch`.
    plans: PlanCache,
    epoch: u64,
}

impl Executor {
    pub fn new(gpu: Gpu, info: &DeviceInfo) -> Self {
        let tuning = Tuning::load(config::get().cache_folder(), format!("{}, {}", info.name, info.driver));
        let matrix_units = info.profile.matrix_units.filter(|_| config::get().matrix_units);
        let device = DeviceProfile { matrix_units, ..info.profile };
        let prover = Prover::new(gpu.clone(), config::get().self_check);
        Self { gpu, device, prover, tuning, precompiler: Precompiler::new(), plans: PlanCache::default(), epoch: 0 }
    }

    pub fn drop_stale_plans(&mut self, memory: &Memory) {
        if self.epoch != memory.epoch() {
            self.plans.retain(|plan| plan.survives(self.epoch, memory));
            self.epoch = memory.epoch();
        }
    }

    /// Only queues the graph, unless it has a variant to prove. `announce` is called first, unless it is replayed.
    pub fn run(&mut self, graph: Graph, memory: &mut Memory, announce: &dyn Fn()) -> Result<()> {
        self.drop_stale_plans(memory);
        let Found { plan, hash } = self.plans.take(&graph);
        let known = plan.filter(|plan| !self.prover.has_work_in(plan, &memory.kernels));
        if known.is_none() || !config::get().replay {
            announce();
        }
        let mut plan = match known {
            Some(mut plan) => {
                plan.submit(&self.gpu, config::get().replay)?;
                plan
            }
            None => {
                let (binding, plan) = self.plan_and_run(graph, memory)?;
                self.drop_stale_plans(memory);
                // The graph has run first, so that the tuner finds real inputs. No plan is kept, since tiles may change.
                if self.wants_to_tune(&binding) {
                    self.plans.clear();
                    return tuner::tune(&binding.calls, &self.gpu, &mut memory.kernels, &mut self.tuning);
                }
                plan
            }
        };
        self.prover.count_run_of(&mut plan, &memory.kernels);
        self.plans.insert(plan, hash);
        Ok(())
    }

    pub fn precompile_pauser(&self) -> Pauser {
        self.precompiler.pauser()
    }

    /// Has the variants for a graph's other sizes compiled in the background. That graph must have run.
    pub fn precompile(&mut self, family: Family, memory: &Memory) {
        let sweep = Sweep::new(family, memory.imagined(), self.device, self.tuning.clone());
        self.precompiler.add(sweep, &memory.kernels.builder);
    }

    fn wants_to_tune(&self, binding: &Binding) -> bool {
        config::get().tune && self.tuning.lacks_any_of(&binding.calls)
    }

    /// When a variant fails its proof, the graph starts again without it. So its results are those of all later runs.
    fn plan_and_run(&mut self, graph: Graph, memory: &mut Memory) -> Result<(Binding, Plan)> {
        let mut backup = None;
        loop {
            let (binding, subjects) = self.bind(&graph, memory)?;
            let mut plan = Plan::new(graph.clone(), binding.calls.clone(), memory)?;
            plan.unproven = Prover::unproven_in(&subjects, &memory.kernels);
            if !self.prover.has_work_in(&plan, &memory.kernels) {
                self.report(&graph, &binding, memory);
                plan.submit(&self.gpu, false)?;
                return Ok((binding, plan));
            }

            let backup = match &mut backup {
                Some(backup) => backup,
                None => backup.insert(Backup::of(&graph, memory)?),
            };
            match self.prover.run(&binding, &subjects, &mut plan, memory)? {
                Outcome::Finished => {
                    self.report(&graph, &binding, memory);
                    return Ok((binding, plan));
                }
                Outcome::Stopped { failure } => {
                    self.plans.clear();
                    backup.restore(memory, &failure)?;
                }
            }
        }
    }

    fn report(&mut self, graph: &[Node], binding: &Binding, memory: &Memory) {
        self.prover.warn_of_failures(&memory.kernels);
        if !self.wants_to_tune(binding) {
            plan::log(graph, &binding.calls);
        }
    }

    /// The graph's calls, built, and with no variant that has failed its proof.
    fn bind(&mut self, graph: &[Node], memory: &mut Memory) -> Result<(Binding, Vec<Subject>)> {
        let mut fallbacks = vec![Fallback::None; graph.len()];
        loop {
            let mut binding = Binding::of(graph, &fallbacks, memory, self.device)?;
            self.drop_stale_plans(memory);
            if !self.wants_to_tune(&binding) {
                binding.calls = self.tuning.apply(binding.calls);
            }
            let on_matrix_units = binding.calls.iter().filter(|call| call.variant.kernel.uses_matrix_units());
            match memory.kernels.build(on_matrix_units) {
                Err(error @ Error::Build { .. }) => {
                    warn!(
                        "the matrix units are turned off, so prompts are slower: {error}; try another driver version"
                    );
                    self.device.matrix_units = None;
                    self.plans.clear();
                    continue;
                }
                built => built?,
            }
            memory.kernels.build(binding.calls.iter())?;
            let subjects = self.prover.subjects_in(&binding, memory);
            if !self.prover.fall_back(&binding, &subjects, &mut fallbacks, &memory.kernels)? {
                return Ok((binding, subjects));
            }
        }
    }
}
