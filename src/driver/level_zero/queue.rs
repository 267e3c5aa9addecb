//! The command queue. It takes regular lists only, which every chip and driver has, and which can be replayed.

use super::{Handle, api, check, context::Context, list::CommandList};
use crate::driver::{Replayable, Ticket};
use crate::error::{Error, Result};
use level_zero_sys::*;
use parking_lot::Mutex;
use std::time::{Duration, Instant};
use std::{collections::VecDeque, mem, sync::Arc};

/// A list goes to the device once it is this long, so that the device works while the host appends more.
const COMMANDS_IN_A_LIST: usize = 96;
/// Finished lists and fences that are kept for reuse.
const SPARES: usize = 16;

/// Intel's driver looks for a reset of the GPU only in a wait that has lasted half a second, which it spends spinning.
/// So every few seconds, a poll is replaced by a wait of that length.
const RESET_CHECK: Duration = Duration::from_millis(600);
const BETWEEN_RESET_CHECKS: Duration = Duration::from_secs(5);

struct Fence {
    handle: Handle<_ze_fence_handle_t>,
}

impl Drop for Fence {
    fn drop(&mut self) {
        // SAFETY: the queue drops only fences that it no longer waits for.
        unsafe { ze!(zeFenceDestroy(self.handle.0)) }.ok();
    }
}

struct Submission {
    list: Arc<CommandList>,
    fence: Fence,
}

pub struct Queue {
    handle: Handle<_ze_command_queue_handle_t>,
    open: Option<CommandList>,
    /// One entry for each ticket after `done`.
    running: VecDeque<Submission>,
    done: u64,
    /// Since when the oldest list has been polled in vain, without a check for a reset.
    stalled_since: Option<Instant>,
    /// Why queued commands never reached the device. What comes after them would compute on wrong data.
    broken: Option<Error>,
    spare_lists: Vec<CommandList>,
    spare_fences: Vec<Fence>,
    context: Arc<Context>,
}

impl Queue {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let description = ze_command_queue_desc_t {
            stype: ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
            ordinal: context.device.compute_group,
            mode: ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS,
            ..Default::default()
        };
        // SAFETY: the context and its device are live.
        let handle = Handle::create(|out| unsafe {
            ze!(zeCommandQueueCreate(context.handle.0, context.device.handle.0, &description, out))
        })?;
        Ok(Self {
            handle,
            open: None,
            running: VecDeque::new(),
            done: 0,
            stalled_since: None,
            broken: None,
            spare_lists: Vec::new(),
            spare_fences: Vec::new(),
            context: context.clone(),
        })
    }

    pub fn new_list(&mut self) -> Result<CommandList> {
        match self.spare_lists.pop() {
            Some(list) => Ok(list),
            None => CommandList::new(&self.context),
        }
    }

    pub fn append(&mut self, command: impl FnOnce(&mut CommandList) -> Result<()>) -> Result<()> {
        let list = match self.open.take() {
            Some(list) => list,
            None => self.new_list()?,
        };
        let list = self.open.insert(list);
        command(list)?;
        if list.commands >= COMMANDS_IN_A_LIST {
            self.flush()?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<Ticket> {
        if let Some(mut list) = self.open.take()
            && self.broken.is_none()
            && let Err(error) = list.close().and_then(|()| self.execute(Arc::new(list)))
        {
            self.broken = Some(match error {
                Error::Lost { .. } => error,
                _ => Error::Faulty(format!("queued work was dropped: {error}")),
            });
        }
        match &self.broken {
            Some(error) => Err(error.clone()),
            None => Ok(self.submitted()),
        }
    }

    pub fn submitted(&self) -> Ticket {
        Ticket(self.done + self.running.len() as u64)
    }

    fn execute(&mut self, list: Arc<CommandList>) -> Result<()> {
        let description = ze_fence_desc_t { stype: ZE_STRUCTURE_TYPE_FENCE_DESC, ..Default::default() };
        // SAFETY: `&mut self` excludes other threads, the list is closed and idle, and a spare fence was reset.
        unsafe {
            let fence = match self.spare_fences.pop() {
                Some(fence) => fence,
                None => Fence { handle: Handle::create(|out| ze!(zeFenceCreate(self.handle.0, &description, out)))? },
            };
            ze!(zeCommandQueueExecuteCommandLists(self.handle.0, 1, &mut { list.handle.0 }, fence.handle.0))?;
            self.running.push_back(Submission { list, fence });
        }
        Ok(())
    }

    pub fn is_done(&mut self, ticket: Ticket) -> Result<bool> {
        while self.done < ticket.0 {
            let mut timeout = Duration::ZERO;
            if self.stalled_since.get_or_insert_with(Instant::now).elapsed() > BETWEEN_RESET_CHECKS {
                self.stalled_since = None;
                timeout = RESET_CHECK;
            }
            let oldest = &self.running[0];
            // SAFETY: the fence is live, and the function is in every loader.
            match unsafe { api()?.zeFenceHostSynchronize(oldest.fence.handle.0, timeout.as_nanos() as u64) } {
                ZE_RESULT_NOT_READY => return Ok(false),
                status => check("zeFenceHostSynchronize", status)?,
            }
            self.retire_oldest();
        }
        Ok(true)
    }

    /// Keeps the list and the fence for reuse, if they can be reset.
    fn retire_oldest(&mut self) {
        let Submission { list, fence } = self.running.pop_front().expect("a list has just finished");
        self.done += 1;
        self.stalled_since = None;
        // SAFETY: the fence has signalled.
        if self.spare_fences.len() < SPARES && unsafe { ze!(zeFenceReset(fence.handle.0)) }.is_ok() {
            self.spare_fences.push(fence);
        }
        if let Some(mut list) = Arc::into_inner(list)
            && self.spare_lists.len() < SPARES
            && list.reset().is_ok()
        {
            self.spare_lists.push(list);
        }
    }
}

/// The `Gpu` has waited for the queue before it drops this.
impl Drop for Queue {
    fn drop(&mut self) {
        if !matches!(self.is_done(self.submitted()), Ok(true) | Err(Error::Lost { .. })) {
            // Destroying what a stuck device may still read could hang the process too.
            return mem::forget(mem::take(&mut self.running));
        }
        self.running.clear();
        self.spare_fences.clear();
        // SAFETY: nothing runs any more, and the fences are gone.
        unsafe { ze!(zeCommandQueueDestroy(self.handle.0)) }.ok();
    }
}

pub struct RecordedList {
    list: Arc<CommandList>,
    last_run: Ticket,
    queue: Arc<Mutex<Queue>>,
}

impl RecordedList {
    pub fn new(mut list: CommandList, queue: Arc<Mutex<Queue>>) -> Result<Self> {
        list.close()?;
        Ok(Self { list: Arc::new(list), last_run: Ticket::default(), queue })
    }
}

impl Replayable for RecordedList {
    /// The driver may patch a list when it is submitted, so it must not be running.
    fn last_run(&self) -> Ticket {
        self.last_run
    }

    fn replay(&mut self) -> Result<()> {
        let mut queue = self.queue.lock();
        queue.flush()?;
        queue.execute(self.list.clone())?;
        self.last_run = queue.flush()?;
        Ok(())
    }
}
