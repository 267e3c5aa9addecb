//! A device in use. All buffers and backends of a device share it, and with it one queue and one lock.

use super::latch::Latch;
use super::peers::Peers;
use super::pending_reads::{POISON, PendingReads};
use crate::driver::{Adapter, DeviceKind, Gpu, PinnedMemory, Ticket};
use crate::error::{Error, Result};
use crate::exec::{Executor, Family, Pauser};
use crate::ggml::{Graph, Location};
use crate::kernels::{self, Library};
use crate::memory::{Download, Memory, Rows};
use crate::{config, process};
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::{Arc, Weak};

/// A smaller write is staged sooner than a wait for the device would end.
const MIN_DIRECT_WRITE_BYTES: u64 = 1 << 20;

pub struct OpenDevice {
    pub(super) index: usize,
    pub(super) is_discrete: bool,
    pub gpu: Gpu,
    pub(super) latch: Latch,
    /// Taken before any device's `state`.
    pub(super) peers: Mutex<Peers>,
    state: Mutex<State>,
    precompiling: Pauser,
    pinned: Mutex<Vec<Weak<PinnedMemory>>>,
    /// What `synchronize` waits for: the last graph, or the last copy that uses the application's own memory. Staged
    /// writes are left out, since nobody can tell when they end, and ggml synchronizes before each input of a graph.
    last_visible_work: Mutex<Ticket>,
    pub(super) pending_reads: Mutex<PendingReads>,
}

/// A point in a device's queue, which does not keep the device open.
#[derive(Clone, Default)]
pub(super) struct QueuePoint {
    device: Weak<OpenDevice>,
    ticket: Ticket,
}

impl QueuePoint {
    pub fn new(device: &Arc<OpenDevice>, ticket: Ticket) -> Self {
        Self { device: Arc::downgrade(device), ticket }
    }

    pub fn is_on(&self, device: &Arc<OpenDevice>) -> bool {
        self.device.as_ptr() == Arc::as_ptr(device)
    }

    pub fn wait(&self) -> Result<()> {
        match self.device.upgrade() {
            Some(device) => device.wait(self.ticket),
            // A device finishes its work before it closes.
            None => Ok(()),
        }
    }
}

struct State {
    executor: Executor,
    memory: Memory,
}

impl OpenDevice {
    pub(super) fn new(index: usize, adapter: &dyn Adapter) -> Result<Self> {
        let (gpu, info, config) = (adapter.open(index)?, adapter.info(), config::get());
        let mut library = Library::new(gpu.clone(), info);
        if config.self_check {
            kernels::self_check(&gpu, &mut library, info.profile.sub_group)?;
        }
        process::limit_exit_handlers_of_children();
        let executor = Executor::new(gpu.clone(), info);
        let precompiling = executor.precompile_pauser();
        let state = Mutex::new(State { executor, memory: Memory::new(gpu.clone(), library) });
        Ok(Self {
            index,
            is_discrete: info.kind == DeviceKind::Discrete,
            gpu,
            latch: Latch::new(index),
            peers: Mutex::default(),
            state,
            precompiling,
            pinned: Mutex::default(),
            last_visible_work: Mutex::default(),
            pending_reads: Mutex::default(),
        })
    }

    /// Runs work whose failure puts the device out of use. The lock is held until the latch has tripped, so that no
    /// other thread computes on what the failure left behind.
    pub fn transfer<T>(&self, work: impl FnOnce(&mut Memory) -> Result<T>) -> Result<T> {
        self.latch.check()?;
        let memory = &mut self.state.lock().memory;
        self.latch.unreported(|| work(memory))
    }

    pub(super) fn allocate<T>(&self, work: impl FnOnce(&mut Memory) -> Result<T>) -> Result<T> {
        process::refuse_if_forked()?;
        let State { executor, memory } = &mut *self.state.lock();
        let allocated = self.latch.reported(|| match work(memory) {
            // An allocation that the driver turns down has changed nothing, so it must not trip the latch.
            Err(error @ Error::Driver { .. }) => Err(Error::Invalid(error.to_string())),
            other => other,
        })?;
        executor.drop_stale_plans(memory);
        Ok(allocated)
    }

    pub(super) fn free(&self, buffer: Range<Location>) {
        let State { executor, memory } = &mut *self.state.lock();
        memory.free(buffer);
        executor.drop_stale_plans(memory);
    }

    pub(super) fn allocate_pinned(&self, size: u64) -> Result<Arc<PinnedMemory>> {
        let memory = Arc::new(self.allocate(|memory| memory.under_pressure(|gpu| gpu.allocate_pinned(size)))?);
        let mut pinned = self.pinned.lock();
        pinned.retain(|other| other.strong_count() > 0);
        pinned.push(Arc::downgrade(&memory));
        Ok(memory)
    }

