//! Copies and fills, in pieces that every driver can take.

use super::{Allocation, DeviceSpan, Gpu, PinnedMemory, work};
use crate::error::Result;
use std::mem;

/// Longer copies and fills are cut into pieces of this size. The backlog can be limited only between pieces, and at
/// 4 GiB Intel's drivers change to another, less tried kernel.
const LARGEST_TRANSFER: u64 = 512 << 20;

impl Gpu {
    /// # Safety
    /// Both ranges must stay valid until the queue has done with them, even if this fails halfway.
    unsafe fn transfer(&self, to: u64, from: u64, size: u64) -> Result<()> {
        for offset in (0..size).step_by(LARGEST_TRANSFER as usize) {
            let size = LARGEST_TRANSFER.min(size - offset);
            // SAFETY: the piece lies in the caller's ranges.
            self.paced(work::time_to_move(size, self.profile()), || unsafe {
                self.driver().copy(to + offset, from + offset, size)
            })?;
        }
        Ok(())
    }

    pub fn copy(&self, to: DeviceSpan, from: DeviceSpan) -> Result<()> {
        // SAFETY: spans lie in allocations, and `part` checks that the target is long enough.
        unsafe { self.transfer(to.part(0, from.size).address, from.address, from.size) }
    }

    pub fn upload(&self, to: DeviceSpan, from: &PinnedMemory, offset: u64) -> Result<()> {
        // SAFETY: a span lies in an allocation, and `at` checks the pinned range.
        unsafe { self.transfer(to.address, from.at(offset, to.size), to.size) }
    }

    pub fn download(&self, to: &PinnedMemory, offset: u64, from: DeviceSpan) -> Result<()> {
        // SAFETY: a span lies in an allocation, and `at` checks the pinned range.
        unsafe { self.transfer(to.at(offset, from.size), from.address, from.size) }
    }

    /// Waits for the copy.
    pub fn upload_unpinned(&self, to: DeviceSpan, from: Vec<u8>) -> Result<()> {
        let to = to.part(0, from.len() as u64);
        // SAFETY: a span lies in an allocation, and `outlast` keeps the bytes.
        let queued = unsafe { self.transfer(to.address, from.as_ptr() as u64, to.size) };
        self.outlast(queued, from).map(drop)
    }

    /// Waits for the copy.
    pub fn download_unpinned(&self, from: DeviceSpan) -> Result<Vec<u8>> {
        let mut bytes = vec![0; from.size as usize];
        // SAFETY: as in `upload_unpinned`.
        let queued = unsafe { self.transfer(bytes.as_mut_ptr() as u64, from.address, from.size) };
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

    /// Copies from the start of another device's allocation. Its owner waits for the copy before changing it.
    pub fn copy_from_peer(&self, to: DeviceSpan, from: &Allocation) -> Result<()> {
        from.note_reader(self.index(), self.as_reader());
        for (offset, piece) in to.chunks(LARGEST_TRANSFER) {
            let source = from.span().part(offset, piece.size);
            // SAFETY: spans lie in allocations, `part` checks the length, and `from` outlasts its readers.
            let copy = || unsafe { self.driver().copy_from_peer(piece.address, from.gpu().driver(), source) };
            self.paced(work::time_to_move(piece.size, self.profile()), copy)?;
        }
        Ok(())
    }

    pub fn fill(&self, span: DeviceSpan, byte: u8) -> Result<()> {
        for (_, piece) in span.chunks(LARGEST_TRANSFER) {
            self.paced(work::time_to_move(piece.size, self.profile()), || self.driver().fill(piece, byte))?;
        }
        Ok(())
    }
}
