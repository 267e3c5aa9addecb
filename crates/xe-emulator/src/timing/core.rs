//! An Xe core: vector engines whose threads compete for their pipes, and the groups that those belong to.

use super::Resource;
use super::memory::{L1, L2};
use super::thread::Thread;
use crate::chip::Chip;
use crate::execute::{Dispatch, GroupTrace};
use crate::isa::message::{Direction, Message, Space};
use crate::isa::schedule::{PIPES, Pipe, Route};
use crate::isa::{Operation, Program};

// These are the latencies that Intel's compiler schedules by.
const BRANCH_LATENCY: f64 = 23.0;
const BARRIER_LATENCY: f64 = 30.0;
const FENCE_LATENCY: f64 = 23.0;
const SEND_ARBITRATION: f64 = 8.0;

const CYCLES_TO_START_A_THREAD: f64 = 2.0;
/// Beyond all real addresses.
const FIRST_SCRATCH_LINE: u64 = 1 << 48;
const NEVER: f64 = f64::INFINITY;

#[derive(Default)]
struct Engine {
    /// The one for messages stands for the bus that carries their data, a register a cycle.
    pipes: [Resource; PIPES],
    threads: Vec<Thread>,
    /// When each thread's next instruction may issue. It is `NEVER` for one that waits at a barrier.
    ready_at: Vec<f64>,
}

#[derive(Clone, Default)]
struct Group {
    /// The threads that have not ended. A slot with none is free.
    threads: usize,
    signals: usize,
    barriers_passed: u32,
    last_signal: f64,
    released_at: f64,
}

pub struct Core<'a> {
    program: &'a Program,
    engines: Vec<Engine>,
    /// For each engine, the earliest of its `ready_at`.
    next_events: Vec<f64>,
    groups: Vec<Group>,
    free_groups: usize,
    free_threads: Vec<u64>,
    dispatcher: Resource,
    last_end: f64,
    pub l1: L1,
}

impl<'a> Core<'a> {
    pub fn new(index: usize, chip: &Chip, program: &'a Program, dispatch: &Dispatch) -> Self {
        let (resident, slots) = (chip.groups_per_core(dispatch), chip.thread_slots_per_core(dispatch));
        // A group without SLM can start as soon as enough threads of any others have ended.
        let free_groups = if dispatch.slm_bytes == 0 { slots } else { resident };
        Self {
            program,
            engines: (0..chip.engines_per_core()).map(|_| Engine::default()).collect(),
            next_events: vec![NEVER; chip.engines_per_core()],
            groups: vec![Group::default(); free_groups],
            free_groups,
            free_threads: (index * slots..(index + 1) * slots).map(|slot| slot as u64).collect(),
            dispatcher: Resource::default(),
            last_end: 0.0,
            l1: L1::new(chip.l1_bytes - resident * dispatch.slm_bytes),
        }
    }

    pub fn has_room_for(&self, threads: usize) -> bool {
        self.free_groups > 0 && threads <= self.free_threads.len()
    }

    pub fn is_idle(&self) -> bool {
        self.free_groups == self.groups.len()
    }

    pub fn next_event(&self) -> f64 {
        self.next_events.iter().copied().fold(NEVER, f64::min)
    }

    pub fn last_event(&self) -> f64 {
        self.last_end.max(self.l1.link_to_l2.free_at)
    }

    /// The mean over the engines.
    pub fn pipe_cycles(&self, pipe: Pipe) -> f64 {
        self.engines.iter().map(|engine| engine.pipes[pipe as usize].busy).sum::<f64>() / self.engines.len() as f64
    }

    pub fn start(&mut self, traces: GroupTrace, now: f64) {
        let slot = self.groups.iter().position(|group| group.threads == 0).expect("there is room");
        self.groups[slot] = Group { threads: traces.len(), ..Group::default() };
        self.free_groups -= 1;
        for trace in traces {
            let engines = self.engines.iter_mut().zip(&mut self.next_events);
            let (engine, next_event) = engines.min_by_key(|(engine, _)| engine.threads.len()).expect("a core has some");
            let started = self.dispatcher.take(now, CYCLES_TO_START_A_THREAD);
            engine.threads.push(Thread::new(trace, slot, self.free_threads.pop().expect("there is room")));
            engine.ready_at.push(started);
            *next_event = next_event.min(started);
        }
    }