    /// The pinned memory of this device that `data` lies in, and its offset there. Nothing for a strided transfer.
    pub(super) fn find_pinned(&self, rows: Rows, data: &[u8]) -> Option<(Arc<PinnedMemory>, u64)> {
        if rows.count != 1 || rows.size == 0 {
            return None;
        }
        let start = data.as_ptr() as u64;
        let holds =
            |memory: &Arc<PinnedMemory>| memory.range().start <= start && start + rows.size <= memory.range().end;
        let memory = self.pinned.lock().iter().filter_map(Weak::upgrade).find(holds)?;
        let offset = start - memory.range().start;
        Some((memory, offset))
    }

    /// Returns once `data` has been read. An idle device reads a prompt's embeddings and mask from pinned memory itself,
    /// which spares the CPU a copy. A busy one would keep the caller from feeding the next device of a pipeline.
    pub fn write(&self, rows: Rows, data: &[u8]) -> Result<()> {
        if rows.size >= MIN_DIRECT_WRITE_BYTES && self.find_pinned(rows, data).is_some() && self.is_idle()? {
            self.write_async(rows, data)?;
            return self.synchronize();
        }
        self.transfer(|memory| memory.write(rows, data))
    }

    fn is_idle(&self) -> Result<bool> {
        self.latch.unreported(|| self.gpu.is_done(*self.last_visible_work.lock()))
    }

    pub fn read(&self, rows: Rows, data: &mut [u8]) -> Result<()> {
        let outcome = self.transfer(|memory| memory.read(rows, data));
        if outcome.is_err() {
            for row in 0..rows.count {
                data[rows.host_range(row)].fill(POISON);
            }
        }
        outcome
    }

    /// If `data` is pinned memory of this device, the device reads it later. Any other is read at once.
    pub fn write_async(&self, rows: Rows, data: &[u8]) -> Result<()> {
        let Some((pinned, offset)) = self.find_pinned(rows, data) else { return self.write(rows, data) };
        self.transfer(|memory| memory.write_from_pinned(rows.start..rows.start + rows.size, &pinned, offset))?;
        self.flush().map(drop)
    }

    pub fn fill(&self, range: Range<Location>, byte: u8) -> Result<()> {
        self.transfer(|memory| memory.fill(range, byte))
    }

    pub(super) fn start_read(&self, range: Range<Location>) -> Result<Download> {
        self.transfer(|memory| memory.start_read(range))
    }

    pub(super) fn finish_read<T>(&self, download: Download, look: impl FnOnce(&[u8]) -> T) -> Result<T> {
        // Waiting here first lets the latch see a failure.
        self.wait(download.ticket())?;
        download.inspect(look)
    }

    pub(super) fn compute(&self, graph: Graph, announce: &dyn Fn()) -> Result<()> {
        let _pause = self.precompiling.pause();
        let State { executor, memory } = &mut *self.state.lock();
        self.latch.reported(|| executor.run(graph, memory, announce))?;
        self.flush().map(drop)
    }

    pub(super) fn precompile(&self, family: Family) {
        let State { executor, memory } = &mut *self.state.lock();
        executor.precompile(family, memory);
    }

    pub(super) fn flush(&self) -> Result<Ticket> {
        self.latch.check()?;
        let mut last_visible_work = self.last_visible_work.lock();
        *last_visible_work = self.latch.unreported(|| self.gpu.flush())?;
        Ok(*last_visible_work)
    }

    /// Applications synchronize as they clean up, so a wait ends a forked child only if it expects data. That data is
    /// not poisoned, since the pinned memory may be shared with the parent.
    fn wait_in_forked_child(&self) -> Result<()> {
        let expects_data = self.pending_reads.try_lock().is_none_or(|reads| !reads.is_empty());
        if expects_data { self.latch.check() } else { Ok(()) }
    }

    pub(super) fn wait(&self, ticket: Ticket) -> Result<()> {
        if process::is_forked() {
            return self.wait_in_forked_child();
        }
        let _pause = self.precompiling.pause();
        let outcome = self.latch.unreported(|| self.gpu.wait(ticket));
        match outcome {
            Ok(()) => self.pending_reads.lock().confirm(ticket),
            Err(_) => self.pending_reads.lock().poison(),
        }
        outcome
    }

    pub fn synchronize(&self) -> Result<()> {
        if process::is_forked() {
            return self.wait_in_forked_child();
        }
        let ticket = *self.last_visible_work.lock();
        self.wait(ticket)
    }
}
