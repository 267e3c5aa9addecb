//! Estimates a launch's time, by replaying its threads' traces on a model of the whole GPU. Times are in cycles.
//!
//! Nothing here is fitted to a measurement. `docs/emulator.md` lists the assumptions, and says how far to trust them.

mod cache;
mod core;
mod memory;
mod thread;

#[cfg(test)]
mod tests;

use self::core::Core;
use crate::chip::Chip;
use crate::execute::{Dispatch, GroupTrace};
use crate::isa::Program;
use crate::isa::schedule::Pipe;
use memory::{ATTAINABLE_BANDWIDTH, L2};
use serde::Serialize;
use std::collections::{BTreeMap, VecDeque};

/// Engines run ahead of each other by up to this, which is less than any message takes.
const TIME_STEP: f64 = 16.0;

#[derive(Clone, Serialize)]
pub struct Estimate {
    microseconds: f64,
    /// The lines that the cores asked L2 for or wrote to it, and those that went to or from DRAM.
    l2_lines: u64,
    dram_lines: u64,
    /// The share of the time for which each resource was busy. DRAM's is a share of its rated bandwidth.
    busy: BTreeMap<&'static str, f64>,
}

/// Something that serves one request at a time.
#[derive(Clone, Copy, Default)]
struct Resource {
    free_at: f64,
    busy: f64,
}

impl Resource {
    /// Gives the time at which the request's turn comes.
    fn take(&mut self, arrival: f64, cycles: f64) -> f64 {
        let start = self.free_at.max(arrival);
        (self.free_at, self.busy) = (start + cycles, self.busy + cycles);
        start
    }

    /// The same for one that several engines share. Within a time step their requests come in any order, so all queue
    /// from its start: otherwise an engine that is ahead would make the others wait for nothing.
    fn take_shared(&mut self, arrival: f64, cycles: f64) -> f64 {
        self.take((arrival / TIME_STEP).floor() * TIME_STEP, cycles).max(arrival)
    }
}

pub struct Gpu<'a> {
    chip: &'a Chip,
    cores: Vec<Core<'a>>,
    l2: L2,
    now: f64,
    /// The core that is offered the next group first.
    next_core: usize,
}

impl<'a> Gpu<'a> {
    /// The caches start empty, as they are of a model's weights.
    pub fn new(chip: &'a Chip, program: &'a Program, dispatch: &Dispatch) -> Self {
        let cores = (0..chip.cores).map(|index| Core::new(index, chip, program, dispatch)).collect();
        Self { chip, cores, l2: L2::new(chip), now: 0.0, next_core: 0 }
    }

    /// Goes on until the last of these groups has started.
    pub fn start(&mut self, groups: Vec<GroupTrace>) {
        let mut groups = VecDeque::from(groups);
        while let Some(group) = groups.pop_front() {
            let count = self.cores.len();
            let mut in_turn = (0..count).map(|offset| (self.next_core + offset) % count);
            if let Some(core) = in_turn.find(|core| self.cores[*core].has_room_for(group.len())) {
                self.cores[core].start(group, self.now);
                self.next_core = core + 1;
            } else {
                groups.push_front(group);
                self.step();
            }
        }
    }

    fn step(&mut self) {
        let next = self.cores.iter().map(Core::next_event).fold(f64::INFINITY, f64::min);
        assert!(next.is_finite(), "the threads ran to their ends, so one of them can go on");
        self.now = ((next / TIME_STEP).floor() + 1.0) * TIME_STEP;
        for core in &mut self.cores {
            core.run_until(self.now, &mut self.l2);
        }
    }

    /// The time at which the last group so far has started.
    pub fn now(&self) -> f64 {
        self.now
    }

    /// `left_out` is the cycles of the groups that were not replayed. It adds to the time, and to nothing else.
    pub fn finish(mut self, left_out: f64) -> Estimate {
        while !self.cores.iter().all(Core::is_idle) {
            self.step();
        }
        let cycles = self.cores.iter().map(Core::last_event).fold(self.l2.dram.free_at.max(1.0), f64::max);
        let share =
            |busy: &dyn Fn(&Core) -> f64| self.cores.iter().map(busy).sum::<f64>() / self.cores.len() as f64 / cycles;
        let pipe = |pipe| share(&|core| core.pipe_cycles(pipe));
        let busy = BTreeMap::from([
            ("DRAM", self.l2.dram.busy * ATTAINABLE_BANDWIDTH / cycles),
            ("L2", share(&|core| core.l1.link_to_l2.busy)),
            ("L1 and SLM", share(&|core| core.l1.port.busy)),
            ("messages", pipe(Pipe::Send)),
            ("integer pipe", pipe(Pipe::Integer)),
            ("float pipe", pipe(Pipe::Float) + pipe(Pipe::Long)),
            ("math pipe", pipe(Pipe::Math)),
            ("XMX", pipe(Pipe::Xmx)),
        ]);
        let microseconds = (cycles + left_out) / self.chip.gigahertz / 1000.0;
        Estimate { microseconds, l2_lines: self.l2.requests, dram_lines: self.l2.dram_lines, busy }
    }
}
