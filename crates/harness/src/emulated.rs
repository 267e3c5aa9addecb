//! The emulator's report, which `docs/emulator.md` describes.

use crate::sources::assert_kernel_exists;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

#[derive(Debug)]
pub struct Emulated(Vec<EmulatedLaunch>);

#[derive(Debug, Deserialize)]
pub struct EmulatedLaunch {
    pub kernel: String,
    /// It differs between variants.
    pub module: u32,
    pub slm_per_group: u64,
    /// Indexing panics if there is no such count.
    pub counts: BTreeMap<String, u64>,
}

impl Emulated {
    /// Reads the file that `XE_EMULATOR_REPORT` named. Gives `None` if the emulator has not made it.
    pub(crate) fn read(report: &Path) -> Option<Self> {
        let lines = fs::read_to_string(report).ok()?;
        Some(Self(lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()))
    }

    pub fn launches(&self) -> &[EmulatedLaunch] {
        &self.0
    }

    /// A count, such as `dpas`, over all launches of one of the library's kernels.
    #[track_caller]
    pub fn total(&self, kernel: &str, count: &str) -> u64 {
        assert_kernel_exists(kernel);
        self.0.iter().filter(|launch| launch.kernel == kernel).map(|launch| launch.counts[count]).sum()
    }
}
