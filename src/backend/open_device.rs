//! A device in use. All buffers and streams of a device share it, and with it one queue and one lock.

use crate::config;
use crate::driver::{Adapter, Gpu, PinnedMemory, Ticket};
use crate::error::{Error, Result, catching};
use crate::exec::Executor;
use crate::ggml::{Location, Node};
use crate::kernels::{self, Library};
use crate::memory::{Memory, Rows};
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

/// Bytes that read as NaN in every float type.
const POISON: u8 = 0xff;

pub struct OpenDevice {
    gpu: Gpu,
    state: Mutex<State>,
    pinned: Mutex<Vec<Weak<PinnedMemory>>>,
    /// Follows the last graph, or copy that uses the host's own memory. Staged writes need no waiting for, and hosts
    /// synchronize before each of a graph's inputs.
    observable: Mutex<Ticket>,
    /// Reads that were queued, and that no wait has confirmed yet.
    pending_reads: Mutex<Vec<PendingRead>>,
    /// After an error that may have left wrong data behind, nothing more is computed.
    failure: OnceLock<Error>,
}

struct PendingRead {
    ticket: Ticket,
    memory: Weak<PinnedMemory>,
    offset: u64,
    size: u64,
}

struct State {
    executor: Executor,
    memory: Memory,
}

impl OpenDevice {
    pub(super) fn new(adapter: &dyn Adapter) -> Result<Self> {
        let (gpu, info, config) = (adapter.open()?, adapter.info(), config::get());
        let mut library = Library::new(gpu.clone(), info);
        if config.self_check {
            kernels::self_check(&gpu, &mut library, info.capabilities.sub_group())?;
        }
        let executor = Executor::new(gpu.clone(), info);
        let state = Mutex::new(State { executor, memory: Memory::new(gpu.clone(), library, config.reorder) });
        Ok(Self {
            gpu,
            state,
            pinned: Mutex::default(),
            observable: Mutex::default(),
            pending_reads: Mutex::default(),
            failure: OnceLock::new(),
        })
    }

    fn healthy(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |first| Err(Error::Faulty(format!("the device failed earlier: {first}"))))
    }

    /// For work whose failure the host cannot be told of, so that the next graph must fail instead.
    fn latching<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.healthy()?;
        catching(work).inspect_err(|error| _ = self.failure.set(error.clone()))
    }

    pub(super) fn transfer(&self, work: impl FnOnce(&mut Memory) -> Result<()>) -> Result<()> {
        self.latching(|| work(&mut self.state.lock().memory))
    }

    pub(super) fn allocated(&self) -> u64 {
        self.state.lock().memory.allocated()
    }

    pub(super) fn allocate(&self, size: u64) -> Result<Range<Location>> {
        self.healthy()?;
        self.state.lock().memory.allocate(size)
    }

    pub(super) fn free(&self, buffer: Range<Location>) {
        let State { executor, memory } = &mut *self.state.lock();
        memory.free(buffer);
        executor.drop_stale_plans(memory);
    }

    pub(super) fn allocate_pinned(&self, size: u64) -> Result<Arc<PinnedMemory>> {
        let memory = Arc::new(self.gpu.allocate_pinned(size)?);
        let mut pinned = self.pinned.lock();
        pinned.retain(|other| other.strong_count() > 0);
        pinned.push(Arc::downgrade(&memory));
        Ok(memory)
    }

    /// The pinned memory of this device that holds one run of bytes, and the run's offset in it.
    fn find_pinned(&self, rows: Rows, data: &[u8]) -> Option<(Arc<PinnedMemory>, u64)> {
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

    /// Pinned memory is written by the device later; any other is written now.
    pub fn read_async(&self, rows: Rows, data: &mut [u8]) -> Result<()> {
        let Some((pinned, offset)) = self.find_pinned(rows, data) else { return self.read(rows, data) };
        let queued =
            self.transfer(|memory| memory.read_into_pinned(rows.start..rows.start + rows.size, &pinned, offset));
        let ticket = queued.and_then(|()| self.flush()).inspect_err(|_| data.fill(POISON))?;
        self.pending_reads.lock().push(PendingRead {
            ticket,
            memory: Arc::downgrade(&pinned),
            offset,
            size: rows.size,
        });
        Ok(())
    }

    pub fn fill(&self, range: Range<Location>, byte: u8) -> Result<()> {
        self.transfer(|memory| memory.fill(range, byte))
    }

    /// Copies from this device, or through the host from another.
    pub fn copy_from(&self, to: Location, source: &Self, from: Range<Location>) -> Result<()> {
        const CHUNK: u64 = 8 << 20;
        if std::ptr::eq(self, source) {
            return self.transfer(|memory| memory.copy(to, from));
        }
        let size = from.end - from.start;
        let mut bytes = vec![0; size.min(CHUNK) as usize];
        self.latching(|| {
            (0..size).step_by(CHUNK as usize).try_for_each(|offset| {
                let length = CHUNK.min(size - offset);
                source.read(Rows::single(from.start + offset, length), &mut bytes)?;
                self.write(Rows::single(to + offset, length), &bytes)
            })
        })
    }

    pub fn compute(&self, graph: Vec<Node>) -> Result<()> {
        self.healthy()?;
        let State { executor, memory } = &mut *self.state.lock();
        catching(|| executor.run(graph, memory)).inspect_err(|error| {
            if !error.spares_device() {
                _ = self.failure.set(error.clone());
            }
        })?;
        self.flush().map(drop)
    }

    pub(super) fn flush(&self) -> Result<Ticket> {
        let mut observable = self.observable.lock();
        *observable = self.latching(|| self.gpu.flush())?;
        Ok(*observable)
    }

    pub(super) fn wait(&self, ticket: Ticket) -> Result<()> {
        let outcome = self.latching(|| self.gpu.wait(ticket));
        self.pending_reads.lock().retain(|read| match outcome {
            Ok(()) => read.ticket > ticket,
            Err(_) => {
                read.memory.upgrade().inspect(|memory| memory.fill(read.offset, read.size, POISON));
                false
            }
        });
        outcome
    }

    pub fn synchronize(&self) -> Result<()> {
        let ticket = *self.observable.lock();
        self.wait(ticket)
    }
}
