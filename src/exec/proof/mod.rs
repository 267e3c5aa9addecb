//! Proves the variants of matmuls and attention, each on its first real input.
//!
//! The likely fault on a real card is one variant that one version of the compiler gets wrong. So a graph with an
//! unproven variant runs in parts. Before a step that launches one, the CPU computes a [`sample`] of the step's results
//! from its nodes. Afterwards the device's results must agree. These are the graph's own launches, in their usual
//! order, so a proof changes no result.

mod backup;
mod failures;
mod made_up;
mod sample;
mod subjects;

pub use backup::Backup;
pub use subjects::Subject;

use super::binding::{Binding, BoundStep};
use super::plan::Plan;
use crate::driver::Gpu;
use crate::error::{Error, Result};
use crate::kernels::{Library, Variant, Verdict};
use crate::memory::Memory;
use crate::ops::Fallback;
use failures::Failures;
use made_up::ZeroInputs;
use rustc_hash::FxHashMap;
use sample::{Finding, Sample};
use subjects::is_product;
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

impl Prover {
    /// One that is off proves nothing, and heeds no verdict.
    pub fn new(gpu: Gpu, is_on: bool) -> Self {
        Self { gpu, is_on, inconclusive_runs: FxHashMap::default(), failures: Failures::default() }
    }

    pub fn subjects_in(&self, binding: &Binding, memory: &Memory) -> Vec<Subject> {
        if self.is_on { subjects::find(binding, memory) } else { Vec::new() }
    }

    pub fn unproven_in(subjects: &[Subject], library: &Library) -> Vec<Variant> {
        let mut unproven = Vec::new();
        for subject in subjects {
            for variant in subject.variants_with(Verdict::Unproven, library) {
                if !unproven.contains(&variant) {
                    unproven.push(variant);
                }
            }
        }
        unproven
    }

    fn is_due(&self, variant: &Variant) -> bool {
        let runs = self.runs_of(variant);
        runs < EAGER_RUNS || runs.is_power_of_two()
    }

    fn runs_of(&self, variant: &Variant) -> u64 {
        self.inconclusive_runs.get(variant).copied().unwrap_or(0)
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
    pub fn fall_back(
        &mut self,
        binding: &Binding,
        subjects: &[Subject],
        fallbacks: &mut [Fallback],
        library: &Library,
    ) -> Result<bool> {
        let mut has_changed = false;
        for subject in subjects {
            let Some(failed) = subject.variants_with(Verdict::Failed, library).pop() else { continue };
            for &node in
                binding.steps[subject.step].step.nodes().iter().filter(|node| is_product(&binding.nodes[**node]))
            {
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
    pub fn run(
        &mut self,
        binding: &Binding,
        subjects: &[Subject],
        plan: &mut Plan,
        memory: &mut Memory,
    ) -> Result<Outcome> {
        let mut attempts = FxHashMap::<Variant, u32>::default();
        let mut submitted = 0;
        for subject in subjects {
            let step = &binding.steps[subject.step];
            let unproven = subject.variants_with(Verdict::Unproven, &memory.kernels);
            let has_attempts = |variant| attempts.get(variant).is_none_or(|count| *count < ATTEMPTS_IN_A_RUN);
            if !unproven.iter().any(|variant| self.is_due(variant) && has_attempts(variant)) {
                continue;
            }
            plan.submit_part(&self.gpu, submitted..step.calls.start)?;
            submitted = step.calls.end;

            let finding = self.run_step(step, binding, plan, memory)?;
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

    fn run_step(&self, step: &BoundStep, binding: &Binding, plan: &mut Plan, memory: &mut Memory) -> Result<Finding> {
        let mut run_and_compare = |sample: Option<Sample>, memory: &mut Memory| {
            plan.submit_part(&self.gpu, step.calls.clone())?;
            let finding = sample.map(|sample| unless_unprovable(sample.compare(memory))).transpose()?;
            Ok(finding.flatten().unwrap_or(Finding::Inconclusive))
        };
        let sample = unless_unprovable(Sample::before(step, binding, memory))?;
        let zeros = match &sample {
            Some(sample) if !sample.can_prove() => {
                unless_unprovable(ZeroInputs::of(&sample.sources, step, binding, memory))?.flatten()
            }
            _ => None,
        };
        let Some(zeros) = zeros else { return run_and_compare(sample, memory) };

        debug!("a proof takes random inputs for zeros");
        let finding = (zeros.randomize(memory))
            .and_then(|()| Sample::before(step, binding, memory))
            .and_then(|sample| run_and_compare(Some(sample), memory));
        zeros.restore(memory)?;
        let finding = unless_unprovable(finding)?;
        match run_and_compare(sample, memory)? {
            wrong @ Finding::Wrong(_) => Ok(wrong),
            _ => Ok(finding.unwrap_or(Finding::Inconclusive)),
        }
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
