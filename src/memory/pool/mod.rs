//! Blocks cut from larger pieces of memory. A block may be dropped at any time: its bytes are handed out again, or
//! given back to the driver, only after all that had been queued by then has run.

use crate::driver::{Allocation, DeviceSpan, Gpu, PinnedMemory, Reservation, Ticket};
use crate::error::{Error, Result};
use parking_lot::Mutex;
use range_alloc::RangeAllocator;
use std::{collections::VecDeque, mem, ops::Range, sync::Arc};
use tracing::debug;

#[cfg(test)]
#[allow(unsafe_code)]
mod tests;

/// How many bytes of addresses a virtual pool reserves.
const ADDRESSES: u64 = 32 << 30;
const SMALLEST_SLAB: u64 = 2 << 20;
const ALIGNMENT: u64 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// One range of device addresses, mapped as far as it is used. If mapping fails, the pool goes on as `Plain`.
    Virtual,
    /// Ordinary device allocations.
    Plain,
    /// Pinned host memory.
    Pinned,
}

enum Backing {
    Virtual(Reservation),
    Plain(Allocation),
    Pinned(PinnedMemory),
}

struct Slab {
    backing: Arc<Backing>,
    ranges: RangeAllocator<u64>,
}

#[derive(Clone)]
struct Lease {
    backing: Arc<Backing>,
    range: Range<u64>,
}

pub struct Block {
    lease: Lease,
    dropped: Arc<Mutex<Vec<Lease>>>,
}

impl Block {
    pub fn size(&self) -> u64 {
        self.lease.range.end - self.lease.range.start
    }

    /// Nothing for host memory that kernels cannot use.
    pub fn span(&self) -> Option<DeviceSpan> {
        let whole = match &*self.lease.backing {
            Backing::Virtual(reservation) => return reservation.span(&self.lease.range),
            Backing::Plain(allocation) => allocation.span(),
            Backing::Pinned(memory) => memory.span()?,
        };
        Some(whole.part(self.lease.range.start, self.size()))
    }

    /// The memory that holds a block of a pinned pool, and the block's offset in it.
    pub fn pinned(&self) -> (&PinnedMemory, u64) {
        let Backing::Pinned(memory) = &*self.lease.backing else { panic!("the block is not of a pinned pool") };
        (memory, self.lease.range.start)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.dropped.lock().push(self.lease.clone());
    }
}

impl Slab {
    fn new(backing: Backing, size: u64) -> Self {
        Self { backing: Arc::new(backing), ranges: RangeAllocator::new(0..size) }
    }

    /// Nothing if the slab has no such room, or `is_usable` declines it.
    fn cut(&mut self, size: u64, is_usable: impl FnOnce(&Backing, &Range<u64>) -> bool) -> Option<Lease> {
        let range = self.ranges.allocate_range(size).ok()?;
        if !is_usable(&self.backing, &range) {
            self.ranges.free_range(range);
            return None;
        }
        Some(Lease { backing: self.backing.clone(), range })
    }
}

/// Dropped blocks whose bytes are free once the ticket is done.
struct InFlight {
    ticket: Ticket,
    leases: Vec<Lease>,
}

pub struct Pool {
    gpu: Gpu,
    source: Source,
    slabs: Vec<Slab>,
    dropped: Arc<Mutex<Vec<Lease>>>,
    /// Dropped blocks that queued work may still use, the oldest first.
    in_flight: VecDeque<InFlight>,
}

impl Pool {
    pub fn new(gpu: Gpu, source: Source) -> Self {
        Self { gpu, source, slabs: Vec::new(), dropped: Arc::default(), in_flight: VecDeque::new() }
    }

    pub fn take(&mut self, size: u64) -> Result<Block> {
        let size = size.max(1).next_multiple_of(ALIGNMENT);
        self.reclaim(|gpu, ticket| gpu.is_done(ticket))?;
        let mut lease = self.cut(size);
        if lease.is_none() {
            self.reclaim_all()?;
            lease = self.cut(size);
        }
        let lease = match lease {
            Some(lease) => lease,
            None => self.grow(size)?,
        };
        Ok(Block { lease, dropped: self.dropped.clone() })
    }

    /// Frees all memory that no block uses.
    pub fn trim(&mut self) -> Result<()> {
        self.reclaim_all()?;
        self.slabs.retain(|Slab { backing, ranges }| match &**backing {
            Backing::Virtual(reservation) => {
                let overlap = |a: &Range<u64>, b: Range<u64>| a.start < b.end && b.start < a.end;
                reservation.retain(|mapping| ranges.allocated_ranges().any(|range| overlap(mapping, range)));
                true
            }
            _ => !ranges.is_empty(),
        });
        Ok(())
    }

    fn reclaim_all(&mut self) -> Result<()> {
        self.reclaim(|gpu, ticket| gpu.wait(ticket).map(|()| true))
    }

    fn reclaim(&mut self, has_run: impl Fn(&Gpu, Ticket) -> Result<bool>) -> Result<()> {
        // The lock keeps out a block that is dropped after the flush.
        let mut dropped = self.dropped.lock();
        if !dropped.is_empty() {
            self.in_flight.push_back(InFlight { ticket: self.gpu.flush()?, leases: mem::take(&mut dropped) });
        }
        drop(dropped);
        while let Some(InFlight { ticket, leases }) = self.in_flight.front_mut()
            && has_run(&self.gpu, *ticket)?
        {
            for Lease { backing, range } in leases.drain(..) {
                let slab = self.slabs.iter_mut().find(|slab| Arc::ptr_eq(&slab.backing, &backing));
                slab.expect("a slab stays while it has blocks").ranges.free_range(range);
            }
            self.in_flight.pop_front();
        }
        Ok(())
    }

    /// Takes a range from memory that the pool holds already.
    fn cut(&mut self, size: u64) -> Option<Lease> {
        let has_memory = |backing: &Backing, range: &Range<u64>| match backing {
            Backing::Virtual(reservation) => reservation.span(range).is_some(),
            _ => true,
        };
        self.slabs.iter_mut().find_map(|slab| slab.cut(size, has_memory))
    }

    fn grow(&mut self, size: u64) -> Result<Lease> {
        self.trim()?;
        if self.source == Source::Virtual {
            match self.map(size) {
                Ok(lease) => return Ok(lease),
                // Ordinary allocations would not fit either.
                Err(error @ Error::NotFree { .. }) => return Err(error),
                Err(error) => {
                    debug!("scratch is made of ordinary allocations: {error}");
                    self.source = Source::Plain;
                }
            }
        }
        let slab_size = size.next_multiple_of(SMALLEST_SLAB);
        let backing = match self.source {
            Source::Pinned => Backing::Pinned(self.gpu.allocate_pinned(slab_size)?),
            _ => Backing::Plain(self.gpu.allocate(slab_size)?),
        };
        self.slabs.push(Slab::new(backing, slab_size));
        Ok(self.cut(size).expect("the new slab is large enough"))
    }

    /// A virtual pool's one slab is its reservation.
    fn map(&mut self, size: u64) -> Result<Lease> {
        if self.slabs.is_empty() {
            self.slabs.push(Slab::new(Backing::Virtual(Reservation::new(&self.gpu, ADDRESSES)?), ADDRESSES));
        }
        let mut failure = Error::Invalid("the reserved addresses are used up".into());
        let lease = self.slabs[0].cut(size, |backing, range| match backing {
            Backing::Virtual(reservation) => reservation.cover(range).map_err(|error| failure = error).is_ok(),
            _ => false,
        });
        lease.ok_or(failure)
    }
}
