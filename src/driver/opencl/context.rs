//! An OpenCL context with its in-order queue.

use super::nvidia::Buffers;
use super::program::{ClProgram, Compiler, Kernel};
use super::queue::{Event, Queue, enqueued};
use super::{Handle, failure};
use crate::config;
use crate::driver::{
    Code, DeviceInfo, DeviceKind, DeviceSpan, Dialect, Driver, Gpu, Launch, MemoryKind, Program, Replayable, Ticket,
    unsupported,
};
use crate::error::{Error, Result};
use cl3::{command_queue, context, event, memory};
use parking_lot::Mutex;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::Arc;

/// The largest alignment that every implementation of SVM must offer.
const ALIGNMENT: u32 = 128;

pub struct OpenCl {
    queue: Arc<Queue>,
    /// Only on NVIDIA. Elsewhere device memory is SVM.
    buffers: Option<Buffers>,
    compiler: Compiler,
    /// The buffer that each pinned address is a mapping of.
    mappings: Mutex<HashMap<u64, Handle>>,
    markers: Mutex<Markers>,
}

/// One marker for each ticket that has not been seen to be done.
#[derive(Default)]
struct Markers {
    done: u64,
    pending: VecDeque<Arc<Event>>,
}

impl OpenCl {
    pub fn open(device: Handle, info: &DeviceInfo) -> Result<Self> {
        let context =
            context::create_context(&[device.0], null(), None, null_mut()).map_err(failure("clCreateContext"))?;
        let (is_cpu, is_nvidia) = (info.kind == DeviceKind::Cpu, info.profile.dialect == Dialect::NvidiaSource);
        let compiler = Compiler { context: Handle(context), device, is_cpu, is_nvidia };
        let buffers = if is_nvidia { Some(Buffers::new(&compiler)?) } else { None };
        let timing = if config::get().profile.0.is_some() { command_queue::CL_QUEUE_PROFILING_ENABLE } else { 0 };
        let properties = [command_queue::CL_QUEUE_PROPERTIES.into(), timing, 0];
        // SAFETY: the device belongs to the context, and the properties end with zero.
        let queue =
            unsafe { command_queue::create_command_queue_with_properties(context, device.0, properties.as_ptr()) };
        let queue = Arc::new(Queue { handle: Handle(queue.map_err(failure("clCreateCommandQueueWithProperties"))?) });
        Ok(Self { queue, buffers, compiler, mappings: Mutex::default(), markers: Mutex::default() })
    }

    /// A mapped buffer is the one kind of host memory that every driver pins.
    fn allocate_pinned(&self, size: usize) -> Result<u64> {
        let (context, queue, mut address) = (self.compiler.context.0, self.queue.handle.0, null_mut());
        let access = memory::CL_MAP_READ | memory::CL_MAP_WRITE;
        // SAFETY: the driver provides the memory, and the mapping covers exactly the buffer.
        unsafe {
            let buffer = memory::create_buffer(context, memory::CL_MEM_ALLOC_HOST_PTR, size, null_mut())
                .map_err(|_| Error::OutOfMemory { call: "clCreateBuffer" })?;
            let mapped = command_queue::enqueue_map_buffer(queue, buffer, 1, access, 0, size, &mut address, 0, null());
            enqueued("clEnqueueMapBuffer", mapped).inspect_err(|_| memory::release_mem_object(buffer).unwrap_or(()))?;
            self.mappings.lock().insert(address as u64, Handle(buffer));
        }
        Ok(address as u64)
    }
}

impl Driver for OpenCl {
    fn allocate(&self, kind: MemoryKind, size: u64) -> Result<u64> {
        match kind {
            MemoryKind::Device => {}
            MemoryKind::Pinned => return self.allocate_pinned(size as usize),
            MemoryKind::Imported(_) => return unsupported(),
        }
        if let Some(buffers) = &self.buffers {
            return buffers.allocate(self.compiler.context, &self.queue, size);
        }
        // SAFETY: the context is live.
        let address =
            unsafe { memory::svm_alloc(self.compiler.context.0, memory::CL_MEM_READ_WRITE, size as usize, ALIGNMENT) };
        address.map(|address| address as u64).map_err(|_| Error::OutOfMemory { call: "clSVMAlloc" })
    }

    unsafe fn free(&self, address: u64) {
        let mapped = self.mappings.lock().remove(&address);
        // SAFETY: the caller says that the memory is ours and idle.
        unsafe {
            match (mapped, &self.buffers) {
                (None, None) => memory::svm_free(self.compiler.context.0, address as _).unwrap_or(()),
                (None, Some(buffers)) => buffers.free(address),
                (Some(buffer), _) => {
                    let unmapped =
                        command_queue::enqueue_unmap_mem_object(self.queue.handle.0, buffer.0, address as _, 0, null());
                    enqueued("clEnqueueUnmapMemObject", unmapped).ok();
                    memory::release_mem_object(buffer.0).ok();
                }
            }
        }
    }

    fn build(&self, kernel: &str, code: Code) -> Result<Arc<dyn Program>> {
        Ok(Arc::new(self.compiler.build(kernel, code)?))
    }

