//! The simulated driver's report, which `docs/simulator.md` describes.

use crate::sources::{assert_kernel_exists, assert_simulator_has};
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

#[derive(Debug, PartialEq, Eq)]
pub struct Counters(BTreeMap<String, u64>);

impl Counters {
    /// Reads the file that `ZE_SIM_REPORT` named. Gives `None` if the driver has not written it.
    pub fn read(report: &Path) -> Option<Self> {
        Some(Self::parse(&fs::read_to_string(report).ok()?))
    }

    fn parse(report: &str) -> Self {
        let entries = report.lines().map(|line| line.split_once(' ').unwrap());
        Self(entries.map(|(key, count)| (key.to_owned(), count.parse().unwrap())).collect())
    }

    /// A counter that the report must have, such as `leaks` or `bytes.to_device`.
    #[track_caller]
    pub fn get(&self, key: &str) -> u64 {
        let Some(count) = self.0.get(key) else { panic!("there is no counter {key} in {self:#?}") };
        *count
    }

    /// The launches that really ran, replays included.
    pub fn launches(&self) -> u64 {
        self.get("launches")
    }

    #[track_caller]
    pub fn launches_on(&self, device: usize) -> u64 {
        self.get(&format!("launches.device{device}"))
    }

    /// Takes one of the library's kernels.
    #[track_caller]
    pub fn launches_of(&self, kernel: &str) -> u64 {
        assert_kernel_exists(kernel);
        self.0.get(&format!("kernel.{kernel}")).copied().unwrap_or(0)
    }

    #[track_caller]
    pub fn assert_ran(&self, kernels: &[&str]) {
        for kernel in kernels {
            assert!(self.launches_of(kernel) > 0, "{kernel} never ran");
        }
    }

    /// Takes a function of Level Zero.
    #[track_caller]
    pub fn calls(&self, function: &str) -> u64 {
        assert_simulator_has(function);
        self.0.get(&format!("calls.{function}")).copied().unwrap_or(0)
    }

    /// Each function that was called, with its number of calls.
    pub fn all_calls(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().filter_map(|(key, count)| Some((key.strip_prefix("calls.")?, *count)))
    }

    /// The times that command lists were submitted to a queue.
    pub fn submissions(&self) -> u64 {
        self.calls("zeCommandQueueExecuteCommandLists")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::panic::catch_unwind;

    #[test]
    fn what_never_happened_counts_as_zero_only_if_it_could_have() {
        let counters = Counters::parse("calls.zeInit 2\nlaunches 3\nlaunches.device0 3\nkernel.get_rows 3\n");
        assert_eq!([counters.calls("zeInit"), counters.launches_of("get_rows")], [2, 3]);
        assert_eq!([counters.calls("zeMemFree"), counters.launches_of("set_rows")], [0, 0]);
        assert!(catch_unwind(|| counters.calls("zeMemFre")).is_err());
        assert!(catch_unwind(|| counters.launches_of("set_row")).is_err());
        assert!(catch_unwind(|| counters.launches_on(1)).is_err());
    }
}
