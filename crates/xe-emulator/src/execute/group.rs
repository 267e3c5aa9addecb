//! Starts a work-group's threads as the hardware does, and takes them from barrier to barrier.

use super::slm::Slm;
use super::thread::{Stop, Thread};
use super::trace::ThreadTrace;
use crate::commands::Heaps;
use crate::error::{Error, Fault, FaultInThread};
use crate::isa::operand::{ACCUMULATORS, CONTROL, CORE, STATE};
use crate::isa::{Isa, Program};
use crate::memory::{Memory, Span, poison};

/// All that a launch says about its threads.
#[derive(Clone, Default)]
pub struct Dispatch {
    pub first_group: [u32; 3],
    pub groups: [u32; 3],
    pub group_size: [u32; 3],
    /// In a group.
    pub threads: usize,
    /// The channels of a thread, and those that the group's last thread has.
    pub simd: usize,
    pub last_channels: u32,
    /// How many dimensions of local ids the hardware writes, and the dimensions from the fastest to the slowest.
    pub local_ids: usize,
    pub walk_order: [usize; 3],
    /// The first arguments. They go into the register after the local ids.
    pub inline_data: Option<[u32; 8]>,
    /// Where the kernel finds the others in the general heap.
    pub arguments: std::ops::Range<u32>,
    pub binding_table: u32,
    pub registers: usize,
    pub slm_bytes: usize,
    pub scratch_bytes: usize,
    pub heaps: Heaps,
}

impl Dispatch {
    pub fn group_count(&self) -> u64 {
        self.groups.iter().copied().map(u64::from).product()
    }

    /// Groups start in the order of their indices, with x varying fastest.
    fn group_id(&self, index: u64) -> [u32; 3] {
        let [x, y, _] = self.groups.map(u64::from);
        let id = [index % x, index / x % y, index / x / y];
        [0, 1, 2].map(|axis| self.first_group[axis] + id[axis] as u32)
    }

    fn start(&self, thread: &mut Thread, index: usize, group: [u32; 3], core: u32, isa: Isa) {
        let (size, registers) = (isa.register_bytes(), &mut thread.registers);
        poison(&mut registers.0[..self.registers * size]);
        poison(&mut registers.0[ACCUMULATORS..CONTROL]);
        registers.set(CONTROL, [0_u32; 4]);

        registers.0[..size].fill(0);
        let in_group = (self.threads << 24 | index) as u32;
        registers.set(0, [self.arguments.start, group[0], in_group, 0, self.binding_table, 0, group[1], group[2]]);
        let id_bytes = (2 * self.simd).max(size);
        if self.local_ids > 0 {
            let (mut id, mut rest) = ([0; 3], (index * self.simd) as u32);
            for axis in self.walk_order {
                (id[axis], rest) = (rest % self.group_size[axis], rest / self.group_size[axis]);
            }
            for channel in 0..self.simd {
                (0..self.local_ids)
                    .for_each(|axis| registers.set(size + axis * id_bytes + 2 * channel, id[axis] as u16));
                for axis in self.walk_order {
                    id[axis] += 1;
                    if id[axis] < self.group_size[axis] {
                        break;
                    }
                    id[axis] = 0;
                }
            }
        }
        if let Some(data) = self.inline_data {
            registers.set(size + self.local_ids * id_bytes, data);
        }

        thread.scratch.resize(self.scratch_bytes, 0);
        poison(&mut thread.scratch);
        thread.index = index;
        let all_channels = u32::MAX >> (32 - self.simd);
        let channels = if index + 1 == self.threads { self.last_channels & all_channels } else { all_channels };
        let (slot, engine) = (index as u32 % 8, index as u32 / 8);
        let place = match isa {
            Isa::XeHpg => slot | (engine & 3) << 4 | (engine >> 2) << 7 | core << 9,
            Isa::Xe2 => slot | engine << 4,
        };
        thread.registers.set(STATE, [place, 0, channels]);
        thread.registers.set(CORE, core);
        thread.restart(channels);
    }
}

/// What the threads of a group have in common.
pub struct Shared<'a> {
    pub program: &'a Program,
    pub dispatch: &'a Dispatch,
    pub memory: &'a Memory,
    pub slm: &'a mut Slm,
    pub recent: Span,
}

/// Runs one group at a time, and keeps its buffers for the next.
pub struct Worker {
    #[allow(clippy::vec_box, reason = "a thread is 20 KB, and moves between lists")]
    idle: Vec<Box<Thread>>,
    slm: Slm,
    core: u32,
}

impl Worker {
    /// `core` is the one that its threads believe that they run on.
    pub fn new(core: u32) -> Result<Self, Error> {
        let has_features =
            is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c");
        has_features.then(|| Self { idle: Vec::new(), slm: Slm::default(), core }).ok_or(Error::Cpu)
    }

    /// Gives a trace for each thread if `traced`.
    pub fn run(
        &mut self,
        program: &Program,
        dispatch: &Dispatch,
        memory: &Memory,
        group_index: u64,
        traced: bool,
    ) -> Result<Vec<ThreadTrace>, Box<FaultInThread>> {
        let group = dispatch.group_id(group_index);
        let blame = |thread: &Thread, fault| {
            let (offset, instruction) = program.listing.get(thread.position).cloned().unwrap_or_default();
            Box::new(FaultInThread { fault, group, thread: thread.index, offset, instruction })
        };
        self.slm.reset(dispatch.slm_bytes);
        let mut shared = Shared { program, dispatch, memory, slm: &mut self.slm, recent: Span::EMPTY };
        let mut traces = Vec::new();
        let (mut at_barrier, mut ended) = (Vec::<Box<Thread>>::new(), None);
        let mut past_barrier = Vec::new().into_iter();
        loop {
            for index in 0..dispatch.threads {
                // In a kernel without barriers each thread ends before the next starts, so one serves for all.
                let mut thread = past_barrier.next().unwrap_or_else(|| {
                    let mut thread = self.idle.pop().unwrap_or_else(Thread::new);
                    dispatch.start(&mut thread, index, group, self.core, program.isa);
                    thread.trace = traced.then(ThreadTrace::default);
                    thread
                });
                // SAFETY: a worker exists only if the CPU has the features.
                let stop = unsafe { thread.run(&mut shared) }.map_err(|fault| blame(&thread, fault))?;
                shared.slm.end_turn();
                if stop == Stop::Ended {
                    traces.extend(thread.trace.take());
                    ended = Some(index);
                    self.idle.push(thread);
                } else {
                    at_barrier.push(thread);
                }
            }

            let Some(first) = at_barrier.first() else { return Ok(traces) };
            if let Some(ended) = ended {
                return Err(blame(first, Fault::BarrierAfterEnd(ended)));
            }
            if let Some(other) = at_barrier.iter().find(|thread| thread.signalled_at != first.signalled_at) {
                return Err(blame(first, Fault::OtherBarrier(other.index)));
            }
            for thread in &mut at_barrier {
                (thread.signalled_at, thread.position) = (None, thread.position + 1);
            }
            shared.slm.pass_barrier();
            past_barrier = std::mem::take(&mut at_barrier).into_iter();
        }
    }
}
