//! Chooses the least helpful order that the specification allows.
//!
//! Only two things order commands. A barrier separates everything before it on its queue from everything after it, and
//! an in-order list chains its own commands. Whatever is left free runs backwards, or not at all.

use std::sync::Arc;

use super::Id;
use crate::command::Command;

/// Commands that must run in the order given.
pub type Chain = Arc<Vec<Command>>;

#[derive(Clone)]
pub enum Step {
    Barrier,
    Chain(Chain),
}

struct Entry {
    submission: Id,
    step: Step,
}

/// The steps of one queue that have not run, in the order submitted.
#[derive(Default)]
pub struct Schedule {
    entries: Vec<Entry>,
}

impl Schedule {
    pub fn push(&mut self, submission: Id, steps: &[Step]) {
        self.entries.extend(steps.iter().map(|step| Entry { submission, step: step.clone() }));
    }

    pub fn has_steps_of(&self, submission: Id) -> bool {
        self.entries.binary_search_by_key(&submission, |entry| entry.submission).is_ok()
    }

    /// Removes all steps, and returns them in running order.
    pub fn take_all(&mut self) -> Vec<Chain> {
        running_order(&std::mem::take(&mut self.entries))
    }

    /// Removes the steps of `submission` and those that they wait for, and returns them in running order.
    pub fn take_for(&mut self, submission: Id) -> Vec<Chain> {
        let end = self.entries.partition_point(|entry| entry.submission <= submission);
        let after_last_barrier = self.entries[..end].iter().rposition(is_barrier).map_or(0, |index| index + 1);
        let mut due: Vec<_> = self.entries.drain(..after_last_barrier).collect();
        due.extend(self.entries.extract_if(.., |entry| entry.submission == submission));
        running_order(&due)
    }
}

fn is_barrier(entry: &Entry) -> bool {
    matches!(entry.step, Step::Barrier)
}

fn running_order(entries: &[Entry]) -> Vec<Chain> {
    let reordered = entries.split(is_barrier).flat_map(|unordered| unordered.iter().rev());
    reordered
        .filter_map(|entry| match &entry.step {
            Step::Chain(commands) => Some(Arc::clone(commands)),
            Step::Barrier => None,
        })
        .collect()
}
