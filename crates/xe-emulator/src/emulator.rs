//! Runs each launch on all of the CPU's cores, and measures it if a report is wanted.

use crate::chip::{CHIPS, Chip};
use crate::commands::State;
use crate::error::{Error, Fault, FaultInThread};
use crate::execute::{Dispatch, GroupTrace, Worker};
use crate::isa::Program;
use crate::kernels::Kernels;
use crate::level_zero;
use crate::memory::Memory;
use crate::report::Report;
use parking_lot::Mutex;
use rayon::prelude::*;
use std::collections::HashMap;
use std::ops::Range;

pub struct Emulator {
    chip: &'static Chip,
    queues: HashMap<usize, State>,
    kernels: Kernels,
    /// One for each of rayon's threads.
    workers: Vec<Mutex<Worker>>,
    report: Option<Report>,
}

/// A launch that is ready to run.
pub struct Grid<'a> {
    pub program: &'a Program,
    pub dispatch: &'a Dispatch,
    pub memory: &'a Memory,
    name: &'a str,
    workers: &'a [Mutex<Worker>],
}

impl Emulator {
    pub fn new(chip: &str) -> Result<Self, Error> {
        let chip = CHIPS.iter().find(|known| known.name == chip).ok_or_else(|| Error::Chip(chip.into()))?;
        let workers = (0..rayon::current_num_threads() as u32).map(|core| Worker::new(core).map(Mutex::new));
        let report = Report::from_environment(chip)?;
        level_zero::watch(!report.as_ref().is_some_and(Report::samples))?;
        let (workers, kernels) = (workers.collect::<Result<_, _>>()?, Kernels::new(chip.isa)?);
        Ok(Self { chip, queues: HashMap::new(), kernels, workers, report })
    }

    pub fn run(&mut self, queue: usize, words: &[u32], memory: &Memory) -> Result<(), Error> {
        let in_command = |source| Error::Command { header: words[0], source };
        let launch = self.queues.entry(queue).or_default().apply(words, memory, self.chip.isa).map_err(in_command)?;
        let Some(launch) = launch else { return Ok(()) };

        let program = self.kernels.program(launch.entry, memory.rest_of_span(launch.entry).map_err(in_command)?)?;
        let kernel = level_zero::kernel_at(launch.entry);
        let name = kernel.as_ref().map_or("of the driver", |kernel| &kernel.name);
        let in_launch = |source| Error::Launch { kernel: name.into(), source };
        let dispatch = &launch.dispatch(program, memory).map_err(in_launch)?;
        if dispatch.threads == 0 || self.chip.groups_per_core(dispatch) == 0 {
            return Err(in_launch(Fault::GroupSize(dispatch.threads)));
        }
        let cores = if program.asks_where_it_runs { self.chip.cores } else { usize::MAX };
        let grid = Grid { program, dispatch, memory, name, workers: &self.workers[..cores.min(self.workers.len())] };
        match self.report.as_mut().zip(kernel.as_ref()) {
            Some((report, kernel)) => report.measure(kernel, &grid),
            None => grid.run(),
        }
    }
}

impl Grid<'_> {
    fn run_group(&self, index: u64, traced: bool) -> Result<GroupTrace, Error> {
        let mut worker = self.workers[rayon::current_thread_index().unwrap_or(0) % self.workers.len()].lock();
        let in_kernel = |source: Box<FaultInThread>| Error::Kernel { kernel: self.name.into(), source };
        worker.run(self.program, self.dispatch, self.memory, index, traced).map_err(in_kernel)
    }

    pub fn run(&self) -> Result<(), Error> {
        (0..self.dispatch.group_count()).into_par_iter().try_for_each(|index| self.run_group(index, false).map(drop))
    }

    pub fn trace(&self, groups: Range<u64>) -> Result<Vec<GroupTrace>, Error> {
        groups.into_par_iter().map(|index| self.run_group(index, true)).collect()
    }
}
