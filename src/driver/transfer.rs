//! Copies and fills, in pieces that every driver can take.

use super::live_memory::{Access, LiveMemory};
use super::{Allocation, DeviceSpan, Gpu, PinnedMemory, work};
use crate::error::{Result, catching};
use bytemuck::Pod;
use std::mem;

/// Longer copies and fills are cut into pieces of this size. The backlog can be limited only between pieces, and at
/// 4 GiB Intel's drivers change to another, less tried kernel.
const LARGEST_TRANSFER: u64 = 512 << 20;

impl Gpu {
    /// # Safety
    /// Each range must be a span that `check` checks, or else memory that stays valid until the queue has done with it,
    /// even if this fails halfway.
    unsafe fn transfer(&self, to: u64, from: u64, size: u64, check: impl Fn(&LiveMemory)) -> Result<()> {
        for offset in (0..size).step_by(LARGEST_TRANSFER as usize) {
            let size = LARGEST_TRANSFER.min(size - offset);
            self.paced(work::time_to_move(size, self.profile()), |live| {
                check(live);
                // SAFETY: the piece lies in the caller's ranges.
                unsafe { self.driver().copy(to + offset, from + offset, size) }
            })?;
        }
        Ok(())
    }

    /// Copies all of `from` to the start of `to`.
    pub fn copy(&self, to: DeviceSpan, from: DeviceSpan) -> Result<()> {
        let to = to.part(0, from.size);
        let check = |live: &LiveMemory| {
            live.check(to, Access::ReadWrite);
            live.check(from, Access::Read);
        };
        // SAFETY: both spans are checked.
        unsafe { self.transfer(to.address, from.address, from.size, check) }
    }

    pub fn upload(&self, to: DeviceSpan, from: &PinnedMemory, offset: u64) -> Result<()> {
        self.copy(to, from.part(offset, to.size))
    }

    pub fn download(&self, to: &PinnedMemory, offset: u64, from: DeviceSpan) -> Result<()> {
        self.copy(to.part(offset, from.size), from)
    }

    /// Waits for all queued work, and gives the span's contents. It pins memory for each call, so it suits only checks.
    pub fn read<T: Pod>(&self, from: DeviceSpan) -> Result<Vec<T>> {
        let pinned = self.allocate_pinned(from.size)?;
        self.download(&pinned, 0, from)?;
        self.finish()?;
        // SAFETY: nothing else knows this memory, and the copy has finished.
        Ok(unsafe { pinned.inspect(0, from.size, bytemuck::pod_collect_to_vec) })
    }

    /// Waits for the copy.
    pub fn upload_unpinned(&self, to: DeviceSpan, from: Vec<u8>) -> Result<()> {
        let to = to.part(0, from.len() as u64);
        let check = |live: &LiveMemory| live.check(to, Access::ReadWrite);
        // SAFETY: the span is checked, and `outlast` keeps the bytes.
        let queued = catching(|| unsafe { self.transfer(to.address, from.as_ptr() as u64, to.size, check) });
        self.outlast(queued, from).map(drop)
    }

    /// Waits for the copy.
    pub fn download_unpinned(&self, from: DeviceSpan) -> Result<Vec<u8>> {
        let mut bytes = vec![0; from.size as usize];
        let check = |live: &LiveMemory| live.check(from, Access::Read);
        // SAFETY: as in `upload_unpinned`.
        let queued = catching(|| unsafe { self.transfer(bytes.as_mut_ptr() as u64, from.address, from.size, check) });
        self.outlast(queued, bytes)
    }

    /// Keeps memory alive until the queue has done with it, which may be never.
    fn outlast<T>(&self, queued: Result<()>, memory: T) -> Result<T> {
        let Err(error) = queued.and_then(|()| self.finish()) else { return Ok(memory) };
        if !self.drain() {
            mem::forget(memory);
        }
        Err(error)
    }

    /// Whether the driver claims that this device can copy straight from the other's memory.
    pub fn reaches(&self, peer: &Self) -> bool {
        self.driver().reaches(peer.driver())
    }

    /// Copies from the start of another device's allocation. That fails or gives wrong bytes unless
    /// [`Self::reaches`] holds.
    pub fn copy_from_peer(&self, to: DeviceSpan, from: &Allocation) -> Result<()> {
        from.note_reader(self.index(), self.as_reader());
        for (offset, piece) in to.chunks(LARGEST_TRANSFER) {
            let source = from.span().part(offset, piece.size);
            self.paced(work::time_to_move(piece.size, self.profile()), |live| {
                live.check(piece, Access::ReadWrite);
                // SAFETY: the target is checked, `part` checks the source's length, and `from` outlasts its readers.
                unsafe { self.driver().copy_from_peer(piece.address, from.gpu().driver(), source) }
            })?;
        }
        Ok(())
    }

    pub fn fill(&self, span: DeviceSpan, byte: u8) -> Result<()> {
        for (_, piece) in span.chunks(LARGEST_TRANSFER) {
            self.paced(work::time_to_move(piece.size, self.profile()), |live| {
                live.check(piece, Access::ReadWrite);
                self.driver().fill(piece, byte)
            })?;
        }
        Ok(())
    }
}
