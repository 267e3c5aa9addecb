//! An open device, and memory that stays alive for as long as queued work may use it.

use super::{Code, Driver, Launch, MemoryKind, Program, Recording, Ticket, wait};
use crate::error::Result;
use std::{ops::Range, ptr, sync::Arc};

/// Drivers change to another, less tried way of filling at 4 GiB.
const LARGEST_FILL: u64 = 2 << 30;

/// Bytes inside an [`Allocation`]: the only form in which kernels and copies accept device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceSpan {
    pub(super) address: u64,
    pub(super) size: u64,
}

impl DeviceSpan {
    #[cfg(test)]
    pub fn imagined(range: Range<u64>) -> Self {
        Self { address: range.start, size: range.end - range.start }
    }

    pub fn size(self) -> u64 {
        self.size
    }

    pub fn part(self, offset: u64, size: u64) -> Self {
        assert!(offset <= self.size && size <= self.size - offset, "{size} bytes at {offset} lie outside {self:?}");
        Self { address: self.address + offset, size }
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

/// Everything is queued in one order, so no operation needs to name another.
#[derive(Clone)]
pub struct Gpu(Arc<dyn Driver>);

impl Gpu {
    pub(super) fn new(driver: impl Driver + 'static) -> Self {
        Self(Arc::new(driver))
    }

    fn own(&self, kind: MemoryKind, size: u64) -> Result<Owned> {
        Ok(Owned { address: self.0.allocate(kind, size.max(1))?, size, gpu: self.clone() })
    }

    pub fn allocate(&self, size: u64) -> Result<Allocation> {
        self.own(MemoryKind::Device, size).map(Allocation)
    }

    pub fn allocate_pinned(&self, size: u64) -> Result<PinnedMemory> {
        self.own(MemoryKind::Pinned, size).map(PinnedMemory)
    }

    pub fn build(&self, kernel: &str, code: Code) -> Result<Arc<dyn Program>> {
        self.0.build(kernel, code)
    }

    pub fn copy(&self, to: DeviceSpan, from: DeviceSpan) -> Result<()> {
        // SAFETY: spans lie in allocations, and `part` checks that the target is long enough.
        unsafe { self.0.copy(to.part(0, from.size).address, from.address, from.size) }
    }

    pub fn upload(&self, to: DeviceSpan, from: &PinnedMemory, offset: u64) -> Result<()> {
        // SAFETY: a span lies in an allocation, and `at` checks the pinned range.
        unsafe { self.0.copy(to.address, from.at(offset, to.size), to.size) }
    }

    pub fn download(&self, to: &PinnedMemory, offset: u64, from: DeviceSpan) -> Result<()> {
        // SAFETY: a span lies in an allocation, and `at` checks the pinned range.
        unsafe { self.0.copy(to.at(offset, from.size), from.address, from.size) }
    }

    pub fn fill(&self, span: DeviceSpan, byte: u8) -> Result<()> {
        span.chunks(LARGEST_FILL).try_for_each(|(_, part)| self.0.fill(part, byte))
    }

    pub fn launch(&self, launch: &Launch) -> Result<()> {
        self.0.launch(launch)
    }

    pub fn record(&self, launches: &[Launch]) -> Result<Box<dyn Recording>> {
        self.0.record(launches)
    }

    pub fn flush(&self) -> Result<Ticket> {
        self.0.flush()
    }

    pub fn wait(&self, ticket: Ticket) -> Result<()> {
        wait::until(|| self.0.is_done(ticket))
    }

    pub fn finish(&self) -> Result<()> {
        self.wait(self.flush()?)
    }
}

struct Owned {
    address: u64,
    size: u64,
    gpu: Gpu,
}

impl Drop for Owned {
    fn drop(&mut self) {
        // A device that does not finish may still write here, so its memory is leaked instead.
        if self.gpu.finish().is_ok() {
            // SAFETY: the address is ours, and the queue is empty.
            unsafe { self.gpu.0.free(self.address) }
        }
    }
}

pub struct Allocation(Owned);

impl Allocation {
    pub fn span(&self) -> DeviceSpan {
        DeviceSpan { address: self.0.address, size: self.0.size }
    }

    pub fn range(&self) -> Range<u64> {
        self.0.address..self.0.address + self.0.size
    }
}

/// Host memory that the device copies to and from. Its user waits for a copy before touching the same bytes.
pub struct PinnedMemory(Owned);

impl PinnedMemory {
    pub fn range(&self) -> Range<u64> {
        self.0.address..self.0.address + self.0.size
    }

    fn at(&self, offset: u64, size: u64) -> u64 {
        DeviceSpan { address: self.0.address, size: self.0.size }.part(offset, size).address
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) {
        // SAFETY: `at` checks the range, and no reference into the memory is ever handed out.
        unsafe { ptr::copy(bytes.as_ptr(), self.at(offset, bytes.len() as u64) as *mut u8, bytes.len()) }
    }

    pub fn read(&self, offset: u64, bytes: &mut [u8]) {
        // SAFETY: as in `write`.
        unsafe { ptr::copy(self.at(offset, bytes.len() as u64) as *const u8, bytes.as_mut_ptr(), bytes.len()) }
    }

    pub fn fill(&self, offset: u64, size: u64, byte: u8) {
        // SAFETY: as in `write`.
        unsafe { ptr::write_bytes(self.at(offset, size) as *mut u8, byte, size as usize) }
    }
}
