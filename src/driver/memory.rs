//! Memory that stays alive for as long as queued work may use it.

use super::gpu::Reader;
use super::ledger::Account;
use super::live_memory::{Access, AllocationId};
use super::{Gpu, MemoryKind};
use crate::error::Result;
use parking_lot::Mutex;
use std::{collections::HashMap, mem, ops::Range, ptr, slice};

/// Bytes inside an [`Allocation`]: the only form in which kernels and copies accept device memory.
///
/// It does not keep its allocation alive. Queuing work on a span whose memory has been freed panics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceSpan {
    pub(super) allocation: AllocationId,
    pub(super) address: u64,
    pub(super) size: u64,
}

impl DeviceSpan {
    /// Bytes that exist nowhere, for calls that are only looked at. Queuing work on them panics.
    pub fn imagined(range: Range<u64>) -> Self {
        Self { allocation: AllocationId::IMAGINED, address: range.start, size: range.end - range.start }
    }

    pub fn size(self) -> u64 {
        self.size
    }

    pub fn range(self) -> Range<u64> {
        self.address..self.address + self.size
    }

    pub fn part(self, offset: u64, size: u64) -> Self {
        assert!(offset <= self.size && size <= self.size - offset, "{size} bytes at {offset} lie outside {self:?}");
        Self { address: self.address + offset, size, ..self }
    }

    pub fn after(self, offset: u64) -> Self {
        self.part(offset, self.size.saturating_sub(offset))
    }

    /// Consecutive parts of at most `size` bytes, each with its offset.
    pub fn chunks(self, size: u64) -> impl Iterator<Item = (u64, Self)> {
        (0..self.size)
            .step_by(size as usize)
            .map(move |offset| (offset, self.part(offset, size.min(self.size - offset))))
    }
}

struct Owned {
    span: DeviceSpan,
    account: Account,
    gpu: Gpu,
    /// The other devices that have copied from this, by their index.
    readers: Mutex<HashMap<usize, Reader>>,
}

impl Drop for Owned {
    fn drop(&mut self) {
        self.gpu.live_memory().write().remove(self.span);
        // A device that does not finish may still use this, so it is leaked instead, and with it its context.
        if self.gpu.drain() && self.readers.get_mut().values().all(Reader::has_finished) {
            // SAFETY: the address is ours, nothing runs any more, and no more work on it can be queued.
            unsafe { self.gpu.driver().free(self.span.address) }
            self.gpu.ledger().release(self.account, self.span.size);
        } else {
            mem::forget(self.gpu.clone());
        }
    }
}

impl Gpu {
    fn own(&self, kind: MemoryKind, account: Account, size: u64) -> Result<Owned> {
        if kind == MemoryKind::Device {
            self.admit(size)?;
        }
        let address = self.driver().allocate(kind, size.max(1))?;
        self.ledger().hold(account, size);
        let span = DeviceSpan { allocation: AllocationId::new(), address, size };
        let access = if matches!(kind, MemoryKind::Imported(_)) { Access::Read } else { Access::ReadWrite };
        self.live_memory().write().insert(span, access);
        Ok(Owned { span, account, gpu: self.clone(), readers: Mutex::default() })
    }

    /// Memory for our own use.
    pub fn allocate(&self, size: u64) -> Result<Allocation> {
        self.own(MemoryKind::Device, Account::Scratch, size).map(Allocation)
    }

    /// Memory that ggml asked for.
    pub fn allocate_buffer(&self, size: u64) -> Result<Allocation> {
        self.own(MemoryKind::Device, Account::Buffers, size).map(Allocation)
    }

    pub fn allocate_pinned(&self, size: u64) -> Result<PinnedMemory> {
        self.own(MemoryKind::Pinned, Account::Pinned, size).map(PinnedMemory)
    }

    /// Lets the device read the pages around the bytes in place. They start at [`ExternalBytes::offset_in_page`].
    pub fn import(&self, external: ExternalBytes) -> Result<Allocation> {
        let first_page = external.address() - external.offset_in_page();
        let size = (external.offset_in_page() + external.bytes.len() as u64).next_multiple_of(PAGE_BYTES);
        self.own(MemoryKind::Imported(first_page), Account::Pinned, size).map(Allocation)
    }
}

const PAGE_BYTES: u64 = 4096;

/// The application's own bytes, such as a mapped model file, with its promise that they outlast an import.
#[derive(Clone, Copy)]
pub struct ExternalBytes<'a> {
    bytes: &'a [u8],
}

impl<'a> ExternalBytes<'a> {
    /// # Safety
    /// The bytes must stay mapped and unchanged until every allocation that [`Gpu::import`] makes of them is dropped,
    /// which may be long after `'a`.
    pub unsafe fn new(bytes: &'a [u8]) -> Self {
        Self { bytes }
    }

    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    pub fn address(self) -> u64 {
        self.bytes.as_ptr() as u64
    }

    pub fn offset_in_page(self) -> u64 {
        self.address() % PAGE_BYTES
    }
}

pub struct Allocation(Owned);

impl Allocation {
    pub fn span(&self) -> DeviceSpan {
        self.0.span
    }

    pub(super) fn note_reader(&self, index: usize, reader: Reader) {
        self.0.readers.lock().insert(index, reader);
    }

    pub(super) fn gpu(&self) -> &Gpu {
        &self.0.gpu
    }
}

/// Host memory that the device copies to and from. Those copies run whenever the queue reaches them, so it is `unsafe`
/// for the CPU to touch it.
pub struct PinnedMemory(Owned);

impl PinnedMemory {
    pub fn range(&self) -> Range<u64> {
        self.0.span.range()
    }

    /// Nothing where kernels cannot use host memory.
    pub fn span(&self) -> Option<DeviceSpan> {
        self.0.gpu.driver().kernels_reach_pinned_memory().then_some(self.0.span)
    }

    /// For copies, which reach pinned memory on every driver.
    pub(super) fn part(&self, offset: u64, size: u64) -> DeviceSpan {
        self.0.span.part(offset, size)
    }

    /// # Safety
    /// Neither queued work nor another thread may write these bytes during the call.
    pub unsafe fn inspect<T>(&self, offset: u64, size: u64, look: impl FnOnce(&[u8]) -> T) -> T {
        // SAFETY: `part` checks the range, and the caller keeps writes away from it.
        look(unsafe { slice::from_raw_parts(self.part(offset, size).address as *const u8, size as usize) })
    }

    /// # Safety
    /// Neither queued work nor any other code may use these bytes during the call.
    pub unsafe fn edit(&self, offset: u64, size: u64, change: impl FnOnce(&mut [u8])) {
        // SAFETY: `part` checks the range, and the caller keeps all else away from it.
        change(unsafe { slice::from_raw_parts_mut(self.part(offset, size).address as *mut u8, size as usize) })
    }

    /// # Safety
    /// No other code may use these bytes during the call. A queued copy to them may overwrite the fill.
    pub unsafe fn fill(&self, offset: u64, size: u64, byte: u8) {
        // SAFETY: `part` checks the range, and the caller keeps other code away from it.
        unsafe { ptr::write_bytes(self.part(offset, size).address as *mut u8, byte, size as usize) }
    }
}
