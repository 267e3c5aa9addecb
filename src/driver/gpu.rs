//! An open device: its one queue, and the waits for it.

use super::backlog::{Backlog, Remedy};
use super::ledger::Ledger;
use super::live_memory::{Access, LiveMemory};
use super::{Code, DeviceInfo, DeviceKind, DeviceProfile, Driver, Launch, Program, Ticket, Work, wait};
use crate::error::{Error, Result};
use crate::{config, process};
use parking_lot::{Mutex, RwLock};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::{ops::Range, time::Duration};

/// An open device. Its one queue runs all work in order, so no work needs events to wait for other work.
#[derive(Clone)]
pub struct Gpu(Arc<Shared>);

struct Shared {
    driver: Box<dyn Driver>,
    info: DeviceInfo,
    ledger: Ledger,
    /// Read while work is queued, and written before memory is freed.
    live_memory: RwLock<LiveMemory>,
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
        match self.device.upgrade() {
            Some(device) => device.drain(),
            None => !self.is_stuck.load(Ordering::Relaxed),
        }
    }
}

impl Shared {
    /// Each ticket gets the whole timeout, so a long queue that moves is not taken for a lost device.
    fn wait(&self, ticket: Ticket) -> Result<()> {
        for next in self.done.load(Ordering::Acquire) + 1..=ticket.0 {
            if self.is_stuck.load(Ordering::Relaxed) || !wait::until(|| self.driver.is_done(Ticket(next)))? {
                self.is_stuck.store(true, Ordering::Relaxed);
                process::limit_exit_handlers();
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
        Self(Arc::new(Shared {
            driver: Box::new(driver),
            info: info.clone(),
            ledger: Ledger::new(index),
            live_memory: RwLock::default(),
            backlog: Mutex::default(),
            done: AtomicU64::new(0),
            is_stuck: Arc::default(),
        }))
    }

    pub(super) fn driver(&self) -> &dyn Driver {
        &*self.0.driver
    }

    pub(super) fn profile(&self) -> &DeviceProfile {
        &self.0.info.profile
    }

    pub(super) fn ledger(&self) -> &Ledger {
        &self.0.ledger
    }

    pub(super) fn live_memory(&self) -> &RwLock<LiveMemory> {
        &self.0.live_memory
    }

    pub(super) fn as_reader(&self) -> Reader {
        Reader { device: Arc::downgrade(&self.0), is_stuck: self.0.is_stuck.clone() }
    }

    /// The device's number in logs.
    pub fn index(&self) -> usize {
        self.0.ledger.device
    }

    /// The bytes of device memory that we hold.
    pub fn allocated(&self) -> u64 {
        self.0.ledger.on_device()
    }

    /// Refuses more than is free. Drivers would silently move the excess to host memory, and everything would crawl.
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
        work.time_on(self.profile())
    }

    /// Waits until the backlog has room for work of this length, which `queue` then gives the driver. All work goes
    /// through here, and `queue` must check its spans against the memory that is live.
    pub(super) fn paced(&self, time: Duration, queue: impl FnOnce(&LiveMemory) -> Result<()>) -> Result<()> {
        loop {
            let done = Ticket(self.0.done.load(Ordering::Acquire));
            let Some(remedy) = self.0.backlog.lock().remedy(time, done) else { break };
            match remedy {
                Remedy::Flush => self.flush().map(drop)?,
                Remedy::Wait(ticket) => self.wait(ticket)?,
            }
        }
        // Counted afterwards, so that another thread's flush cannot put it under too early a ticket.
        let queued = queue(&self.0.live_memory.read());
        self.0.backlog.lock().add(time);
        queued
    }

    /// [`Self::paced`], for a `queue` that gives the driver this launch.
    pub(super) fn paced_launch(&self, launch: &Launch, queue: impl FnOnce() -> Result<()>) -> Result<()> {
        self.paced(self.estimate(launch.work), |live| {
            for span in launch.spans() {
                live.check(span, Access::Read);
            }
            queue()
        })
    }

    pub fn launch(&self, launch: &Launch) -> Result<()> {
        self.paced_launch(launch, || self.driver().launch(launch))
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