    pub fn run_until(&mut self, horizon: f64, l2: &mut L2) {
        for engine in 0..self.engines.len() {
            while self.next_events[engine] < horizon {
                let now = self.next_events[engine];
                let ready_at = &self.engines[engine].ready_at;
                let thread = ready_at.iter().position(|time| *time == now).expect("the next event is a thread's");
                self.issue(engine, thread, now, l2);
                let earlier = |a: f64, b: &f64| if *b < a { *b } else { a };
                self.next_events[engine] = self.engines[engine].ready_at.iter().fold(NEVER, earlier);
            }
        }
    }

    /// Threads get a pipe in the order in which they became ready for it.
    fn issue(&mut self, engine_index: usize, thread_index: usize, now: f64, l2: &mut L2) {
        let Engine { pipes, threads, ready_at } = &mut self.engines[engine_index];
        let thread = &mut threads[thread_index];
        let index = thread.next().expect("a thread is removed when it ends");
        let (schedule, group_index) = (&self.program.schedules[index], thread.group);
        let group = &mut self.groups[group_index];
        let pipe = &mut pipes[schedule.pipe as usize];
        let mut completes_barrier = false;

        let (issued, read, written) = match (schedule.pipe, schedule.route) {
            (_, Some(route @ Route { space, direction, .. })) => {
                let base = if space == Space::Scratch { FIRST_SCRATCH_LINE + (thread.slot << 16) } else { 0 };
                let (traffic, lines) = thread.next_access(space != Space::Slm);
                let lines = lines.iter().map(|line| base + line);
                let data = if direction == Direction::Prefetch { 0 } else { traffic.bytes };
                let cycles = 1.0 + (f64::from(data) / self.program.isa.register_bytes() as f64).ceil();
                let crossed_bus = pipe.take(now, cycles) + cycles;
                let answered = self.l1.serve(l2, route, traffic, lines, now).max(crossed_bus);
                match direction {
                    Direction::Prefetch => (now, now + SEND_ARBITRATION, now + SEND_ARBITRATION),
                    Direction::Store => (now, crossed_bus + SEND_ARBITRATION, answered),
                    Direction::Load | Direction::Atomic(_) => (now, now + SEND_ARBITRATION, answered + cycles),
                }
            }
            (Pipe::Send, None) => {
                if matches!(self.program.instructions[index].operation, Operation::Send(Message::SignalBarrier(_))) {
                    (thread.signals, group.signals) = (thread.signals + 1, group.signals + 1);
                    group.last_signal = group.last_signal.max(now);
                    completes_barrier = group.signals == group.threads;
                }
                (now, now + SEND_ARBITRATION, now + FENCE_LATENCY)
            }
            (Pipe::None, _) if matches!(self.program.instructions[index].operation, Operation::WaitAtBarrier) => {
                if group.barriers_passed < thread.signals {
                    ready_at[thread_index] = NEVER;
                    return;
                }
                (now.max(group.released_at), now, now)
            }
            (Pipe::None, _) => (now, now, now),
            _ => {
                let issued = pipe.take(now, schedule.occupancy.into());
                (issued, issued + f64::from(schedule.occupancy), issued + f64::from(schedule.latency))
            }
        };
        thread.retire(schedule, issued, read, written);

        if let Some(next) = thread.next() {
            let gap = if next == index + 1 { 1.0 } else { BRANCH_LATENCY };
            ready_at[thread_index] = thread.ready_at(&self.program.schedules[next], issued + gap);
        } else {
            self.free_threads.push(threads.swap_remove(thread_index).slot);
            ready_at.swap_remove(thread_index);
            group.threads -= 1;
            self.free_groups += usize::from(group.threads == 0);
            self.last_end = self.last_end.max(issued);
        }
        if completes_barrier {
            self.release(group_index);
        }
    }

    fn release(&mut self, slot: usize) {
        let group = &mut self.groups[slot];
        (group.signals, group.barriers_passed) = (0, group.barriers_passed + 1);
        group.released_at = group.last_signal + BARRIER_LATENCY;
        for (engine, next_event) in self.engines.iter_mut().zip(&mut self.next_events) {
            for (thread, ready_at) in engine.threads.iter().zip(&mut engine.ready_at) {
                if thread.group == slot && *ready_at == NEVER {
                    (*ready_at, *next_event) = (group.released_at, next_event.min(group.released_at));
                }
            }
        }
    }
}
