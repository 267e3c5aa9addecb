//! `SYCL_Split`: matrices whose rows are shared out among the devices.
//!
//! A split buffer's addresses have nothing behind them. Each run of rows is an ordinary buffer on its device, and
//! stands for a range of those addresses.

mod mul_mat;

pub use mul_mat::{Workspaces, compute, is_split_mul_mat, supports_split_weights};

use super::{DeviceBuffer, OpenDevice, devices};
use crate::driver::DeviceKind;
use crate::error::{Error, Result};
use crate::ggml::{Location, Tensor};
use crate::memory::Rows;
use crate::process;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{collections::BTreeMap, ops::Range};

/// The made-up addresses of split buffers. No CPU or GPU has real ones in this range.
const ADDRESSES: Range<Location> = 0x4000 << 48..0x7000 << 48;
/// Each device's rows are a multiple of this. That makes whole strips and tiles, so that every device runs its fastest
/// kernels.
const ROW_STEP: u64 = 64;

/// By their first address.
static PARTS: Mutex<BTreeMap<Location, Arc<Part>>> = Mutex::new(BTreeMap::new());

struct Part {
    start: Location,
    buffer: DeviceBuffer,
}

fn parts_in(range: &Range<Location>) -> Vec<Arc<Part>> {
    let mut found = Vec::new();
    for (_, part) in PARTS.lock().range(..range.end).rev() {
        if part.start + part.buffer.size() <= range.start {
            break;
        }
        found.push(part.clone());
    }
    found.reverse();
    found
}

/// Where each device's rows end, as a fraction of all.
#[derive(Clone, Debug, PartialEq)]
pub struct Shares(Vec<f64>);

impl Shares {
    /// Without proportions the rows follow memory, and integrated GPUs get none beside a discrete one, as with layers.
    pub fn new(proportions: &[f32]) -> Self {
        if let Some(shares) = Self::of(proportions.iter().copied().map(f64::from)) {
            return shares;
        }
        let has_discrete = devices().iter().any(|device| device.info().kind == DeviceKind::Discrete);
        let by_memory = devices().iter().map(|device| {
            let is_used = device.info().kind == DeviceKind::Discrete || !has_discrete;
            if is_used { device.info().memory.max(1) as f64 } else { 0.0 }
        });
        Self::of(by_memory).expect("there is a device")
    }

    /// Only positive, finite proportions count. Nothing if there are none.
    fn of(proportions: impl Iterator<Item = f64>) -> Option<Self> {
        let (mut ends, mut total) = (Vec::new(), 0.0);
        for proportion in proportions {
            if proportion.is_finite() && proportion > 0.0 {
                total += proportion;
            }
            ends.push(total);
        }
        (total > 0.0).then(|| Self(ends.into_iter().map(|end| end / total).collect()))
    }

    /// Each device's rows, which may be none.
    fn divide(&self, rows: u64) -> Vec<Range<u64>> {
        let (mut ranges, mut start) = (Vec::new(), 0);
        for &fraction in &self.0 {
            let nearest_step = (fraction * rows as f64 / ROW_STEP as f64).round() as u64 * ROW_STEP;
            let end = if fraction < 1.0 { nearest_step.min(rows) } else { rows };
            ranges.push(start..end);
            start = end;
        }
        ranges
    }
}

pub struct SplitBuffer {
    range: Range<Location>,
    shares: Shares,
}

impl SplitBuffer {
    /// The devices' memory is allocated tensor by tensor, in [`Self::init_tensor`].
    pub fn new(shares: Shares, size: u64) -> Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(ADDRESSES.start);
        let advance =
            |start: u64| start.checked_add(size.checked_next_multiple_of(4096)?).filter(|end| *end < ADDRESSES.end);
        let start = NEXT.fetch_update(Ordering::Relaxed, Ordering::Relaxed, advance);
        let start = start.map_err(|_| Error::Invalid(format!("a split buffer cannot hold {size} bytes")))?;
        Ok(Self { range: start..start + size, shares })
    }

    pub fn base(&self) -> Location {
        self.range.start
    }

    pub fn init_tensor(&self, tensor: &Tensor) -> Result<()> {
        process::refuse_if_forked()?;
        if !tensor.is_contiguous() {
            return Err(Error::Invalid(format!("{tensor:?} cannot be split, since its rows are not contiguous")));
        }
        forget(&tensor.range());
        for (device, rows) in devices().iter().zip(self.shares.divide(tensor.rows())) {
            let (offset, size) = (rows.start * tensor.row_bytes(), (rows.end - rows.start) * tensor.row_bytes());
            if size > 0 {
                let buffer = DeviceBuffer::new(device, size).map_err(|error| {
                    Error::Invalid(format!("cannot allocate SYCL{}'s rows of {tensor:?}: {error}", device.index))
                })?;
                let start = tensor.location + offset;
                PARTS.lock().insert(start, Arc::new(Part { start, buffer }));
            }
        }
        Ok(())
    }

    pub fn clear(&self, byte: u8) -> Result<()> {
        parts_in(&self.range).iter().try_for_each(|part| part.buffer.clear(byte))
    }

    /// Calls `visit` for each device that holds some of the range, with those bytes on the device and their offsets in
    /// the range. If one device fails, the others are still visited.
    pub fn visit(
        range: Range<Location>,
        mut visit: impl FnMut(&OpenDevice, Rows, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let mut outcome = Ok(());
        for part in parts_in(&range) {
            let (start, end) = (range.start.max(part.start), range.end.min(part.start + part.buffer.size()));
            let bytes = Rows::single(part.buffer.base() + (start - part.start), end - start);
            let offsets = (start - range.start) as usize..(end - range.start) as usize;
            outcome = outcome.and(visit(&part.buffer.device, bytes, offsets));
        }
        outcome
    }
}

/// Freeing a part waits for its device. `part` keeps each one alive until the lock has been released.
fn forget(range: &Range<Location>) {
    for part in parts_in(range) {
        PARTS.lock().remove(&part.start);
    }
}

impl Drop for SplitBuffer {
    fn drop(&mut self) {
        forget(&self.range);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn divided(proportions: &[f64], rows: u64) -> Vec<Range<u64>> {
        Shares::of(proportions.iter().copied()).unwrap().divide(rows)
    }

    #[test]
    fn every_row_goes_to_one_device_and_none_to_a_device_without_a_share() {
        assert_eq!(divided(&[2.0, 5.0], 4096), [0..1152, 1152..4096]);
        assert_eq!(divided(&[1.0, 1.0, 0.0], 1001), [0..512, 512..1001, 1001..1001]);
        assert_eq!(divided(&[0.0, 9.0, 1.0], 100), [0..0, 0..64, 64..100]);
        assert_eq!(divided(&[f64::NAN, 99.0, -1.0, 1.0], 40), [0..0, 0..40, 40..40, 40..40]);
        assert_eq!(Shares::of([0.0, f64::INFINITY].into_iter()), None);
    }
}
