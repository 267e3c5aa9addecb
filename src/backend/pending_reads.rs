//! Asynchronous reads, which the device copies straight into the application's pinned buffers.
//!
//! ggml's reads cannot fail. So if the device fails first, they are filled with NaN rather than left as they were.

use super::OpenDevice;
use crate::driver::{PinnedMemory, Ticket};
use crate::error::Result;
use crate::memory::Rows;
use std::sync::{Arc, Weak};

/// Reads as NaN in every float type.
pub const POISON: u8 = 0xff;

/// The reads that were queued, and that no wait has confirmed yet.
#[derive(Default)]
pub struct PendingReads(Vec<PendingRead>);

struct PendingRead {
    ticket: Ticket,
    memory: Weak<PinnedMemory>,
    offset: u64,
    size: u64,
}

impl PendingReads {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn confirm(&mut self, done: Ticket) {
        self.0.retain(|read| read.ticket > done);
    }

    pub fn poison(&mut self) {
        for read in self.0.drain(..) {
            if let Some(memory) = read.memory.upgrade() {
                // SAFETY: the caller of `read_async` leaves these bytes alone until a wait has ended.
                unsafe { memory.fill(read.offset, read.size, POISON) };
            }
        }
    }
}

impl OpenDevice {
    /// Only queues the copy if `data` is pinned memory of this device, and otherwise reads at once.
    ///
    /// # Safety
    /// Nothing may use `data` until the device has been synchronized, or a later event has been waited for.
    pub unsafe fn read_async(&self, rows: Rows, data: &mut [u8]) -> Result<()> {
        let Some((pinned, offset)) = self.find_pinned(rows, data) else { return self.read(rows, data) };
        let queued = self.transfer(|memory| memory.read_into_pinned(rows.device_range(), &pinned, offset));
        let ticket = queued.and_then(|()| self.flush()).inspect_err(|_| data.fill(POISON))?;
        let read = PendingRead { ticket, memory: Arc::downgrade(&pinned), offset, size: rows.size };
        self.pending_reads.lock().0.push(read);
        Ok(())
    }
}
