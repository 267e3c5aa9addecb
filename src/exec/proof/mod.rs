//! Proves the variants of matmuls and attention, each on its first real input.
//!
//! The likely fault on a real card is one variant that one version of the compiler gets wrong. So a graph with an
//! unproven variant runs in parts. Before a step that launches one, the CPU computes a [`sample`] of the step's results
//! from its nodes. Afterwards the device's results must agree. These are the graph's own launches, in their usual
//! order, so a proof changes no result.

mod backup;
mod failures;
mod sample;

pub use backup::Backup;

use super::binding::{Binding, BoundStep};
use super::plan::Plan;
use crate::driver::Gpu;
use crate::error::{Error, Result};
use crate::ggml::Node;
use crate::kernels::{Kernel, Library, Variant, Verdict};
use crate::memory::Memory;
use crate::ops::Fallback;
use failures::Failures;
use rustc_hash::FxHashMap;
use sample::{Finding, Sample};
use tracing::debug;

/// In one run of a graph, a variant gets this many steps to find an input that can prove it.
const ATTEMPTS_IN_A_RUN: u32 = 3;
/// It is tried in each of its first runs, and then only when their number has doubled.
const EAGER_RUNS: u64 = 4;

pub struct Prover {
    gpu: Gpu,
    is_on: bool,
    /// How often a plan has run with a variant that stayed unproven.
    inconclusive_runs: FxHashMap<Variant, u64>,
    failures: Failures,
}

pub enum Outcome {
    Finished,
    /// A variant has failed, and the steps after it have not run.
    Stopped {
        failure: String,
    },
}

/// Whether it multiplies or attends. The other launches of its step are helpers, which convert, sort or add up splits.
fn is_main(kernel: Kernel) -> bool {
    use Kernel::{FlashAttnVec, FlashAttnXmx, Hadamard, NormResident};
    kernel.name().starts_with("mul_mat_") || matches!(kernel, FlashAttnVec | FlashAttnXmx | Hadamard | NormResident)
}

fn is_product(node: &Node) -> bool {
    matches!(node.op, "MUL_MAT" | "MUL_MAT_ID" | "FLASH_ATTN_EXT" | "CONV_2D" | "CONV_3D")
}

/// Those with this verdict, each once. Nothing for a step of a kind that is not proved.
fn variants_of(step: &BoundStep, binding: &Binding, verdict: Verdict, library: &Library) -> Vec<Variant> {
    let (calls, mut variants) = (binding.calls_of(step), Vec::new());
    let has_product = step.step.nodes().iter().any(|node| is_product(&binding.nodes[*node]));
    if has_product && calls.iter().any(|call| is_main(call.variant.kernel)) {
        for call in calls {
            if library.verdict(&call.variant) == verdict && !variants.contains(&call.variant) {
                variants.push(call.variant.clone());
            }
        }
    }
    variants
}

impl Prover {
    /// One that is off proves nothing, and heeds no verdict.
    pub fn new(gpu: Gpu, is_on: bool) -> Self {
        Self { gpu, is_on, inconclusive_runs: FxHashMap::default(), failures: Failures::default() }
    }

    pub fn unproven_in(&self, binding: &Binding, library: &Library) -> Vec<Variant> {
        let mut unproven = Vec::new();
        for step in binding.steps.iter().filter(|_| self.is_on) {
            for variant in variants_of(step, binding, Verdict::Unproven, library) {
                if !unproven.contains(&variant) {
                    unproven.push(variant);
                }
            }
        }
        unproven
    }

    fn is_due(&self, variant: &Variant) -> bool {
        let runs = self.inconclusive_runs.get(variant).copied().unwrap_or(0);
        runs < EAGER_RUNS || runs.is_power_of_two()
    }

    /// Whether the plan's next run should go through [`Self::run`].
    pub fn has_work_in(&self, plan: &Plan, library: &Library) -> bool {
        plan.unproven.iter().any(|variant| library.verdict(variant) == Verdict::Unproven && self.is_due(variant))
    }

    pub fn count_run_of(&mut self, plan: &mut Plan, library: &Library) {
        plan.unproven.retain(|variant| library.verdict(variant) == Verdict::Unproven);
        for variant in &plan.unproven {
            *self.inconclusive_runs.entry(variant.clone()).or_default() += 1;
        }
    }

    /// Moves the nodes of each step that has a failed variant on to their next fallback. Says whether there were any.
    pub fn fall_back(&mut self, binding: &Binding, fallbacks: &mut [Fallback], library: &Library) -> Result<bool> {
        let mut has_changed = false;
        for step in binding.steps.iter().filter(|_| self.is_on) {
            let Some(failed) = variants_of(step, binding, Verdict::Failed, library).pop() else { continue };
            for &node in step.step.nodes().iter().filter(|node| is_product(&binding.nodes[**node])) {
                fallbacks[node] = fallbacks[node].next().ok_or_else(|| {
                    Error::Invalid(format!(
                        "cannot compute {}: the kernel {failed} computes wrongly, and there is no plainer one; \
                         try another driver version",
                        binding.nodes[node]
                    ))
                })?;
            }
            self.failures.note_avoided(failed);
            has_changed = true;
        }
        Ok(has_changed)
    }

    pub fn warn_of_failures(&mut self, library: &Library) {
        self.failures.warn(library);
    }

    /// Submits the plan that was made of this binding, with a proof around each step that needs one.
    pub fn run(&mut self, binding: &Binding, plan: &mut Plan, memory: &mut Memory) -> Result<Outcome> {
        let mut attempts = FxHashMap::<Variant, u32>::default();
        let mut submitted = 0;
        for step in &binding.steps {
            let unproven = variants_of(step, binding, Verdict::Unproven, &memory.kernels);
            let has_attempts = |variant| attempts.get(variant).is_none_or(|count| *count < ATTEMPTS_IN_A_RUN);
            if !unproven.iter().any(|variant| self.is_due(variant) && has_attempts(variant)) {
                continue;
            }
            plan.submit_part(&self.gpu, submitted..step.calls.start)?;
            submitted = step.calls.end;

            let sample = unless_unprovable(Sample::before(step, binding, memory))?;
            plan.submit_part(&self.gpu, step.calls.clone())?;
            let finding = match sample {
                Some(sample) => unless_unprovable(sample.compare(memory))?.unwrap_or(Finding::Inconclusive),
                None => Finding::Inconclusive,
            };
            match finding {
                Finding::Right => {
                    for variant in &unproven {
                        memory.kernels.set_verdict(variant, Verdict::Passed);
                    }
                }
                Finding::Inconclusive => {
                    for variant in unproven {
                        memory.kernels.set_verdict(&variant, Verdict::Unproven);
                        *attempts.entry(variant).or_default() += 1;
                    }
                }
                Finding::Wrong(evidence) => {
                    let failure = self.failures.blame(unproven, &evidence, &mut memory.kernels);
                    return Ok(Outcome::Stopped { failure });
                }
            }
        }
        plan.submit_part(&self.gpu, submitted..binding.calls.len())?;
        Ok(Outcome::Finished)
    }
}

/// A proof that lacks memory, or a reference, must not fail a graph that would run without it.
fn unless_unprovable<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.spares_device() => {
            debug!("a step cannot be proved: {error}");
            Ok(None)
        }
        other => other.map(Some),
    }
}
