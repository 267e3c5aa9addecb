//! How much unfinished work a device has been given, by estimated time.
//!
//! Linux's i915 cancels work 20 s after it was submitted (`CONFIG_DRM_I915_REQUEST_TIMEOUT`), and the time spent behind
//! earlier work counts. Intel's driver, as of 26.27, does not notice: the wait never ends, or ends in success once
//! later work has run. Every device gets the same bound, since one that has seconds of work ahead loses nothing by it.

use super::Ticket;
use std::{collections::VecDeque, mem, time::Duration};

/// Leaves room for an estimate that is several times too short, as it is when another program shares the GPU.
pub const LIMIT: Duration = Duration::from_secs(3);
/// Several batches fit in the limit, so the device has work while the host waits for the oldest.
pub const BATCH: Duration = Duration::from_secs(1);

/// What must happen before more work may be queued.
#[derive(Debug, PartialEq)]
pub enum Remedy {
    Flush,
    Wait(Ticket),
}

struct Batch {
    ticket: Ticket,
    time: Duration,
}

#[derive(Default)]
pub struct Backlog {
    /// The oldest comes first.
    batches: VecDeque<Batch>,
    /// The time of the work that has been queued since the last flush.
    open: Duration,
    /// The time of that work and of all batches.
    total: Duration,
}

impl Backlog {
    pub fn add(&mut self, time: Duration) {
        self.open += time;
        self.total += time;
    }

    /// `ticket` must stand for all that has been added.
    pub fn close_batch(&mut self, ticket: Ticket) {
        if !self.open.is_zero() {
            self.batches.push_back(Batch { ticket, time: mem::take(&mut self.open) });
        }
    }

    /// Nothing if work of this length may be queued now. Work that passes the limit by itself gets an idle device.
    pub fn remedy(&mut self, time: Duration, done: Ticket) -> Option<Remedy> {
        while let Some(oldest) = self.batches.front().filter(|oldest| oldest.ticket <= done) {
            self.total -= oldest.time;
            self.batches.pop_front();
        }
        match self.batches.front() {
            _ if !self.open.is_zero() && self.open + time > BATCH => Some(Remedy::Flush),
            Some(oldest) if self.total + time > LIMIT => Some(Remedy::Wait(oldest.ticket)),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_device_never_has_too_much_and_is_not_left_idle_by_short_commands() {
        let (mut backlog, mut random) = (Backlog::default(), fastrand::Rng::with_seed(20_261_229));
        // Each command's time, and the ticket that will stand for it.
        let mut unfinished = Vec::<(Duration, Ticket)>::new();
        let sum = |commands: &[(Duration, Ticket)]| commands.iter().map(|(time, _)| *time).sum::<Duration>();
        let (mut last, mut done, mut waits) = (Ticket(0), Ticket(0), 0);
        for step in 0..10_000 {
            let is_short = step < 5000;
            let time = Duration::from_millis(random.u64(..if is_short { 250 } else { 4000 }));
            while let Some(remedy) = backlog.remedy(time, done) {
                match remedy {
                    Remedy::Flush => {
                        last.0 += 1;
                        backlog.close_batch(last);
                    }
                    Remedy::Wait(ticket) => {
                        assert!(done < ticket && ticket <= last);
                        (done, waits) = (ticket, waits + 1);
                        unfinished.retain(|(_, ticket)| *ticket > done);
                        assert!(!is_short || done < last, "step {step} drains the device");
                    }
                }
            }
            unfinished.push((time, Ticket(last.0 + 1)));
            backlog.add(time);
            assert!(sum(&unfinished) <= LIMIT.max(time), "step {step}");
        }
        assert!(waits > 1000);
    }
}
