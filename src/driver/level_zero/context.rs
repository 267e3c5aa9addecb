//! A context on one device, and the [`Driver`] made of it.

use super::list::CommandList;
use super::memory::Physical;
use super::program::Module;
use super::queue::{Queue, RecordedList};
use super::{Handle, devices::Device};
use crate::driver::{Code, DeviceSpan, Driver, Gpu, Launch, MemoryKind, Program, Replayable, Ticket, unsupported};
use crate::error::Result;
use level_zero_sys::*;
use parking_lot::Mutex;
use std::{any::Any, collections::HashMap, ops::Range, sync::Arc};

/// Every object keeps its context alive.
pub struct Context {
    pub handle: Handle<_ze_context_handle_t>,
    pub device: Device,
}

impl Context {
    fn new(device: &Device) -> Result<Arc<Self>> {
        let description = ze_context_desc_t { stype: ZE_STRUCTURE_TYPE_CONTEXT_DESC, ..Default::default() };
        // `zeContextCreate` would take in all the driver's devices, and pin host memory for each.
        // SAFETY: the driver and its device are live.
        let handle = Handle::create(|out| unsafe {
            ze!(zeContextCreateEx(device.driver.0, &description, 1, &mut { device.handle.0 }, out))
        })?;
        Ok(Arc::new(Self { handle, device: device.clone() }))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: its objects are gone, or they would still hold it.
        unsafe { ze!(zeContextDestroy(self.handle.0)) }.ok();
    }
}

pub struct LevelZeroDriver {
    context: Arc<Context>,
    queue: Arc<Mutex<Queue>>,
    /// By their first address.
    mappings: Mutex<HashMap<u64, Physical>>,
}

impl LevelZeroDriver {
    pub fn new(device: &Device) -> Result<Self> {
        let context = Context::new(device)?;
        Ok(Self { queue: Arc::new(Mutex::new(Queue::new(&context)?)), context, mappings: Mutex::default() })
    }

    /// The context of another device under the same driver handle.
    fn peer<'a>(&self, other: &'a dyn Driver) -> Option<&'a Context> {
        let peer = &*(other as &dyn Any).downcast_ref::<Self>()?.context;
        (peer.device.driver.0 == self.context.device.driver.0).then_some(peer)
    }
}

impl Driver for LevelZeroDriver {
    fn allocate(&self, kind: MemoryKind, size: u64) -> Result<u64> {
        self.context.allocate(kind, size as usize)
    }

    unsafe fn free(&self, address: u64) {
        // SAFETY: the caller's promise.
        unsafe { self.context.free(address) }
    }

    fn build(&self, kernel: &str, code: Code) -> Result<Arc<dyn Program>> {
        Ok(Arc::new(Module::build(&self.context, kernel, code)?))
    }

    unsafe fn copy(&self, to: u64, from: u64, size: u64) -> Result<()> {
        // SAFETY: the caller vouches for the ranges.
        self.queue.lock().append(|list| unsafe { list.copy(to, from, size) })
    }

    fn fill(&self, span: DeviceSpan, byte: u8) -> Result<()> {
        self.queue.lock().append(|list| list.fill(span, byte))
    }

    fn launch(&self, launch: &Launch) -> Result<()> {
        self.queue.lock().append(|list| list.launch(launch))
    }

    fn record(&self, launches: &[Launch]) -> Result<Box<dyn Replayable>> {
        let mut list: CommandList = self.queue.lock().new_list()?;
        launches.iter().try_for_each(|launch| list.launch(launch))?;
        Ok(Box::new(RecordedList::new(list, self.queue.clone())?))
    }

    fn time(&self, gpu: &Gpu, launches: &[Launch]) -> Result<Vec<Range<u64>>> {
        // A start and an end for each launch.
        let size = 16 * launches.len() as u64;
        let stamps = gpu.allocate_pinned(size)?;
        for (launch, offset) in launches.iter().zip((0..).step_by(16)) {
            // SAFETY: `part` checks the ranges, and pinned memory outlasts the queue.
            let timed = |list: &mut CommandList| unsafe {
                list.write_timestamp(stamps.part(offset, 8).address)?;
                list.launch(launch)?;
                list.write_timestamp(stamps.part(offset + 8, 8).address)
            };
            gpu.paced_launch(launch, || self.queue.lock().append(timed))?;
        }
        gpu.finish()?;
        // SAFETY: the memory is ours alone, and the queue has finished writing it.
        let ticks: Vec<[u64; 2]> = unsafe { stamps.inspect(0, size, bytemuck::pod_collect_to_vec) };
        let Device { timestamp_bits, tick_nanoseconds, .. } = self.context.device;
        let valid = u64::MAX >> (64 - timestamp_bits.clamp(1, 64));
        let nanoseconds = |tick: u64| (tick.wrapping_sub(ticks[0][0]) & valid).saturating_mul(tick_nanoseconds);
        Ok(ticks.iter().map(|[start, end]| nanoseconds(*start)..nanoseconds(*end)).collect())
    }

    fn flush(&self) -> Result<Ticket> {
        self.queue.lock().flush()
    }

    fn is_done(&self, ticket: Ticket) -> Result<bool> {
        self.queue.lock().is_done(ticket)
    }

    fn submitted(&self) -> Option<Ticket> {
        Some(self.queue.lock().submitted())
    }

    fn free_memory(&self) -> Option<u64> {
        self.context.device.free_memory_query.as_ref()?.read()
    }

    fn kernels_reach_pinned_memory(&self) -> bool {
        true
    }

    fn reserve(&self, size: u64) -> Result<(u64, u64)> {
        if self.context.device.has_virtual_memory { self.context.reserve(size as usize) } else { unsupported() }
    }

    unsafe fn map(&self, range: &Range<u64>) -> Result<()> {
        // SAFETY: the caller's promise.
        let physical = unsafe { self.context.map(range) }?;
        self.mappings.lock().insert(range.start, physical);
        Ok(())
    }

    unsafe fn unmap(&self, range: &Range<u64>) {
        if let Some(physical) = self.mappings.lock().remove(&range.start) {
            // SAFETY: the caller's promise.
            unsafe { self.context.unmap(range, physical) }
        }
    }

    unsafe fn unreserve(&self, range: &Range<u64>) {
        // SAFETY: the caller's promise.
        unsafe { self.context.unreserve(range) }
    }

    fn reaches(&self, peer: &dyn Driver) -> bool {
        self.peer(peer).is_some_and(|peer| {
            let (ours, theirs, mut answer) = (self.context.device.handle.0, peer.device.handle.0, 0);
            // SAFETY: both devices are live, and of one driver.
            unsafe { ze!(zeDeviceCanAccessPeer(ours, theirs, &mut answer)) }.is_ok() && answer != 0
        })
    }

    unsafe fn copy_from_peer(&self, to: u64, peer: &dyn Driver, from: DeviceSpan) -> Result<()> {
        let Some(peer) = self.peer(peer) else { return unsupported() };
        // SAFETY: the caller vouches for the ranges.
        self.queue.lock().append(|list| unsafe { list.copy_from(to, peer, from) })
    }
}
