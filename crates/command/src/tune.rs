//! `tune`: has the library's tuner time its tiles on a model, at the batch sizes that a server meets.

use crate::library::Library;
use crate::llama::bench::{Record, Run, Tests};
use crate::llama::{BENCH, Host, Model};
use crate::progress::Progress;
use crate::watch;
use anyhow::{Context, Result, bail};
use std::collections::HashSet;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

/// How the library says that what it found will be lost.
const STORAGE_FAULTS: [&str; 2] = ["cannot store the tuning results", "is neither used nor replaced"];
/// The expected seconds for each batch size, on a GPU.
const TIMING_SECONDS: f64 = 3.0;
const TUNING_SECONDS: f64 = 30.0;

#[derive(clap::Args)]
pub struct Arguments {
    /// llama.cpp's folder, or a program in it; it must have llama-bench, and is not changed
    host: PathBuf,
    /// The GGUF model that the host will run
    #[arg(long, short, value_name = "FILE")]
    model: PathBuf,
    /// The numbers of tokens in a batch, separated by commas: one for each chat or drafted token, and more for prompts
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "1,2,3,4,5,6,7,8,16,32,64,128,256,512",
        value_parser = clap::value_parser!(u64).range(1..=512),
    )]
    batches: Vec<u64>,
    /// The GPU to tune
    #[arg(long, value_name = "NAME", default_value = "SYCL0")]
    device: String,
}

struct Session<'a> {
    arguments: &'a Arguments,
    host: Host,
    model: Model,
    progress: Progress,
}

pub fn run(library: &Library, arguments: &Arguments) -> Result<ExitCode> {
    let model = Model::open(&arguments.model)?;
    let host = Host::find(Some(&arguments.host), library, None)?.filter(|host| host.ours.has(BENCH));
    let host = host.with_context(|| {
        format!("there is no {BENCH} at {}; one of any llama.cpp will do", arguments.host.display())
    })?;
    watch::catch_interrupts();
    let progress = Progress::new(arguments.batches.len() as f64 * (2.0 * TIMING_SECONDS + TUNING_SECONDS));
    let devices = host.our_devices(&progress)?;
    let Some(device) = devices.iter().find(|device| device.name == arguments.device) else {
        let names: Vec<_> = devices.iter().map(|device| device.name.as_str()).collect();
        bail!("there is no device {}; choose from {}", arguments.device, names.join(", "));
    };

    let session = Session { arguments, host, model, progress };
    let before = session.time("Timing the present tiles")?;
    let shapes = session.tune()?;
    let after = session.time("Timing the tuned tiles")?;
    drop(session);

    println!("Tuned {shapes} shapes on {}, {}. Every host now uses their tiles.\n", device.name, device.description);
    println!("Batch  Tokens/s before  Tokens/s after  Ratio");
    for (before, after) in before.iter().zip(&after) {
        let (batch, before, after) = (before.n_prompt, before.speed(), after.speed());
        println!("{batch:5}  {before:15.1}  {after:14.1}  {:5.2}", after / before);
    }
    Ok(ExitCode::SUCCESS)
}

impl Session<'_> {
    fn bench(&self, title: &str, seconds: f64, repetitions: u64, prepare: impl FnOnce(&mut Command)) -> Result<Run> {
        let Arguments { batches, device, .. } = self.arguments;
        self.progress.begin(title, seconds * batches.len() as f64);
        let tests = Tests { prompts: batches.clone(), repetitions, ..Tests::default() };
        let mut command = tests.command(&self.host.ours, &self.model, device);
        prepare(command.env_remove("GGML_SYCL_TUNE").env_remove("GGML_SYCL_PROFILE"));
        let run = tests.run(command, device, &self.progress, |done| self.progress.reach(done, batches.len()))?;
        if let Some(fault) =
            run.outcome.library_messages().find(|said| STORAGE_FAULTS.iter().any(|own| said.contains(own)))
        {
            bail!("{fault}");
        }
        match &run.trouble {
            Some(trouble) => bail!("{BENCH} {trouble}"),
            None => Ok(run),
        }
    }

    /// The median of so many leaves out the repetitions that plan and record.
    fn time(&self, title: &str) -> Result<Vec<Record>> {
        Ok(self.bench(title, TIMING_SECONDS, 7, |_| {})?.records)
    }

    /// Gives the number of shapes whose tiles were timed.
    fn tune(&self) -> Result<usize> {
        let run = self.bench("Tuning", TUNING_SECONDS, 1, |command| {
            command.arg("--no-warmup").envs([("GGML_SYCL_TUNE", "1"), ("GGML_SYCL_DEBUG", "1")]);
        })?;
        let mut shapes = HashSet::new();
        for message in run.outcome.library_messages() {
            if message.contains(" µs with ") {
                shapes.extend(message.split(" takes ").next());
            } else if message.contains(" is not tuned: ") || message.contains(" gives another result with ") {
                self.progress.print(&format!("    {message}"));
            }
        }
        if shapes.is_empty() {
            bail!("no tile was timed: at these batch sizes, the model's kernels have none to choose from");
        }
        Ok(shapes.len())
    }
}
