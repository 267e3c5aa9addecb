//! A range of device addresses that gets memory behind it piece by piece.

use super::ledger::Account;
use super::live_memory::{Access, AllocationId};
use super::{DeviceSpan, Gpu};
use crate::error::Result;
use parking_lot::Mutex;
use std::ops::Range;

/// Every range here is counted from the reservation's start.
pub struct Reservation {
    gpu: Gpu,
    whole: DeviceSpan,
    granule: u64,
    /// In ascending order. Drivers unmap only exactly what they mapped.
    mappings: Mutex<Vec<Range<u64>>>,
}

impl Reservation {
    pub fn new(gpu: &Gpu, size: u64) -> Result<Self> {
        let (address, granule) = gpu.driver().reserve(size)?;
        let whole = DeviceSpan { allocation: AllocationId::new(), address, size };
        Ok(Self { gpu: gpu.clone(), whole, granule, mappings: Mutex::default() })
    }

    /// Nothing unless all of the range is mapped.
    pub fn span(&self, range: &Range<u64>) -> Option<DeviceSpan> {
        self.first_gap(range).is_none().then(|| self.part(range))
    }

    /// Maps what is missing of the range.
    pub fn cover(&self, range: &Range<u64>) -> Result<()> {
        let granules = range.start / self.granule * self.granule..range.end.next_multiple_of(self.granule);
        while let Some(gap) = self.first_gap(&granules) {
            self.gpu.admit(gap.end - gap.start)?;
            // SAFETY: `part` checks that the gap is ours, and a gap is not mapped.
            unsafe { self.gpu.driver().map(&self.part(&gap).range()) }?;
            self.gpu.live_memory().write().insert(self.part(&gap), Access::ReadWrite);
            self.gpu.ledger().hold(Account::Scratch, gap.end - gap.start);
            let mut mappings = self.mappings.lock();
            mappings.push(gap);
            mappings.sort_by_key(|mapping| mapping.start);
        }
        Ok(())
    }

    /// Gives back the mappings that are not needed. Their spans can no longer be used.
    pub fn retain(&self, is_needed: impl Fn(&Range<u64>) -> bool) {
        self.mappings.lock().retain(|mapping| is_needed(mapping) || !self.unmap(self.part(mapping)));
    }

    /// False, with the mapping left as it is, if the device may still be using it.
    fn unmap(&self, mapping: DeviceSpan) -> bool {
        self.gpu.live_memory().write().remove(mapping);
        if !self.gpu.drain() {
            self.gpu.live_memory().write().insert(mapping, Access::ReadWrite);
            return false;
        }
        // SAFETY: this was mapped as one, nothing runs any more, and no more work on it can be queued.
        unsafe { self.gpu.driver().unmap(&mapping.range()) };
        self.gpu.ledger().release(Account::Scratch, mapping.size);
        true
    }

    fn first_gap(&self, range: &Range<u64>) -> Option<Range<u64>> {
        let mut start = range.start;
        for mapping in self.mappings.lock().iter().take_while(|mapping| mapping.start < range.end) {
            if mapping.start > start {
                return Some(start..mapping.start);
            }
            start = start.max(mapping.end);
        }
        (start < range.end).then_some(start..range.end)
    }

    fn part(&self, range: &Range<u64>) -> DeviceSpan {
        self.whole.part(range.start, range.end - range.start)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.retain(|_| false);
        if self.mappings.get_mut().is_empty() {
            // SAFETY: the range is ours, and has no mappings.
            unsafe { self.gpu.driver().unreserve(&self.whole.range()) }
        }
    }
}
