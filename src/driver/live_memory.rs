//! Which of a device's memory is still allocated.
//!
//! A [`DeviceSpan`] is a plain value, and may outlive its allocation. So every span is looked up here as its work is
//! queued. Memory leaves this table before the queue is drained and the memory is freed, so work either runs before the
//! free or is refused.

use super::DeviceSpan;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

/// Names one allocation or reservation. Unlike an address, it is never used again, on any device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AllocationId(u64);

impl AllocationId {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    /// No allocation has this id.
    pub(crate) const IMAGINED: Self = Self(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Read,
    ReadWrite,
}

/// A whole allocation, or one mapping of a reservation.
struct Region {
    end: u64,
    access: Access,
}

#[derive(Default)]
pub struct LiveMemory {
    /// By allocation and first address.
    regions: BTreeMap<(AllocationId, u64), Region>,
    removals: u64,
}

impl LiveMemory {
    pub fn insert(&mut self, span: DeviceSpan, access: Access) {
        self.regions.insert((span.allocation, span.address), Region { end: span.range().end, access });
    }

    /// Takes what one `insert` was given.
    pub fn remove(&mut self, span: DeviceSpan) {
        self.regions.remove(&(span.allocation, span.address));
        self.removals += 1;
    }

    /// Spans that have passed [`Self::check`] stay valid for as long as this count stays the same.
    pub fn removals(&self) -> u64 {
        self.removals
    }

    fn allows(&self, span: DeviceSpan, access: Access) -> bool {
        // A span of a reservation may run through several mappings.
        let mut address = span.address;
        while address < span.range().end {
            match self.regions.range((span.allocation, 0)..=(span.allocation, address)).next_back() {
                Some((_, region)) if address < region.end && access <= region.access => address = region.end,
                _ => return false,
            }
        }
        true
    }

    /// Panics unless the device may use the span in this way, since anything else is a bug in a layer above.
    pub fn check(&self, span: DeviceSpan, access: Access) {
        assert!(self.allows(span, access), "{span:?} was freed, is another device's, or allows no {access:?}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allocation(address: u64, size: u64) -> DeviceSpan {
        DeviceSpan { allocation: AllocationId::new(), address, size }
    }

    #[test]
    fn a_span_dies_with_its_allocation_even_if_the_address_is_used_again() {
        let (mut live, first, second) = (LiveMemory::default(), allocation(4096, 100), allocation(4096, 100));
        live.insert(first, Access::ReadWrite);
        assert!(live.allows(first.after(99), Access::ReadWrite));
        live.remove(first);
        live.insert(second, Access::Read);
        assert!(!live.allows(first.after(99), Access::Read));
        assert!(live.allows(second, Access::Read) && !live.allows(second, Access::ReadWrite));
    }

    #[test]
    fn a_span_of_a_reservation_needs_every_mapping_under_it() {
        let (mut live, reserved) = (LiveMemory::default(), allocation(4096, 400));
        for offset in [0, 100, 200] {
            live.insert(reserved.part(offset, 100), Access::ReadWrite);
        }
        assert!(live.allows(reserved.part(50, 250), Access::ReadWrite));
        assert!(!live.allows(reserved.part(50, 251), Access::Read));
        live.remove(reserved.part(100, 100));
        assert!(!live.allows(reserved.part(50, 250), Access::Read));
        assert!(live.allows(reserved.part(200, 100), Access::Read));
    }
}
