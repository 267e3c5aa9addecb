//! A ring of pinned slots through which ordinary host memory reaches the device. The driver never sees the host's
//! own pointers, so they may be mapped files, and may go away as soon as a call returns.

use crate::driver::{DeviceSpan, Gpu, PinnedMemory, Ticket};
use crate::error::Result;

pub const SLOT_BYTES: u64 = 8 << 20;
const SLOTS: usize = 4;
const ALIGNMENT: u64 = 128;

#[derive(Default)]
struct Slot {
    memory: Option<PinnedMemory>,
    /// Done once the slot may be filled again.
    last_use: Ticket,
}

pub struct Staging {
    gpu: Gpu,
    slots: [Slot; SLOTS],
    current: usize,
    used: u64,
}

impl Staging {
    pub fn new(gpu: Gpu) -> Self {
        Self { gpu, slots: Default::default(), current: 0, used: 0 }
    }

    /// Room for at most a slot's worth of bytes, that no queued copy uses.
    fn reserve(&mut self, size: u64) -> Result<(&Gpu, &PinnedMemory, u64)> {
        if self.used + size > SLOT_BYTES {
            self.slots[self.current].last_use = self.gpu.flush()?;
            let next = (self.current + 1) % SLOTS;
            self.gpu.wait(self.slots[next].last_use)?;
            (self.current, self.used) = (next, 0);
        }
        let slot = &mut self.slots[self.current].memory;
        let memory = slot.take().map_or_else(|| self.gpu.allocate_pinned(SLOT_BYTES), Ok)?;
        let offset = self.used;
        self.used += size.next_multiple_of(ALIGNMENT);
        Ok((&self.gpu, slot.insert(memory), offset))
    }

    /// Queues a copy of what `fill` writes at the offset that it is given.
    pub fn upload(&mut self, to: DeviceSpan, fill: impl FnOnce(&PinnedMemory, u64)) -> Result<()> {
        let (gpu, memory, offset) = self.reserve(to.size())?;
        fill(memory, offset);
        gpu.upload(to, memory, offset)
    }

    /// Waits for a copy, which `take` then finds at the offset that it is given.
    pub fn download(&mut self, from: DeviceSpan, take: impl FnOnce(&PinnedMemory, u64)) -> Result<()> {
        let (gpu, memory, offset) = self.reserve(from.size())?;
        gpu.download(memory, offset, from)?;
        gpu.finish()?;
        take(memory, offset);
        // The queue is empty, so the whole slot is free.
        self.used = 0;
        Ok(())
    }
}
