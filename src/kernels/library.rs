//! The variants that have been built for one device. Each is built when it is first called for.

use super::builder::{Builder, Built};
use super::{Call, Variant, Verdict};
use crate::driver::{DeviceInfo, Gpu, Launch};
use crate::error::Result;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use tracing::debug;

pub struct Library {
    pub builder: Arc<Builder>,
    programs: HashMap<Variant, Built>,
}

impl Library {
    pub fn new(gpu: Gpu, info: &DeviceInfo) -> Self {
        Self { builder: Arc::new(Builder::new(gpu, info)), programs: HashMap::new() }
    }

    pub fn build<'a>(&mut self, calls: impl Iterator<Item = &'a Call>) -> Result<()> {
        let missing: HashSet<_> = calls.map(|call| &call.variant).filter(|v| !self.programs.contains_key(v)).collect();
        if !missing.is_empty() {
            for (variant, program) in self.builder.build_all(missing) {
                self.programs.insert(variant.clone(), program?);
            }
        }
        Ok(())
    }

    /// The variant must have been built.
    pub fn verdict(&self, variant: &Variant) -> Verdict {
        self.programs[variant].verdict
    }

    /// Keeps it for later starts too. The variant must have been built.
    pub fn set_verdict(&mut self, variant: &Variant, verdict: Verdict) {
        debug!("proof {verdict}: {variant}");
        let built = self.programs.get_mut(variant).expect("only what has run gets a verdict");
        if std::mem::replace(&mut built.verdict, verdict) != verdict {
            self.builder.store_verdict(built);
        }
    }

    pub fn launches(&mut self, calls: Vec<Call>) -> Result<Vec<Launch>> {
        self.build(calls.iter())?;
        let launch = |call: Call| {
            let work = call.work();
            let Call { variant, arguments, groups, .. } = call;
            let group_size = variant.group_size();
            // SAFETY: this is where the library trusts its planning, which no type can check. Whoever makes a call
            // takes its sizes, strides and grid from the same tensors as its spans, and `Memory::check` has found those
            // inside their buffers, with results outside imported ones. The simulated driver's guard pages test this.
            unsafe { Launch::new(self.programs[&variant].program.clone(), arguments, groups, group_size, work) }
        };
        Ok(calls.into_iter().map(launch).collect())
    }

    /// Queues one call that belongs to no plan.
    pub fn run(&mut self, call: Call) -> Result<()> {
        self.launches(vec![call])?.iter().try_for_each(|launch| self.builder.gpu.launch(launch))
    }
}
