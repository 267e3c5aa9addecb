//! Exact counts of what a launch did.

use crate::execute::ThreadTrace;
use crate::isa::Program;
use crate::isa::message::{Direction, Space};
use crate::isa::schedule::Pipe;
use serde::Serialize;

#[derive(Clone, Default, Serialize)]
pub struct Counts {
    pub instructions: u64,
    integer: u64,
    /// With the pipe for 64 bits.
    float: u64,
    math: u64,
    dpas: u64,
    send: u64,
    slm_bytes: u64,
    /// These three are outside SLM and scratch.
    loaded_bytes: u64,
    stored_bytes: u64,
    prefetched_bytes: u64,
    /// Scratch has spills, and private arrays that did not stay in registers. Loads and stores both count.
    spill_bytes: u64,
    /// The lines that messages asked L1 for. One that several lanes of a message touch counts once.
    l1_lines: u64,
}

impl Counts {
    pub fn add(&mut self, program: &Program, trace: &ThreadTrace) {
        self.instructions += trace.steps.len() as u64;
        self.l1_lines += trace.lines.len() as u64;
        let mut traffic = trace.traffic.iter();
        for &step in &trace.steps {
            match program.schedules[step as usize].pipe {
                Pipe::Integer => self.integer += 1,
                Pipe::Float | Pipe::Long => self.float += 1,
                Pipe::Math => self.math += 1,
                Pipe::Xmx => self.dpas += 1,
                Pipe::Send => self.send += 1,
                Pipe::None => {}
            }
            if let Some(route) = program.schedules[step as usize].route {
                *match (route.space, route.direction) {
                    (Space::Slm, _) => &mut self.slm_bytes,
                    (Space::Scratch, _) => &mut self.spill_bytes,
                    (_, Direction::Load) => &mut self.loaded_bytes,
                    (_, Direction::Prefetch) => &mut self.prefetched_bytes,
                    (_, Direction::Store | Direction::Atomic(_)) => &mut self.stored_bytes,
                } += u64::from(traffic.next().expect("each access is traced").bytes);
            }
        }
    }
}
