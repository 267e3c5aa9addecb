//! How much a launch has to do, from which its time is estimated before it is queued.

use super::DeviceProfile;
use std::time::Duration;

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
        let rates = &device.rates;
        let computing =
            self.operations as f64 / rates.operations + self.matrix_operations as f64 / rates.matrix_operations;
        Duration::from_secs_f64(computing.max(self.bytes as f64 / rates.bytes) / device.cores as f64)
    }
}

/// How long a copy or a fill may take. Any of them may cross the bus, since a card's scratch can lie in host memory.
pub(super) fn time_to_move(bytes: u64, device: &DeviceProfile) -> Duration {
    Duration::from_secs_f64(bytes as f64 / device.rates.copied_bytes)
}
