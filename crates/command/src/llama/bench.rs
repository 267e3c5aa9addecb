//! Runs llama-bench, and reads its results.

use super::{BENCH, Model, Setup};
use crate::progress::Progress;
use crate::watch::{self, Outcome};
use anyhow::Result;
use serde::Deserialize;
use std::process::Command;

/// The name by which llama.cpp computes on its CPU backend.
pub const NO_DEVICE: &str = "none";

#[derive(Default)]
pub struct Tests {
    /// In tokens.
    pub prompts: Vec<u64>,
    pub generations: Vec<u64>,
    pub repetitions: u64,
}

/// One test's line of JSON.
#[derive(Deserialize)]
pub struct Record {
    pub n_prompt: u64,
    pub n_gen: u64,
    /// Tokens a second, in each repetition.
    samples_ts: Vec<f64>,
    devices: String,
    pub model_type: String,
    pub build_number: u64,
}

pub struct Run {
    pub records: Vec<Record>,
    pub outcome: Outcome,
    /// Why the records do not count, to follow the program's name.
    pub trouble: Option<String>,
}

impl Record {
    /// The median, in tokens a second.
    pub fn speed(&self) -> f64 {
        let mut samples = self.samples_ts.clone();
        samples.sort_by(f64::total_cmp);
        (samples[(samples.len() - 1) / 2] + samples[samples.len() / 2]) / 2.0
    }

    pub fn best_speed(&self) -> f64 {
        self.samples_ts.iter().copied().fold(0.0, f64::max)
    }
}

/// Whether llama.cpp's verbose log says that the device holds weights. A model on the CPU gives results too.
pub fn has_weights_on(device: &str, log: &str) -> bool {
    let buffers = log.lines().filter_map(|line| line.split_once(" model buffer size")?.0.rsplit(' ').next());
    buffers.into_iter().any(|buffer| buffer.split('_').next() == Some(device))
}

impl Tests {
    pub fn command(&self, setup: &Setup, model: &Model, device: &str) -> Command {
        let list = |sizes: &[u64]| match sizes {
            [] => "0".into(),
            _ => sizes.iter().map(u64::to_string).collect::<Vec<_>>().join(","),
        };
        let mut command = setup.command(BENCH);
        command.arg("--model").arg(&model.path).args(["--device", device, "--n-gpu-layers", "999"]);
        command.args(["--n-prompt", &list(&self.prompts), "--n-gen", &list(&self.generations)]);
        // Without the last, it hides the library's warnings.
        command.args(["--repetitions", &self.repetitions.to_string(), "--output", "jsonl", "--verbose"]);
        command
    }

    /// `command` is from [`Self::command`]. `on_test` gets the number of tests that have ended.
    pub fn run(&self, command: Command, device: &str, progress: &Progress, on_test: impl Fn(usize)) -> Result<Run> {
        let mut records = Vec::new();
        let outcome = watch::program(command, progress, |line| {
            records.extend(serde_json::from_str::<Record>(line).ok().filter(|record| !record.samples_ts.is_empty()));
            on_test(records.len());
        })?;
        let is_on_device = |record: &Record| record.devices == device && has_weights_on(device, &outcome.log);
        let trouble = if !outcome.has_succeeded() {
            Some(outcome.trouble())
        } else if records.len() != self.prompts.len() + self.generations.len() {
            Some("printed no figures that this command can read".into())
        } else if device != NO_DEVICE && !records.iter().all(is_on_device) {
            Some(format!("did not put the model on {device}"))
        } else {
            None
        };
        Ok(Run { records, outcome, trouble })
    }
}
