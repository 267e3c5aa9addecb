//! How much a launch has to do, from which its time is estimated before it is queued.

use super::DeviceProfile;
use std::time::Duration;

// What one core does in a second, on the slowest chips and in kernels that are far from their peak.
/// A quarter of Tiger Lake's peak.
const OPERATIONS: f64 = 40e9;
/// A quarter of Lunar Lake's peak.
const MATRIX_OPERATIONS: f64 = 500e9;
/// Iris Xe with one channel of memory.
const BYTES: f64 = 4e9;

/// What a whole device copies in a second, over two lanes of PCIe 3.0.
const COPIED_BYTES: f64 = 2e9;

/// An upper estimate. It need only be right to a factor of two or so.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    /// Instructions of one lane each: a multiply-add in F32, or four in bytes.
    pub operations: u64,
    /// Multiply-adds on the matrix units.
    pub matrix_operations: u64,
    /// Read from the device's memory, or written to it.
    pub bytes: u64,
}

impl Work {
    /// Errs on the long side.
    pub fn time_on(self, device: &DeviceProfile) -> Duration {
        let computing = self.operations as f64 / OPERATIONS + self.matrix_operations as f64 / MATRIX_OPERATIONS;
        Duration::from_secs_f64(computing.max(self.bytes as f64 / BYTES) / device.cores as f64)
    }
}

/// Of a copy or a fill. Any may cross the bus, since a card's scratch can lie in host memory.
pub(super) fn time_to_move(bytes: u64) -> Duration {
    Duration::from_secs_f64(bytes as f64 / COPIED_BYTES)
}
