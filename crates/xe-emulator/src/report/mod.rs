//! Writes a line of JSON for each launch. `docs/emulator.md` describes the settings.

mod counts;

use crate::chip::Chip;
use crate::emulator::Grid;
use crate::error::Error;
use crate::execute::Dispatch;
use crate::level_zero::Identity;
use crate::timing::{Estimate, Gpu};
use counts::Counts;
use serde::Serialize;
use std::collections::HashMap;
use std::env;
use std::fs::File;
use std::io::Write;

/// No sample is smaller, and a launch with fewer instructions runs every time. Some of those write indices for others.
const SMALL_LAUNCH: u64 = 2_000_000;

pub struct Report {
    file: File,
    chip: &'static Chip,
    estimates: bool,
    /// About how many instructions of a launch are run.
    sample: Option<u64>,
    /// When sampling, a launch is measured once.
    measured: HashMap<(Identity, [u32; 3], Vec<u64>), Record>,
}

#[derive(Clone, Serialize)]
struct Record {
    kernel: String,
    module: u32,
    groups: u64,
    /// The counts and the cache lines are for these. The time is for all.
    groups_run: u64,
    threads_per_group: usize,
    simd: usize,
    registers: usize,
    slm_per_group: usize,
    /// On the fullest core, and the most that a core has room for.
    resident_threads: usize,
    thread_slots: usize,
    counts: Counts,
    estimate: Option<Estimate>,
}

fn setting(name: &'static str) -> Result<Option<u64>, Error> {
    let value = env::var_os(name).map(|value| value.to_str()?.parse().ok());
    Ok(value.map(|number| number.ok_or(Error::Setting(name))).transpose()?.filter(|number| *number != 0))
}

impl Report {
    pub fn from_environment(chip: &'static Chip) -> Result<Option<Self>, Error> {
        let Some(path) = env::var_os("XE_EMULATOR_REPORT") else { return Ok(None) };
        let file = File::options().create(true).append(true).open(path)?;
        let (estimates, sample) = (setting("XE_EMULATOR_ESTIMATE")?.is_some(), setting("XE_EMULATOR_SAMPLE")?);
        Ok(Some(Self { file, chip, estimates, sample, measured: HashMap::new() }))
    }

    pub fn samples(&self) -> bool {
        self.sample.is_some()
    }

    /// Runs the launch, or a part of it.
    pub fn measure(&mut self, kernel: &Identity, grid: &Grid) -> Result<(), Error> {
        let key = self.samples().then(|| (kernel.clone(), grid.dispatch.groups, scalar_arguments(grid)));
        let record = match key.as_ref().and_then(|key| self.measured.get(key)) {
            Some(record) if record.counts.instructions < SMALL_LAUNCH && record.groups_run == record.groups => {
                grid.run().map(|()| record.clone())?
            }
            Some(record) => record.clone(),
            None => self.run(kernel, grid)?,
        };
        // One write for each line, so that several processes can share the file.
        self.file.write_all((serde_json::to_string(&record).map_err(std::io::Error::from)? + "\n").as_bytes())?;
        self.measured.extend(key.map(|key| (key, record)));
        Ok(())
    }

    fn run(&self, kernel: &Identity, grid: &Grid) -> Result<Record, Error> {
        let (chip, dispatch @ &Dispatch { simd, registers, threads, .. }) = (self.chip, grid.dispatch);
        let (groups, groups_per_core) = (dispatch.group_count(), chip.groups_per_core(dispatch));
        let wave = (chip.cores * groups_per_core) as u64;
        let mut gpu = self.estimates.then(|| Gpu::new(chip, grid.program, dispatch));
        let mut counts = Counts::default();
        // Gives the instructions so far, and the time at which the last of these groups starts.
        let mut run_wave = |index: u64| {
            let traces = grid.trace(index * wave..groups.min((index + 1) * wave))?;
            traces.iter().flatten().for_each(|trace| counts.add(grid.program, trace));
            let now = gpu.as_mut().map_or(0.0, |gpu| {
                gpu.start(traces);
                gpu.now()
            });
            Ok::<_, Error>((counts.instructions, now))
        };

        // A sample is two or more whole waves, evenly spread, and then the part of a wave that is left over.
        let (instructions_of_a_wave, mut now) = run_wave(0)?;
        let waves = (groups / wave).max(1);
        let sampled =
            self.sample.map_or(waves, |size| size.max(SMALL_LAUNCH) / instructions_of_a_wave.max(1)).max(2).min(waves);
        for index in 1..sampled {
            now = run_wave(index * (waves - 1) / (sampled - 1))?.1;
        }
        if groups > waves * wave {
            run_wave(waves)?;
        }
        // By the time that the last whole wave has started, those before it have ended.
        let left_out = (waves - sampled) as f64 * now / (sampled - 1).max(1) as f64;
        Ok(Record {
            kernel: kernel.name.clone(),
            module: kernel.module,
            groups,
            groups_run: groups - (waves - sampled) * wave,
            threads_per_group: threads,
            simd,
            registers,
            slm_per_group: dispatch.slm_bytes,
            resident_threads: threads * groups_per_core.min(groups.div_ceil(chip.cores as u64) as usize),
            thread_slots: chip.thread_slots_per_core(dispatch),
            counts,
            estimate: gpu.map(|gpu| gpu.finish(left_out)),
        })
    }
}

/// A launch's arguments, less those that point into memory. They are the same for each layer of a model.
fn scalar_arguments(Grid { dispatch, memory, .. }: &Grid) -> Vec<u64> {
    let inline: [u64; 4] = bytemuck::cast(dispatch.inline_data.unwrap_or_default());
    let in_heap =
        dispatch.arguments.clone().step_by(8).flat_map(|at| memory.read(dispatch.heaps.general + u64::from(at)));
    inline.into_iter().chain(in_heap).filter(|word| !memory.contains(*word)).collect()
}
