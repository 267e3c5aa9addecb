//! A thread's scoreboard: when its next instruction may issue, by the code's own dependency marks.

use crate::execute::{ThreadTrace, Traffic, set_bits};
use crate::isa::schedule::{FIRST_FLAG, Pipe, SPECIAL_REGISTERS, Schedule};

/// An accumulator's result is forwarded sooner than a register's. A flag's or an address's comes later.
const ACCUMULATOR_SAVING: f64 = 4.0;
const FLAG_LATENCY: f64 = 16.0;
/// The pipes that finish in order come first in `Pipe`.
const IN_ORDER_PIPES: usize = Pipe::Math as usize + 1;
const LONGEST_DISTANCE: usize = 8;

pub struct Thread {
    trace: ThreadTrace,
    /// How much of the trace's steps, traffic and lines has been replayed.
    step: usize,
    access: usize,
    line: usize,
    /// The slot of its group, and the barriers that it has signalled.
    pub group: usize,
    pub signals: u32,
    /// Its own slot among the GPU's, which decides where its scratch is.
    pub slot: u64,
    /// For each pipe, when its last instructions finish, as a ring, and how many it has had.
    finishes: [([f64; LONGEST_DISTANCE], usize); IN_ORDER_PIPES],
    /// For each token, when its instruction has read its sources, and when it has written its result.
    tokens: [[f64; 2]; 32],
    special_registers: [f64; SPECIAL_REGISTERS],
}

impl Thread {
    pub fn new(trace: ThreadTrace, group: usize, slot: u64) -> Self {
        let (finishes, tokens, special_registers) = Default::default();
        Self { trace, step: 0, access: 0, line: 0, group, signals: 0, slot, finishes, tokens, special_registers }
    }

    /// The index of the instruction that is to issue.
    pub fn next(&self) -> Option<usize> {
        self.trace.steps.get(self.step).map(|index| *index as usize)
    }

    /// Outside SLM it comes with its lines.
    pub fn next_access(&mut self, has_lines: bool) -> (Traffic, &[u64]) {
        let (traffic, first) = (self.trace.traffic[self.access], self.line);
        self.access += 1;
        self.line += if has_lines { traffic.lines.into() } else { 0 };
        (traffic, &self.trace.lines[first..self.line])
    }

    pub fn ready_at(&self, schedule: &Schedule, earliest: f64) -> f64 {
        let mut ready = earliest;
        let mut wait = |time: f64| ready = if time > ready { time } else { ready };
        if let Some((pipe, distance)) = schedule.distance {
            let pipes = pipe.map_or(&self.finishes[..], |pipe| std::slice::from_ref(&self.finishes[pipe as usize]));
            pipes.iter().for_each(|(ring, count)| wait(ring[count.wrapping_sub(distance.into()) % LONGEST_DISTANCE]));
        }
        set_bits(schedule.waits_for_reads).for_each(|token| wait(self.tokens[token][0]));
        set_bits(schedule.waits_for_writes).for_each(|token| wait(self.tokens[token][1]));
        set_bits(schedule.reads_special).for_each(|register| wait(self.special_registers[register]));
        ready
    }

    /// Records that the next instruction has issued, and when it will have read its sources and written its result.
    pub fn retire(&mut self, schedule: &Schedule, issued: f64, read: f64, written: f64) {
        self.step += 1;
        if let Some(token) = schedule.token {
            self.tokens[usize::from(token)] = [read, written];
        } else if let Some((ring, count)) = self.finishes.get_mut(schedule.pipe as usize) {
            ring[*count % LONGEST_DISTANCE] = written;
            *count += 1;
        }
        for register in set_bits(schedule.writes_special) {
            let is_accumulator = register < FIRST_FLAG;
            self.special_registers[register] =
                if is_accumulator { written - ACCUMULATOR_SAVING } else { issued + FLAG_LATENCY };
        }
    }
}