    unsafe fn copy(&self, to: u64, from: u64, size: u64) -> Result<()> {
        if let Some(buffers) = &self.buffers {
            // SAFETY: as below.
            return unsafe { buffers.copy(&self.queue, to, from, size) };
        }
        // SAFETY: the caller vouches for the ranges, and memory is freed only once the queue is empty.
        let event = unsafe {
            command_queue::enqueue_svm_mem_cpy(self.queue.handle.0, 0, to as _, from as _, size as _, 0, null())
        };
        enqueued("clEnqueueSVMMemcpy", event).map(drop)
    }

    fn fill(&self, span: DeviceSpan, byte: u8) -> Result<()> {
        if let Some(buffers) = &self.buffers {
            return buffers.fill(&self.queue, span, byte);
        }
        let (queue, pattern) = (self.queue.handle.0, (&raw const byte).cast());
        // SAFETY: a span is SVM, and the call copies the pattern.
        let event = unsafe {
            command_queue::enqueue_svm_mem_fill(queue, span.address as _, pattern, 1, span.size as _, 0, null())
        };
        enqueued("clEnqueueSVMMemFill", event).map(drop)
    }

    fn launch(&self, launch: &Launch) -> Result<()> {
        let enqueue = |kernel: &Kernel| self.queue.launch(kernel, launch.groups, launch.group_size, null_mut());
        launch.program_as::<ClProgram>().with_shared_kernel(&launch.arguments, enqueue)
    }

    fn record(&self, launches: &[Launch]) -> Result<Box<dyn Replayable>> {
        let mut prepared = Vec::with_capacity(launches.len());
        for launch in launches {
            let kernel = launch.program_as::<ClProgram>().new_kernel(&launch.arguments)?;
            prepared.push(PreparedLaunch { kernel, groups: launch.groups, group_size: launch.group_size });
        }
        Ok(Box::new(PreparedLaunches { launches: prepared, queue: self.queue.clone() }))
    }

    fn time(&self, gpu: &Gpu, launches: &[Launch]) -> Result<Vec<Range<u64>>> {
        let mut events = Vec::new();
        for launch in launches {
            let mut event = null_mut();
            let enqueue = |kernel: &Kernel| self.queue.launch(kernel, launch.groups, launch.group_size, &raw mut event);
            let program = launch.program_as::<ClProgram>();
            gpu.paced_launch(launch, || program.with_shared_kernel(&launch.arguments, enqueue))?;
            events.push(Event { handle: Handle(event) });
        }
        gpu.finish()?;

        let mut intervals = Vec::new();
        let mut origin = None;
        for queued in &events {
            let start = queued.nanoseconds_at(event::CL_PROFILING_COMMAND_START)?;
            let end = queued.nanoseconds_at(event::CL_PROFILING_COMMAND_END)?;
            let origin = *origin.get_or_insert(start);
            intervals.push(start.saturating_sub(origin)..end.saturating_sub(origin));
        }
        Ok(intervals)
    }

    fn flush(&self) -> Result<Ticket> {
        let mut markers = self.markers.lock();
        // SAFETY: the queue is live, and the wait list is empty.
        let event = unsafe { command_queue::enqueue_marker_with_wait_list(self.queue.handle.0, 0, null()) };
        markers.pending.push_back(Arc::new(enqueued("clEnqueueMarkerWithWaitList", event)?));
        command_queue::flush(self.queue.handle.0).map_err(failure("clFlush"))?;
        Ok(Ticket(markers.done + markers.pending.len() as u64))
    }

    fn is_done(&self, ticket: Ticket) -> Result<bool> {
        let marker = {
            let markers = self.markers.lock();
            let Some(index) = ticket.0.checked_sub(markers.done + 1) else { return Ok(true) };
            markers.pending[index as usize].clone()
        };
        if self.compiler.is_cpu {
            // The CPU runtime lends a waiting thread to its kernels, while a polling one would compete with them.
            event::wait_for_events(&[marker.handle.0]).map_err(failure("clWaitForEvents"))?;
        }
        let status = event::get_event_info(marker.handle.0, event::CL_EVENT_COMMAND_EXECUTION_STATUS);
        match status.map_err(failure("clGetEventInfo"))?.to_int() {
            event::CL_COMPLETE => {
                let mut markers = self.markers.lock();
                let finished = ticket.0.saturating_sub(markers.done);
                markers.pending.drain(..finished as usize);
                markers.done += finished;
                Ok(true)
            }
            error if error < 0 => Err(failure("a queued command")(error)),
            _ => Ok(false),
        }
    }
}

/// OpenCL has no portable command lists, but a kernel object for each launch keeps its arguments.
struct PreparedLaunches {
    launches: Vec<PreparedLaunch>,
    queue: Arc<Queue>,
}

struct PreparedLaunch {
    kernel: Kernel,
    groups: [u32; 3],
    group_size: u32,
}

impl Replayable for PreparedLaunches {
    fn replay(&mut self) -> Result<()> {
        for PreparedLaunch { kernel, groups, group_size } in &self.launches {
            self.queue.launch(kernel, *groups, *group_size, null_mut())?;
        }
        Ok(())
    }
}
