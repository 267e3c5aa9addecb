//! Which of a failed step's variants is at fault, and the warning about it.

use super::subjects::is_main;
use crate::kernels::{Library, Variant, Verdict};
use rustc_hash::{FxHashMap, FxHashSet};
use tracing::{debug, warn};

#[derive(Default)]
pub struct Failures {
    /// For each unproven helper that was in a failed step, the variants that took the blame.
    blamed_instead: FxHashMap<Variant, Vec<Variant>>,
    /// Failed variants that plans have done without, and that the user has yet to hear of.
    avoided: Vec<Variant>,
    reported: FxHashSet<Variant>,
}

impl Failures {
    /// Fails some of a step's unproven variants, and describes what happened.
    ///
    /// A helper is far simpler than the kernel that it serves, and many share it. So it is at fault only if it is the
    /// last suspect, or has been in a failed step before. That step's main kernel then gets another chance.
    pub fn blame(&mut self, suspects: Vec<Variant>, evidence: &str, library: &mut Library) -> String {
        let (mains, helpers): (Vec<_>, Vec<_>) = suspects.into_iter().partition(is_main);
        let mut culprits: Vec<_> =
            helpers.iter().filter(|own| self.blamed_instead.contains_key(own)).cloned().collect();
        if !culprits.is_empty() {
            for cleared in culprits.iter().filter_map(|helper| self.blamed_instead.remove(helper)).flatten() {
                library.set_verdict(&cleared, Verdict::Unproven);
            }
        } else if mains.is_empty() {
            culprits = helpers;
        } else {
            self.blamed_instead.extend(helpers.into_iter().map(|helper| (helper, mains.clone())));
            culprits = mains;
        }

        let failure = format!("a step with the kernel {} computed {evidence}", culprits[0]);
        debug!("{failure}");
        for culprit in &culprits {
            library.set_verdict(culprit, Verdict::Failed);
        }
        failure
    }

    pub fn note_avoided(&mut self, variant: Variant) {
        if !self.reported.contains(&variant) && !self.avoided.contains(&variant) {
            self.avoided.push(variant);
        }
    }

    /// One warning for all that a graph has newly done without.
    pub fn warn(&mut self, library: &Library) {
        self.avoided.retain(|variant| library.verdict(variant) == Verdict::Failed);
        let Some(first) = self.avoided.first() else { return };
        let others = match self.avoided.len() - 1 {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        warn!(
            "slower kernels replace what computes wrongly on this device: {first}{others}; try another driver version"
        );
        self.reported.extend(self.avoided.drain(..));
    }
}
