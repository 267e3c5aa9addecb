//! Command queues. They only collect work: it runs when something waits for it.

use std::time::Duration;

use super::clock::Clock;
use super::schedule::{Chain, Schedule, Step};
use super::{Driver, Id, Owner, fence, list};
use crate::error::{Error, Result, require};

pub struct Queue {
    pub owner: Owner,
    is_synchronous: bool,
    schedule: Schedule,
    clock: Clock,
    unfinished: Vec<Submission>,
}

/// One call of `zeCommandQueueExecuteCommandLists`.
struct Submission {
    id: Id,
    lists: Vec<Id>,
    fence: Option<Id>,
    /// When it counts as done, or `None` if the watchdog cancelled it. Intel's driver tracks only the last submission
    /// that finished, so cancelled work counts as done as soon as any later work is.
    end: Option<Duration>,
}

impl Queue {
    /// A wait for cancelled work would never end. It answers "not ready" at once instead.
    fn pass_time_until_done(&mut self, id: Id) -> Result {
        let submission = self.unfinished.iter().find(|submission| submission.id == id);
        let end = submission.expect("only unfinished work is waited for").end;
        self.clock.wait_until(end);
        if end.is_some() { Ok(()) } else { Err(Error::NotReady) }
    }
}

impl Driver {
    pub fn create_queue(&mut self, owner: Owner, is_synchronous: bool) -> Id {
        let (schedule, clock, unfinished) = Default::default();
        self.queues.insert(Queue { owner, is_synchronous, schedule, clock, unfinished })
    }

    pub fn destroy_queue(&mut self, id: Id) -> Result {
        require!(
            self.queues.get(id)?.unfinished.is_empty(),
            ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE,
            "command queue {id} is still running"
        );
        require!(
            self.fences.values().all(|fence| fence.queue != id),
            ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE,
            "command queue {id} still has fences"
        );
        self.queues.remove(id).map(drop)
    }

    pub fn submit(&mut self, id: Id, lists: Vec<Id>, fence: Option<Id>) -> Result {
        self.check_lists(self.queues.get(id)?.owner, &lists)?;
        for &list in &lists {
            for resource in self.lists.get(list)?.resources.clone() {
                self.commit_deferred(resource)?;
            }
        }
        let submission = Id::fresh();
        if let Some(fence) = fence {
            self.arm_fence(fence, id, submission)?;
        }

        // An empty chain, so that even an empty list has a step to wait for.
        let mut steps = vec![Step::Chain(Chain::default())];
        for &list in &lists {
            let list = self.lists.get_mut(list)?;
            list.state = list::State::Running;
            steps.extend_from_slice(&list.steps);
        }
        let queue = self.queues.get_mut(id)?;
        let end = queue.clock.book(queue.owner.device, &mut steps);
        queue.schedule.push(submission, &steps);
        for earlier in &mut queue.unfinished {
            earlier.end = earlier.end.or(end);
        }
        queue.unfinished.push(Submission { id: submission, lists, fence, end });
        if queue.is_synchronous { self.wait_for_queue(id) } else { Ok(()) }
    }

    fn check_lists(&self, owner: Owner, lists: &[Id]) -> Result {
        require!(!lists.is_empty(), ZE_RESULT_ERROR_INVALID_SIZE, "there are no command lists");
        for (position, &id) in lists.iter().enumerate() {
            let list = self.lists.get(id)?;
            require!(
                list.owner == owner,
                ZE_RESULT_ERROR_INVALID_ARGUMENT,
                "command list {id} belongs to another context or device"
            );
            require!(list.state != list::State::Open, ZE_RESULT_ERROR_INVALID_ARGUMENT, "command list {id} is open");
            require!(
                !list.is_running() && !lists[..position].contains(&id),
                ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE,
                "command list {id} is still running"
            );
            require!(
                list.resources.iter().all(|&used| self.allocations.contains(used) || self.kernels.contains(used)),
                ZE_RESULT_ERROR_INVALID_ARGUMENT,
                "command list {id} was recorded with memory or a kernel that has since been released"
            );
        }
        Ok(())
    }

    pub fn wait_for_queue(&mut self, id: Id) -> Result {
        let queue = self.queues.get_mut(id)?;
        if let Some(last) = queue.unfinished.last() {
            queue.pass_time_until_done(last.id)?;
        }
        let due = queue.schedule.take_all();
        self.run(id, &due)
    }

    pub(super) fn wait_for_submission(&mut self, id: Id, submission: Id) -> Result {
        let queue = self.queues.get_mut(id)?;
        queue.pass_time_until_done(submission)?;
        let due = queue.schedule.take_for(submission);
        self.run(id, &due)
    }

    /// After a reset nothing runs any more, so everything may be released.
    pub fn abandon_work(&mut self) {
        for queue in self.queues.values_mut() {
            (queue.schedule, queue.unfinished) = Default::default();
        }
        self.lists.values_mut().for_each(|list| list.state = list::State::Closed);
        self.fences.values_mut().for_each(|fence| fence.state = fence::State::Reset);
    }

    /// Runs steps taken from the queue's schedule, and retires the submissions that have none left.
    fn run(&mut self, id: Id, due: &[Chain]) -> Result {
        let queue = self.queues.get_mut(id)?;
        let outcome = due.iter().flat_map(|chain| chain.iter()).try_for_each(|command| {
            // SAFETY: the list's allocations were alive at submission, and cannot be freed until it is retired below.
            unsafe { self.executor.run(queue.owner.device.index, command) }
        });
        let finished = self.executor.finish();

        for submission in queue.unfinished.extract_if(.., |submission| !queue.schedule.has_steps_of(submission.id)) {
            for list in submission.lists {
                self.lists.get_mut(list)?.state = list::State::Closed;
            }
            if let Some(fence) = submission.fence {
                self.fences.get_mut(fence)?.state = fence::State::Signaled;
            }
        }
        outcome.and(finished)
    }
}
