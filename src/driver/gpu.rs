//! An open device: its one queue, and the waits for it.

use super::backlog::{Backlog, Remedy};
use super::ledger::Ledger;
use super::{
    Allocation, Code, DeviceInfo, DeviceKind, DeviceSpan, Driver, Launch, PinnedMemory, Program, Ticket, Work,
};
use super::{wait, work};
use crate::config;
use crate::error::{Error, Result};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::{mem, ops::Range, time::Duration};

/// Of one copy or fill. NVIDIA's OpenCL has hung in a fill of 2 GiB, and Intel's drivers change to another, less tried
/// kernel at 4 GiB.
const LARGEST_TRANSFER: u64 = 512 << 20;

/// Everything is queued in one order, so no operation needs to name another.
#[derive(Clone)]
pub struct Gpu(Arc<Shared>);

struct Shared {
    driver: Box<dyn Driver>,
    info: DeviceInfo,
    ledger: Ledger,
    /// Never held during a wait.
    backlog: Mutex<Backlog>,
    /// The last ticket that was seen to be done.
    done: AtomicU64,
    /// Once a wait has run out of time, no other is begun.
    is_stuck: Arc<AtomicBool>,
}

/// Another device that has read an allocation. It does not keep that device open.
pub(super) struct Reader {
    device: Weak<Shared>,
    is_stuck: Arc<AtomicBool>,
}

impl Reader {
    /// Waits, as [`Gpu::drain`] does. A device that was closed has drained, unless it was stuck.
    pub fn has_finished(&self) -> bool {
        self.device.upgrade().map_or_else(|| !self.is_stuck.load(Ordering::Relaxed), |device| device.drain())
    }
}

impl Shared {
    /// Each ticket gets the whole timeout, so a long queue that moves is not taken for a lost device.
    fn wait(&self, ticket: Ticket) -> Result<()> {
        for next in self.done.load(Ordering::Acquire) + 1..=ticket.0 {
            if self.is_stuck.load(Ordering::Relaxed) || !wait::until(|| self.driver.is_done(Ticket(next)))? {
                self.is_stuck.store(true, Ordering::Relaxed);
                let seconds = config::get().timeout;
                return Err(Error::Faulty(format!("the device has not answered for {seconds} s (GGML_SYCL_TIMEOUT)")));
            }
            self.done.fetch_max(next, Ordering::Release);
        }
        Ok(())
    }

    fn flush(&self) -> Result<Ticket> {
        // The lock keeps out work that is queued after the flush.
        let mut backlog = self.backlog.lock();
        let ticket = self.driver.flush()?;
        backlog.close_batch(ticket);
        Ok(ticket)
    }

    fn drain(&self) -> bool {
        // A second attempt outlasts a driver that ran out of memory for a moment.
        (0..2).any(|_| {
            let last = self.flush().ok().or_else(|| self.driver.submitted());
            last.is_some_and(|last| matches!(self.wait(last), Ok(()) | Err(Error::Lost { .. })))
        })
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.drain();
    }
}

impl Gpu {
    pub(super) fn new(driver: impl Driver, info: &DeviceInfo, index: usize) -> Self {
        let (backlog, done, is_stuck) = Default::default();
        let (driver, ledger) = (Box::new(driver), Ledger::new(index));
        Self(Arc::new(Shared { driver, info: info.clone(), ledger, backlog, done, is_stuck }))
    }

    pub(super) fn driver(&self) -> &dyn Driver {
        &*self.0.driver
    }

    pub(super) fn ledger(&self) -> &Ledger {
        &self.0.ledger
    }

    /// The device's number in logs.
    pub fn index(&self) -> usize {
        self.0.ledger.device
    }

    /// The bytes of device memory that we hold.
    pub fn allocated(&self) -> u64 {
        self.0.ledger.on_device()
    }

    /// Drivers move what does not fit to the host's memory without a word, and everything then crawls.
    pub(super) fn admit(&self, size: u64) -> Result<()> {
        if self.0.info.kind != DeviceKind::Discrete || !config::get().check_free_memory {
            return Ok(());
        }
        let free = self.0.info.free_memory(self.driver().free_memory(), self.allocated());
        if size <= free { Ok(()) } else { Err(Error::NotFree { free }) }
    }

    pub fn build(&self, kernel: &str, code: Code) -> Result<Arc<dyn Program>> {
        self.driver().build(kernel, code)
    }

    pub(super) fn estimate(&self, work: Work) -> Duration {
        work.time_on(&self.0.info.capabilities)
    }

    /// Waits until the backlog has room for work of this length, which `queue` then gives the driver. All work goes
    /// through here.
    pub(super) fn paced(&self, time: Duration, queue: impl FnOnce() -> Result<()>) -> Result<()> {
        loop {
            let done = Ticket(self.0.done.load(Ordering::Acquire));
            let Some(remedy) = self.0.backlog.lock().remedy(time, done) else { break };
            match remedy {
                Remedy::Flush => self.flush().map(drop)?,
                Remedy::Wait(ticket) => self.wait(ticket)?,
            }
        }
        // Counted afterwards, so that another thread's flush cannot put it under too early a ticket.
        let queued = queue();
        self.0.backlog.lock().add(time);
        queued
    }

    /// # Safety
    /// Both ranges must stay valid until the queue has done with them, even if this fails halfway.
    unsafe fn transfer(&self, to: u64, from: u64, size: u64) -> Result<()> {
        for offset in (0..size).step_by(LARGEST_TRANSFER as usize) {
            let size = LARGEST_TRANSFER.min(size - offset);
            // SAFETY: the piece lies in the caller's ranges.
            self.paced(work::time_to_move(size), || unsafe { self.driver().copy(to + offset, from + offset, size) })?;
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
        from.note_reader(self.index(), Reader { device: Arc::downgrade(&self.0), is_stuck: self.0.is_stuck.clone() });
        for (offset, piece) in to.chunks(LARGEST_TRANSFER) {
            let source = from.span().part(offset, piece.size);
            // SAFETY: spans lie in allocations, `part` checks the length, and `from` outlasts its readers.
            let copy = || unsafe { self.driver().copy_from_peer(piece.address, from.gpu().driver(), source) };
            self.paced(work::time_to_move(piece.size), copy)?;
        }
        Ok(())
    }

    pub fn fill(&self, span: DeviceSpan, byte: u8) -> Result<()> {
        for (_, piece) in span.chunks(LARGEST_TRANSFER) {
            self.paced(work::time_to_move(piece.size), || self.driver().fill(piece, byte))?;
        }
        Ok(())
    }

    pub fn launch(&self, launch: &Launch) -> Result<()> {
        self.paced(self.estimate(launch.work), || self.driver().launch(launch))
    }

    /// Runs the launches, and gives each one's time on the device in nanoseconds after the first began.
    pub fn time(&self, launches: &[Launch]) -> Result<Vec<Range<u64>>> {
        self.driver().time(self, launches)
    }

    pub fn flush(&self) -> Result<Ticket> {
        self.0.flush()
    }

    pub fn is_done(&self, ticket: Ticket) -> Result<bool> {
        Ok(ticket.0 <= self.0.done.load(Ordering::Acquire) || self.driver().is_done(ticket)?)
    }

    pub fn wait(&self, ticket: Ticket) -> Result<()> {
        self.0.wait(ticket)
    }

    pub fn finish(&self) -> Result<()> {
        self.wait(self.flush()?)
    }

    /// Waits until nothing runs any more, be it because the device is lost. False if that is not certain.
    pub(super) fn drain(&self) -> bool {
        self.0.drain()
    }
}
