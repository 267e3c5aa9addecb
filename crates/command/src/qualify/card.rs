//! The steps that need only the library: its trials of the kernels, and its measurements of the device.

use super::report::{Step, rounded};
use crate::library::Library;
use crate::progress::Progress;
use crate::watch;
use anyhow::{Result, bail};
use ggml_sycl_diagnosis::{Answer, Bandwidth, DeviceReport, LaunchCost, Request, Task, Trial};
use serde_json::json;
use std::collections::{BTreeSet, HashMap};

/// A device that fails this often would fail the rest too, and each failure may take minutes.
const MOST_CRASHES: usize = 4;
/// Enough to keep most processors busy, and few enough to show progress.
const TRIALS_COMPILED_AT_ONCE: usize = 8;

pub struct Card<'a> {
    pub library: &'a Library,
    pub progress: &'a Progress,
    pub index: usize,
    pub device: &'a DeviceReport,
}

impl Card<'_> {
    /// The answers in order, and none for tasks that were given up. A crash costs the task that it happens in, and a new
    /// process takes the rest.
    fn ask(&self, step: &mut Step, tasks: &[Task], on_answer: impl Fn(usize)) -> Result<Vec<Answer>> {
        let requests: Vec<_> = tasks.iter().map(|task| Request { device: self.index, task: task.clone() }).collect();
        let mut answers = Vec::new();
        for _ in 0..MOST_CRASHES {
            let waiting = &requests[answers.len()..];
            let keep = |line: &str| {
                answers.push(serde_json::from_str(line).unwrap_or_else(|error| Answer::Failed(error.to_string())));
                on_answer(answers.len());
            };
            let outcome = watch::forked(|lines| self.library.examine(waiting, lines), self.progress, keep)?;
            step.heed(&outcome);
            if answers.len() < tasks.len() {
                answers.push(Answer::Failed(format!("the process {}", outcome.trouble())));
            }
            if answers.len() == tasks.len() {
                break;
            }
        }
        if answers.len() < tasks.len() {
            let last = answers.last().map(failure).unwrap_or_default();
            step.fail(format!("given up after {MOST_CRASHES} crashes: {last}"));
        }
        Ok(answers)
    }

    pub fn try_kernels(&self, step: &mut Step, is_quick: bool) -> Result<()> {
        let names = match self.ask(step, &[Task::ListTrials { is_quick }], |_| {})?.remove(0) {
            Answer::Trials(names) => names,
            other => bail!(failure(&other)),
        };
        let compile = |names: &[String]| Task::CompileTrials { names: names.into() };
        let mut tasks: Vec<_> = names.chunks(TRIALS_COMPILED_AT_ONCE).map(compile).collect();
        let compilations = tasks.len();
        tasks.extend(names.iter().map(|name| Task::Try { name: name.clone() }));
        // Compiling takes most of the time. If it fails, the trial that needs the kernel says why.
        let on_answer = |count| self.progress.reach(count, compilations + 1);
        let mut answers = self.ask(step, &tasks, on_answer)?.into_iter();
        let mut planned_kernels = HashMap::new();
        for answer in answers.by_ref().take(compilations) {
            if let Answer::Compiled(kernels) = answer {
                planned_kernels.extend(kernels);
            }
        }
        let has_crashed = answers.as_slice().iter().any(|answer| matches!(answer, Answer::Failed(_)));
        let as_trial = |(name, answer)| match answer {
            Answer::Tried(trial) => (name, trial),
            other => {
                let kernels = planned_kernels.remove(name).unwrap_or_default();
                (name, Trial { kernels, uses_matrix_units: false, fault: Some(failure(&other)) })
            }
        };
        let trials: Vec<_> = names.iter().zip(answers).map(as_trial).collect();

        let kernels: BTreeSet<_> = trials.iter().flat_map(|(_, trial)| &trial.kernels).collect();
        let faults: Vec<_> =
            trials.iter().filter_map(|(name, trial)| Some(format!("{name}: {}", trial.fault.as_ref()?))).collect();
        if let Some(first) = faults.first() {
            let deed = if has_crashed { "computes wrongly or crashes" } else { "computes wrongly" };
            let suspects = match &suspects(&trials)[..] {
                [] => String::new(),
                [kernel] => format!("the kernel {kernel} {deed}: "),
                several => format!("one of the kernels {} {deed}: ", several.join(", ")),
            };
            // This says more than any warning of the library's.
            step.outcome = Default::default();
            step.fail(format!("{suspects}{} of {} trials failed, first {first}", faults.len(), trials.len()));
            step.quote("What went wrong:", faults.join("\n"));
        } else if step.cause.is_none() {
            let (name, kernels, trials) = (&self.device.name, kernels.len(), trials.len());
            step.findings.push(format!("{name}: {kernels} kernels agree with the CPU, in {trials} trials."));
        }
        let row = |(name, trial): &(&String, Trial)| {
            vec![
                json!(name),
                json!(trial.kernels.join(", ")),
                json!(if trial.fault.is_some() { "FAILED" } else { "passed" }),
            ]
        };
        step.add_table(&["Trial", "Kernels", "Outcome"], trials.iter().map(row).collect());
        Ok(())
    }

    /// Gives the bandwidth, in bytes a second.
    pub fn measure(&self, step: &mut Step) -> Result<Option<f64>> {
        let has_matrix_units = self.device.fast_paths.iter().any(|path| path.starts_with("matrix units"));
        let tasks = [Task::MeasureBandwidth, Task::MeasureMatmulRate, Task::MeasureLaunchCosts];
        let (mut bandwidth, mut rows, mut summary) = (None, Vec::new(), Vec::new());
        let mut add_row =
            |what: String, value: f64, unit: &str| rows.push(vec![json!(what), rounded(value), json!(unit)]);
        for answer in self.ask(step, &tasks, |count| self.progress.reach(count, tasks.len()))? {
            match answer {
                Answer::Bandwidth(Bandwidth { reading, copying }) => {
                    add_row("Bandwidth, reading F16 weights for one token".into(), reading / 1e9, "GB/s");
                    add_row("Bandwidth, reading and writing in the driver's copy".into(), copying / 1e9, "GB/s");
                    summary.push(format!("{} GB/s", rounded(reading.max(copying) / 1e9)));
                    bandwidth = Some(reading.max(copying));
                }
                Answer::OperationsPerSecond(rate) => {
                    let units = if has_matrix_units { "on the matrix units" } else { "without matrix units" };
                    add_row(format!("A square matmul of F16, {units}"), rate / 1e12, "TFLOPS");
                    summary.push(format!("{} TFLOPS {units}", rounded(rate / 1e12)));
                }
                Answer::LaunchCosts(costs) => {
                    for (index, LaunchCost { barrier, seconds }) in costs.iter().enumerate() {
                        let choice = if index == 0 { ", as the library does" } else { "" };
                        add_row(format!("A launch, ordered by {barrier}{choice}"), seconds * 1e6, "µs");
                    }
                    summary.extend(costs.first().map(|cost| format!("{} µs a launch", rounded(cost.seconds * 1e6))));
                }
                other => step.fail(failure(&other)),
            }
        }
        step.notes.push("These were reached, and so are at most the hardware's peaks.".into());
        step.add_table(&["Measurement", "Value", "Unit"], rows);
        if !summary.is_empty() {
            step.findings.push(format!("{}: {}.", self.device.name, summary.join(", ")));
        }
        Ok(bandwidth)
    }
}

fn failure(answer: &Answer) -> String {
    match answer {
        Answer::Failed(cause) => cause.clone(),
        other => format!("the library answered {other:?}"),
    }
}

/// The kernels that best explain the failures: of those in no trial that passed, the ones in the most that failed.
/// If only one variant is wrong, its kernel has passed too, and then any in a failed trial may be the one.
fn suspects<'a>(trials: &'a [(&String, Trial)]) -> Vec<&'a str> {
    let launches = |kernel: &String, has_failed: bool| {
        trials.iter().filter(|(_, trial)| trial.fault.is_some() == has_failed && trial.kernels.contains(kernel)).count()
    };
    let score = |kernel: &String| (launches(kernel, false) == 0, launches(kernel, true));
    let failed = trials.iter().filter(|(_, trial)| trial.fault.is_some());
    let kernels: BTreeSet<_> = failed.flat_map(|(_, trial)| &trial.kernels).collect();
    let best = kernels.iter().map(|kernel| score(kernel)).max();
    kernels.into_iter().filter(|kernel| Some(score(kernel)) == best).map(String::as_str).collect()
}
