//! A device in use. All buffers and backends of a device share it, and with it one queue and one lock.

use super::latch::Latch;
use super::peers::Peers;
use super::pending_reads::{POISON, PendingReads};
use crate::driver::{Adapter, DeviceKind, Gpu, PinnedMemory, Ticket};
use crate::error::{Error, Result};
use crate::exec::Executor;
use crate::ggml::{Graph, Location};
use crate::kernels::{self, Library};
use crate::memory::{Download, Memory, Rows};
use crate::{config, process};
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::{Arc, Weak};

pub struct OpenDevice {
    pub(super) index: usize,
    pub(super) is_discrete: bool,
    pub gpu: Gpu,
    pub(super) latch: Latch,
    /// Taken before any device's `state`.
    pub(super) peers: Mutex<Peers>,
    state: Mutex<State>,
    pinned: Mutex<Vec<Weak<PinnedMemory>>>,
    /// Follows the last graph, or copy that uses the host's own memory. Staged writes need no waiting for, and hosts
    /// synchronize before each of a graph's inputs.
    observable: Mutex<Ticket>,
    pub(super) pending_reads: Mutex<PendingReads>,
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
        let executor = Executor::new(gpu.clone(), info);
        let state = Mutex::new(State { executor, memory: Memory::new(gpu.clone(), library) });
        Ok(Self {
            index,
            is_discrete: info.kind == DeviceKind::Discrete,
            gpu,
            latch: Latch::new(index),
            peers: Mutex::default(),
            state,
            pinned: Mutex::default(),
            observable: Mutex::default(),
            pending_reads: Mutex::default(),
        })
    }

    /// The lock outlasts the latch's verdict, so that no other thread computes on what a failure left behind.
    pub fn transfer<T>(&self, work: impl FnOnce(&mut Memory) -> Result<T>) -> Result<T> {
        self.latch.check()?;
        let memory = &mut self.state.lock().memory;
        self.latch.unreported(|| work(memory))
    }

    pub(super) fn allocate<T>(&self, work: impl FnOnce(&mut Memory) -> Result<T>) -> Result<T> {
        process::refuse_if_forked()?;
        let State { executor, memory } = &mut *self.state.lock();
        // A request that the driver turns down has changed nothing.
        let harmless = |error| if let Error::Driver { .. } = error { Error::Invalid(error.to_string()) } else { error };
        self.latch.reported(|| work(memory).map_err(harmless)).inspect(|_| executor.drop_stale_plans(memory))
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

    /// The pinned memory of this device that holds one run of bytes, and the run's offset in it.
    pub(super) fn find_pinned(&self, rows: Rows, data: &[u8]) -> Option<(Arc<PinnedMemory>, u64)> {
        let start = data.as_ptr() as u64;
        let holds =
            |memory: &Arc<PinnedMemory>| memory.range().start <= start && start + rows.size <= memory.range().end;
        let memory = self.pinned.lock().iter().filter_map(Weak::upgrade).find(holds)?;
        let offset = start - memory.range().start;
        (rows.count == 1 && rows.size > 0).then_some((memory, offset))
    }

    pub fn write(&self, rows: Rows, data: &[u8]) -> Result<()> {
        self.transfer(|memory| memory.write(rows, data))
    }

    pub fn read(&self, rows: Rows, data: &mut [u8]) -> Result<()> {
        let outcome = self.transfer(|memory| memory.read(rows, data));
        outcome.inspect_err(|_| (0..rows.count).for_each(|row| data[rows.host_range(row)].fill(POISON)))
    }

    /// Pinned memory is read by the device later; any other is read now.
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
        let State { executor, memory } = &mut *self.state.lock();
        self.latch.reported(|| executor.run(graph, memory, announce))?;
        self.flush().map(drop)
    }

    pub(super) fn flush(&self) -> Result<Ticket> {
        self.latch.check()?;
        let mut observable = self.observable.lock();
        *observable = self.latch.unreported(|| self.gpu.flush())?;
        Ok(*observable)
    }

    /// Hosts wait as they clean up, so that alone must not end a forked child. Its pinned memory may be the parent's
    /// too, and is not poisoned.
    fn wait_in_forked_child(&self) -> Result<()> {
        let expects_data = self.pending_reads.try_lock().is_none_or(|reads| !reads.is_empty());
        if expects_data { self.latch.check() } else { Ok(()) }
    }

    pub(super) fn wait(&self, ticket: Ticket) -> Result<()> {
        if process::is_forked() {
            return self.wait_in_forked_child();
        }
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
        let ticket = *self.observable.lock();
        self.wait(ticket)
    }
}
