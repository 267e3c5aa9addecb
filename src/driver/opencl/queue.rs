//! An OpenCL queue, and the events of its commands.

use super::program::Kernel;
use super::{Handle, failure};
use crate::error::Result;
use cl3::{command_queue, error_codes, event};
use std::ffi::c_void;
use std::ptr::null;

pub struct Event {
    pub handle: Handle,
}

impl Event {
    /// The device's clock at a moment such as `CL_PROFILING_COMMAND_START`.
    pub fn nanoseconds_at(&self, moment: u32) -> Result<u64> {
        let info = event::get_event_profiling_info(self.handle.0, moment);
        Ok(info.map_err(failure("clGetEventProfilingInfo"))?.to_ulong())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: we hold one reference.
        unsafe { event::release_event(self.handle.0) }.ok();
    }
}

pub struct Queue {
    pub handle: Handle,
}

impl Queue {
    /// `event` may be null.
    pub fn launch(&self, kernel: &Kernel, groups: [u32; 3], group_size: u32, event: *mut *mut c_void) -> Result<()> {
        let local = [group_size as usize, 1, 1];
        let global = [groups[0] as usize * local[0], groups[1] as usize, groups[2] as usize];
        // The crate's own wrapper always asks for an event, which costs more than the launch.
        let status = cl3::load_library().as_ref().ok().and_then(|api| {
            let (global, local) = (global.as_ptr(), local.as_ptr());
            api.clEnqueueNDRangeKernel(self.handle.0, kernel.handle(), 3, null(), global, local, 0, null(), event)
        });
        match status.unwrap_or(error_codes::DLOPEN_FUNCTION_NOT_AVAILABLE) {
            error_codes::CL_SUCCESS => Ok(()),
            status => Err(failure("clEnqueueNDRangeKernel")(status)),
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: we hold one reference, and queued commands hold their own.
        unsafe { command_queue::release_command_queue(self.handle.0) }.ok();
    }
}

pub fn enqueued(call: &'static str, event: std::result::Result<*mut c_void, i32>) -> Result<Event> {
    event.map(|event| Event { handle: Handle(event) }).map_err(failure(call))
}
