//! A context on one device, and the [`Driver`] made of it.

use super::list::CommandList;
use super::program::Module;
use super::queue::{Queue, RecordedList};
use super::{Handle, devices::Device};
use crate::driver::{Code, DeviceSpan, Driver, Launch, MemoryKind, Program, Recording, Ticket};
use crate::error::Result;
use level_zero_sys::*;
use parking_lot::Mutex;
use std::{ptr::null_mut, sync::Arc};

const ALIGNMENT: usize = 128;

/// Every object keeps its context alive.
pub struct Context {
    pub handle: Handle<_ze_context_handle_t>,
    pub device: Handle<_ze_device_handle_t>,
    pub compute_group: u32,
    pub has_in_order_lists: bool,
}

impl Context {
    pub fn new(device: &Device) -> Result<Arc<Self>> {
        let description = ze_context_desc_t { stype: ZE_STRUCTURE_TYPE_CONTEXT_DESC, ..Default::default() };
        // SAFETY: the driver is live.
        let handle = Handle::create(|out| unsafe { ze!(zeContextCreate(device.driver.0, &description, out)) })?;
        let Device { compute_group, has_in_order_lists, .. } = *device;
        Ok(Arc::new(Self { handle, device: device.handle, compute_group, has_in_order_lists }))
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
}

impl LevelZeroDriver {
    pub fn new(context: Arc<Context>) -> Result<Self> {
        Ok(Self { queue: Arc::new(Mutex::new(Queue::new(&context)?)), context })
    }
}

impl Driver for LevelZeroDriver {
    fn allocate(&self, kind: MemoryKind, size: u64) -> Result<u64> {
        // Intel's driver knows only the experimental form of this descriptor, and rejects the final one.
        let any_size = ze_relaxed_allocation_limits_exp_desc_t {
            stype: ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC,
            flags: ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE,
            ..Default::default()
        };
        let (next, size, mut address) = ((&raw const any_size).cast(), size as usize, null_mut());
        let on_device = ze_device_mem_alloc_desc_t {
            stype: ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC,
            pNext: next,
            ..Default::default()
        };
        let on_host = ze_host_mem_alloc_desc_t { stype: ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC, pNext: next, flags: 0 };
        let (context, device) = (self.context.handle.0, self.context.device.0);
        // SAFETY: the handles are live, and the descriptors outlive the call.
        unsafe {
            match kind {
                MemoryKind::Device => ze!(zeMemAllocDevice(context, &on_device, size, ALIGNMENT, device, &mut address)),
                MemoryKind::Pinned => ze!(zeMemAllocHost(context, &on_host, size, ALIGNMENT, &mut address)),
            }
        }?;
        Ok(address as u64)
    }

    unsafe fn free(&self, address: u64) {
        // SAFETY: the caller says that the memory is ours and idle.
        unsafe { ze!(zeMemFree(self.context.handle.0, address as _)) }.ok();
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

    fn record(&self, launches: &[Launch]) -> Result<Box<dyn Recording>> {
        let mut list: CommandList = self.queue.lock().new_list()?;
        launches.iter().try_for_each(|launch| list.launch(launch))?;
        Ok(Box::new(RecordedList::new(list, self.queue.clone())?))
    }

    fn flush(&self) -> Result<Ticket> {
        self.queue.lock().flush()
    }

    fn is_done(&self, ticket: Ticket) -> Result<bool> {
        self.queue.lock().is_done(ticket)
    }
}
