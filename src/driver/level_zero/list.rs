//! A command list whose commands run one after another, and after all that its queue got before.

use super::{Handle, context::Context, program::Module};
use crate::driver::{Argument, DeviceSpan, Launch, Program};
use crate::error::Result;
use level_zero_sys::*;
use std::ptr::null_mut;
use std::sync::Arc;

pub struct CommandList {
    pub handle: Handle<_ze_command_list_handle_t>,
    pub commands: usize,
    programs: Vec<Arc<dyn Program>>,
    context: Arc<Context>,
}

impl CommandList {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let description = ze_command_list_desc_t {
            stype: ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC,
            commandQueueGroupOrdinal: context.device.compute_group,
            flags: if context.device.uses_in_order_lists { ZE_COMMAND_LIST_FLAG_IN_ORDER } else { 0 },
            ..Default::default()
        };
        // SAFETY: the context and its device are live.
        let handle = Handle::create(|out| unsafe {
            ze!(zeCommandListCreate(context.handle.0, context.device.handle.0, &description, out))
        })?;
        Ok(Self { handle, commands: 0, programs: Vec::new(), context: context.clone() })
    }

    /// Lists on one queue may overlap, so even an in-order list starts with a barrier. Intel's driver skips that one,
    /// but waits for a list to end before it signals its fence, and every list of ours has a fence.
    fn order_next_command(&mut self) -> Result<()> {
        if self.commands == 0 || !self.context.device.uses_in_order_lists {
            // SAFETY: `&mut self` excludes other threads.
            unsafe { ze!(zeCommandListAppendBarrier(self.handle.0, null_mut(), 0, null_mut())) }?;
        }
        self.commands += 1;
        Ok(())
    }

    /// # Safety
    /// Both ranges must stay allocated until the list has run.
    pub unsafe fn copy(&mut self, to: u64, from: u64, size: u64) -> Result<()> {
        self.order_next_command()?;
        // SAFETY: the caller vouches for the ranges.
        unsafe {
            ze!(zeCommandListAppendMemoryCopy(self.handle.0, to as _, from as _, size as _, null_mut(), 0, null_mut()))
        }
    }

    /// # Safety
    /// As for `copy`, and `from` must be memory of `peer`, which has our driver.
    pub unsafe fn copy_from(&mut self, to: u64, peer: &Context, from: DeviceSpan) -> Result<()> {
        self.order_next_command()?;
        let (list, peer, from, size) = (self.handle.0, peer.handle.0, from.address as _, from.size as _);
        // SAFETY: the caller vouches for the ranges.
        unsafe {
            ze!(zeCommandListAppendMemoryCopyFromContext(list, to as _, peer, from, size, null_mut(), 0, null_mut()))
        }
    }

    /// # Safety
    /// Eight bytes at `to` must stay allocated until the list has run.
    pub unsafe fn write_timestamp(&mut self, to: u64) -> Result<()> {
        self.order_next_command()?;
        // SAFETY: the caller vouches for the range.
        unsafe { ze!(zeCommandListAppendWriteGlobalTimestamp(self.handle.0, to as _, null_mut(), 0, null_mut())) }
    }

    pub fn fill(&mut self, span: DeviceSpan, byte: u8) -> Result<()> {
        self.order_next_command()?;
        let (address, pattern) = (span.address as _, (&raw const byte).cast());
        // SAFETY: a span is device memory, and the call copies the pattern.
        unsafe {
            ze!(zeCommandListAppendMemoryFill(
                self.handle.0,
                address,
                pattern,
                1,
                span.size as _,
                null_mut(),
                0,
                null_mut()
            ))
        }
    }

    pub fn launch(&mut self, launch: &Launch) -> Result<()> {
        self.order_next_command()?;
        self.programs.push(launch.program.clone());
        let kernel = launch.program_as::<Module>().kernel.lock();
        let [x, y, z] = launch.groups;
        let groups = ze_group_count_t { groupCountX: x, groupCountY: y, groupCountZ: z };
        // SAFETY: the lock and `&mut self` exclude other threads, and each value is copied by the call that gets it.
        unsafe {
            for (index, argument) in (0..).zip(&launch.arguments) {
                let address;
                let (size, value) = match argument {
                    Argument::Value(bytes) => (bytes.len(), bytes.as_ptr()),
                    Argument::Pointer(span) => {
                        address = span.map_or(0, |span| span.address).to_ne_bytes();
                        (address.len(), address.as_ptr())
                    }
                    Argument::Local(bytes) => (*bytes as usize, std::ptr::null()),
                };
                ze!(zeKernelSetArgumentValue(kernel.0, index, size, value.cast()))?;
            }
            ze!(zeKernelSetGroupSize(kernel.0, launch.group_size, 1, 1))?;
            ze!(zeCommandListAppendLaunchKernel(self.handle.0, kernel.0, &groups, null_mut(), 0, null_mut()))
        }
    }

    pub fn close(&mut self) -> Result<()> {
        // SAFETY: `&mut self` excludes other threads.
        unsafe { ze!(zeCommandListClose(self.handle.0)) }
    }

    pub fn reset(&mut self) -> Result<()> {
        // SAFETY: the queue shares a list while it runs, so `&mut self` means that it does not.
        unsafe { ze!(zeCommandListReset(self.handle.0)) }?;
        self.commands = 0;
        self.programs.clear();
        Ok(())
    }
}

impl Drop for CommandList {
    fn drop(&mut self) {
        // SAFETY: the queue keeps a list alive while it runs.
        unsafe { ze!(zeCommandListDestroy(self.handle.0)) }.ok();
    }
}
