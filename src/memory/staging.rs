//! Pinned memory that data passes through on its way to and from the device. The driver never sees the application's
//! own pointers, so they may be mapped files, and may go away as soon as a call returns.
//!
//! Where nothing can be pinned, the bytes pass through ordinary memory of our own, and each copy is waited for.
//!
//! This is the only part of `memory` in which the CPU touches bytes that the device touches too. It relies on the
//! pool: a block is handed out only once no queued work uses its bytes, and then to one owner.

use super::pool::{Block, Pool};
use crate::config;
use crate::driver::{DeviceSpan, Gpu, Ticket};
use crate::error::{Result, if_room};
use std::collections::VecDeque;

pub const SLOT_BYTES: u64 = 8 << 20;
const ALIGNMENT: u64 = 128;

struct Slot {
    block: Block,
    /// Done once the slot may be filled again.
    last_use: Ticket,
}

/// A ring of pinned slots.
pub struct Staging {
    gpu: Gpu,
    /// The current one, which is being filled, comes last.
    slots: VecDeque<Slot>,
    /// How many bytes of the current slot are taken.
    used: u64,
}

impl Staging {
    pub fn new(gpu: Gpu) -> Self {
        Self { gpu, slots: VecDeque::new(), used: 0 }
    }

    pub fn release(&mut self) {
        self.slots.clear();
    }

    /// Moves on to a new slot if the ring may grow, and otherwise waits for the oldest.
    fn next_slot(&mut self, pool: &mut Pool) -> Result<()> {
        if let Some(current) = self.slots.back_mut() {
            current.last_use = self.gpu.flush()?;
        }
        let may_grow = (self.slots.len() as u64) < config::get().staging_slots;
        if may_grow && let Some(block) = if_room(pool.take(SLOT_BYTES))? {
            self.slots.push_back(Slot { block, last_use: Ticket::default() });
        } else if let Some(oldest) = self.slots.front() {
            self.gpu.wait(oldest.last_use)?;
            self.slots.rotate_left(1);
        }
        self.used = 0;
        Ok(())
    }

    /// Takes bytes of the current slot that no queued copy uses, and gives their offset in it. `None` if nothing can be
    /// pinned.
    fn reserve(&mut self, pool: &mut Pool, size: u64) -> Result<Option<u64>> {
        assert!(size <= SLOT_BYTES, "{size} bytes do not fit in a slot");
        if self.slots.is_empty() || self.used + size > SLOT_BYTES {
            self.next_slot(pool)?;
        }
        if self.slots.is_empty() {
            return Ok(None);
        }
        let offset = self.used;
        self.used += size.next_multiple_of(ALIGNMENT);
        Ok(Some(offset))
    }

    fn current_block(&self) -> &Block {
        &self.slots.back().expect("`reserve` has found a slot").block
    }

    /// Queues a copy of what `fill` writes.
    pub fn upload(&mut self, pool: &mut Pool, to: DeviceSpan, fill: impl FnOnce(&mut [u8])) -> Result<()> {
        let Some(offset) = self.reserve(pool, to.size())? else {
            let mut bytes = vec![0; to.size() as usize];
            fill(&mut bytes);
            return self.gpu.upload_unpinned(to, bytes);
        };
        let (memory, start) = self.current_block().pinned();
        // SAFETY: the slot is ours alone, and `reserve` gave bytes that no queued copy uses.
        unsafe { memory.edit(start + offset, to.size(), fill) };
        self.gpu.upload(to, memory, start + offset)
    }

    /// Waits for a copy, and shows it to `take`.
    pub fn download(&mut self, pool: &mut Pool, from: DeviceSpan, take: impl FnOnce(&[u8])) -> Result<()> {
        let Some(offset) = self.reserve(pool, from.size())? else {
            take(&self.gpu.download_unpinned(from)?);
            return Ok(());
        };
        let (memory, start) = self.current_block().pinned();
        self.gpu.download(memory, start + offset, from)?;
        self.gpu.finish()?;
        // SAFETY: the slot is ours alone, and the copy has finished.
        unsafe { memory.inspect(start + offset, from.size(), take) };
        // The queue is empty, so the whole slot is free.
        self.used = 0;
        Ok(())
    }
}

/// Bytes on their way from the device, which need not be waited for at once.
pub struct Download(State);

enum State {
    Queued { gpu: Gpu, block: Block, size: u64, ticket: Ticket },
    Arrived(Vec<u8>),
}

impl Download {
    /// Starts a copy into a block of the pinned pool.
    pub(super) fn queue(gpu: &Gpu, block: Block, from: DeviceSpan) -> Result<Self> {
        assert!(from.size() <= block.size(), "{from:?} does not fit in its block");
        let (memory, start) = block.pinned();
        gpu.download(memory, start, from)?;
        Ok(Self(State::Queued { gpu: gpu.clone(), block, size: from.size(), ticket: gpu.flush()? }))
    }

    pub(super) fn arrived(bytes: Vec<u8>) -> Self {
        Self(State::Arrived(bytes))
    }

    /// Done once the bytes have arrived.
    pub fn ticket(&self) -> Ticket {
        match self.0 {
            State::Queued { ticket, .. } => ticket,
            State::Arrived(_) => Ticket::default(),
        }
    }

    /// Waits for the bytes, and shows them to `look`.
    pub fn inspect<T>(&self, look: impl FnOnce(&[u8]) -> T) -> Result<T> {
        match &self.0 {
            State::Queued { gpu, block, size, ticket } => {
                gpu.wait(*ticket)?;
                let (memory, start) = block.pinned();
                // SAFETY: the block is ours alone, and the copy has finished.
                Ok(unsafe { memory.inspect(start, *size, look) })
            }
            State::Arrived(bytes) => Ok(look(bytes)),
        }
    }
}
