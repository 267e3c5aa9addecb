//! Simulated time, and i915's watchdog.
//!
//! A command's length follows from what any driver sees: the size of its grid, or its bytes. The host is infinitely
//! fast, so its time passes only in waits, and the backlog is as long as the program could ever make it.

use std::sync::Arc;
use std::time::Duration;

use super::Device;
use super::schedule::Step;
use crate::command::{Command, MemoryKind};
use crate::report::{REPORT, Total};

/// The default of Linux's `CONFIG_DRM_I915_REQUEST_TIMEOUT`.
const WATCHDOG: Duration = Duration::from_secs(20);

const COMMAND_NANOSECONDS: u64 = 5000;
/// On one lane of a vector engine.
const ITEM_NANOSECONDS: u64 = 250;
const DEVICE_BYTES_A_NANOSECOND: u64 = 16;
const BUS_BYTES_A_NANOSECOND: u64 = 4;

fn length(command: &Command, device: Device) -> Duration {
    let nanoseconds = match *command {
        Command::Launch(ref launch) => {
            let items = launch.global_size.iter().fold(1, |items, &size| u64::saturating_mul(items, size as u64));
            let lanes = device.engines() * device.chip.sub_group_sizes[0];
            items.div_ceil(lanes.into()).saturating_mul(ITEM_NANOSECONDS)
        }
        Command::Copy { destination, source, bytes }
            if (destination.kind, source.kind) == (MemoryKind::Device, MemoryKind::Device) =>
        {
            2 * bytes as u64 / DEVICE_BYTES_A_NANOSECOND
        }
        Command::Copy { bytes, .. } | Command::CopyFromPeer { bytes, .. } => bytes as u64 / BUS_BYTES_A_NANOSECOND,
        Command::Fill { bytes, .. } => bytes as u64 / DEVICE_BYTES_A_NANOSECOND,
        Command::Timestamp { .. } => 0,
    };
    Duration::from_nanos(nanoseconds.saturating_add(COMMAND_NANOSECONDS))
}

/// One queue's time.
#[derive(Default)]
pub struct Clock {
    host: Duration,
    /// When the device will have done with all that was submitted.
    device: Duration,
}

impl Clock {
    /// Books the time of a submission, and says when it ends. If the watchdog ends it, the commands that come too late
    /// are taken out, and the answer is `None`.
    pub fn book(&mut self, device: Device, steps: &mut [Step]) -> Option<Duration> {
        let start = self.device.max(self.host);
        let deadline = if device.chip.is_on_i915 { self.host + WATCHDOG } else { Duration::MAX };
        let (mut end, mut is_cancelled) = (start, false);
        for step in steps {
            let Step::Chain(commands) = step else { continue };
            let mut in_time = 0;
            for command in commands.iter() {
                end += length(command, device);
                in_time += usize::from(end <= deadline);
            }
            if in_time < commands.len() {
                *commands = Arc::new(commands[..in_time].to_vec());
                is_cancelled = true;
            }
        }
        self.device = end.min(deadline);

        let mut report = REPORT.lock();
        report.add(Total::BusyMicroseconds, (self.device - start).as_micros() as usize);
        report.raise(Total::BacklogMicroseconds, (self.device - self.host).as_micros() as usize);
        report.add(Total::Cancelled, is_cancelled.into());
        (!is_cancelled).then_some(end)
    }

    /// With `None`, for cancelled work, the host waits until the device is idle.
    pub fn wait_until(&mut self, end: Option<Duration>) {
        self.host = self.host.max(end.unwrap_or(self.device));
    }
}
