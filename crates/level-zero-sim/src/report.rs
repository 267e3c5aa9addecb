//! Counters, and the files behind `ZE_SIM_REPORT` and `ZE_SIM_TRACE`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::error::{Error, Result, failure};

#[derive(Clone, Copy)]
pub enum Total {
    ToDevice,
    ToHost,
    OnDevice,
    FromPeer,
    Pageable,
    LargestTransfer,
    BusyMicroseconds,
    BacklogMicroseconds,
    Cancelled,
    WidestContext,
    Faults,
    Violations,
}

const TOTAL_KEYS: [&str; 12] = [
    "bytes.to_device",
    "bytes.to_host",
    "bytes.on_device",
    "bytes.from_peer",
    "bytes.pageable",
    "bytes.largest_transfer",
    "microseconds.busy",
    "microseconds.longest_backlog",
    "cancelled",
    "most_devices_in_a_context",
    "faults",
    "violations",
];

pub static REPORT: Mutex<Report> = Mutex::new(Report {
    calls: BTreeMap::new(),
    launches_by_device: BTreeMap::new(),
    launches_by_kernel: BTreeMap::new(),
    totals: [0; TOTAL_KEYS.len()],
    trace: None,
});

pub struct Report {
    calls: BTreeMap<&'static str, usize>,
    launches_by_device: BTreeMap<usize, usize>,
    launches_by_kernel: BTreeMap<Arc<str>, usize>,
    totals: [usize; TOTAL_KEYS.len()],
    trace: Option<BufWriter<File>>,
}

impl Report {
    pub fn start_trace(&mut self, path: &Path) -> Result {
        let file = File::create(path)
            .map_err(|error| failure!(ZE_RESULT_ERROR_UNINITIALIZED, "cannot create {}: {error}", path.display()))?;
        self.trace = Some(BufWriter::new(file));
        Ok(())
    }

    pub fn flush_trace(&mut self) -> Result {
        self.trace.as_mut().map_or(Ok(()), Write::flush).map_err(trace_error)
    }

    /// Returns the call's number among those of its function.
    pub fn count_call(&mut self, function: &'static str) -> usize {
        let calls = self.calls.entry(function).or_default();
        *calls += 1;
        *calls
    }

    pub fn add(&mut self, total: Total, amount: usize) {
        self.totals[total as usize] += amount;
    }

    pub fn raise(&mut self, total: Total, least: usize) {
        self.totals[total as usize] = self.totals[total as usize].max(least);
    }

    pub fn count_launch(&mut self, device: usize, kernel: &Arc<str>) -> Result {
        *self.launches_by_device.entry(device).or_default() += 1;
        *self.launches_by_kernel.entry(Arc::clone(kernel)).or_default() += 1;
        self.trace.as_mut().map_or(Ok(()), |trace| writeln!(trace, "{kernel}")).map_err(trace_error)
    }

    pub fn write(&self, path: &Path, devices: usize, held: [(&str, usize); 3]) -> io::Result<()> {
        let mut text = Vec::new();
        for (function, calls) in &self.calls {
            writeln!(text, "calls.{function} {calls}")?;
        }
        writeln!(text, "launches {}", self.launches_by_device.values().sum::<usize>())?;
        for device in 0..devices {
            writeln!(text, "launches.device{device} {}", self.launches_by_device.get(&device).unwrap_or(&0))?;
        }
        for (kernel, launches) in &self.launches_by_kernel {
            writeln!(text, "kernel.{kernel} {launches}")?;
        }
        for (key, total) in TOTAL_KEYS.iter().zip(self.totals) {
            writeln!(text, "{key} {total}")?;
        }
        for (key, amount) in held {
            writeln!(text, "{key} {amount}")?;
        }
        // A reader never sees half a report.
        let draft = path.with_extension("draft");
        fs::write(&draft, text).and_then(|()| fs::rename(draft, path))
    }
}

fn trace_error(error: io::Error) -> Error {
    failure!(ZE_RESULT_ERROR_UNKNOWN, "cannot write the trace: {error}")
}

/// Prints to stderr in one write, so that the application's own output cannot split the line.
pub fn print_line(message: &str) {
    // There is nowhere left to report a broken stderr.
    _ = io::stderr().write_all(format!("ze-sim: {message}\n").as_bytes());
}
