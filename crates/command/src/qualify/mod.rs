//! `qualify`: is the library right on this machine's GPUs, and how fast? `docs/qualify.md` is its manual.

mod card;
mod censor;
mod machine;
mod ops;
mod perplexity;
mod profile;
mod report;
mod speed;
mod verdict;

use crate::library::Library;
use crate::llama::{BENCH, Device, Host, Model, OP_TESTS, PERPLEXITY};
use crate::progress::Progress;
use crate::watch;
use anyhow::{Result, bail, ensure};
use card::Card;
use censor::Censor;
use report::{Report, State, Step};
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// llama.cpp's folder, or a program in it; it is not changed [default: the llama-bench on PATH, if there is one]
    host: Option<PathBuf>,
    /// A GGUF model to check against the CPU and to time; may be repeated
    #[arg(long = "model", short, value_name = "FILE")]
    models: Vec<PathBuf>,
    /// Fewer formats, cases and batch sizes, for about two minutes on a GPU
    #[arg(long)]
    quick: bool,
    /// Of ggml's own cases, run only those of these ops, separated by commas
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = op_name)]
    ops: Vec<String>,
    /// About how long to time each backend; a slow one gets shorter tests [default: 300, or 30 with --quick]
    #[arg(long, value_name = "N")]
    seconds: Option<u32>,
    /// The report in Markdown; the one in JSON goes beside it
    #[arg(long, value_name = "FILE", default_value = "qualify-report.md")]
    output: PathBuf,
    /// For the project's scripts, whose hosts need a dynamic linker of their own. See `Host::find`.
    #[arg(long, hide = true)]
    launcher: Option<PathBuf>,
}

fn op_name(text: &str) -> Result<String> {
    Ok(text.trim().to_uppercase())
}

/// The seconds that each step is expected to take on a GPU whose kernels are not yet compiled.
struct Expected {
    self_checks: f64,
    kernels: f64,
    rates: f64,
    ops: f64,
    perplexity: f64,
    speed: f64,
    profile: f64,
}

const QUICK: Expected =
    Expected { self_checks: 4.0, kernels: 15.0, rates: 5.0, ops: 20.0, perplexity: 25.0, speed: 60.0, profile: 8.0 };
const FULL: Expected = Expected { kernels: 30.0, ops: 3600.0, perplexity: 60.0, speed: 300.0, ..QUICK };

struct Qualification<'a> {
    arguments: &'a Arguments,
    library: &'a Library,
    host: Option<&'a Host>,
    models: &'a [Model],
    expected: &'a Expected,
    censor: &'a Censor,
    progress: &'a Progress,
    report: Report,
}

pub fn run(library: &Library, arguments: &Arguments) -> Result<ExitCode> {
    let json = report::json_beside(&arguments.output);
    ensure!(json != arguments.output, "--output names the report in Markdown; the one in JSON goes beside it");
    let models = arguments.models.iter().map(|path| Model::open(path)).collect::<Result<Vec<_>>>()?;
    let host = Host::find(arguments.host.as_deref(), library, arguments.launcher.as_deref())?;
    watch::catch_interrupts();

    let mut private = vec![library.path.clone()];
    private.extend(arguments.models.iter().chain(&arguments.host).cloned());
    private.extend(host.iter().map(|host| host.scratch.path().to_owned()));
    let censor = &Censor::new(private);
    let mut scope = String::from(if arguments.quick { "quick" } else { "full" });
    if !arguments.ops.is_empty() {
        scope += &format!(", only {}", arguments.ops.join(", "));
    }
    let report = Report { machine: machine::describe(library, scope, censor), ..Report::default() };

    let report = {
        let (progress, expected) = (&Progress::new(1.0), if arguments.quick { &QUICK } else { &FULL });
        let (host, models) = (host.as_ref(), &models[..]);
        Qualification { arguments, library, host, models, expected, censor, progress, report }.run()?
    };
    println!("\n{}\n", report.verdict.join("\n"));
    println!("The reports are {} and {}.\n{}", arguments.output.display(), json.display(), verdict::where_to_send());
    Ok(if report.outcome == State::Passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl<'a> Qualification<'a> {
    fn run(mut self) -> Result<Report> {
        match self.run_steps() {
            Ok(()) if self.report.steps.iter().any(|step| step.outcome == State::Failed) => {
                self.report.outcome = State::Failed;
            }
            Ok(()) => self.report.outcome = State::Passed,
            Err(_) if watch::is_interrupted() => {}
            Err(error) => return Err(error),
        }
        self.write()?;
        Ok(self.report)
    }

    fn write(&mut self) -> Result<()> {
        self.report.verdict = verdict::lines(&self.report);
        self.report.write(&self.arguments.output)
    }

    /// An error of `work` fails the step, and gives nothing. Only an interrupt or an unwritable report ends the run.
    fn step<T>(&mut self, title: String, seconds: f64, work: impl FnOnce(&mut Step) -> Result<T>) -> Result<Option<T>> {
        self.report.steps.push(Step { title, ..Step::default() });
        self.write()?;
        let step = self.report.steps.last_mut().expect("one has just been added");
        self.progress.begin(&step.title, seconds);
        let outcome = work(step).inspect_err(|error| step.fail(format!("{error:#}")));
        if watch::is_interrupted() {
            *step = Step { title: step.title.clone(), ..Step::default() };
            bail!("interrupted");
        }
        step.censor(self.censor);
        match step.outcome {
            State::Unfinished => step.outcome = State::Passed,
            State::Failed => self.progress.print(&format!("    FAILED: {}", step.cause.as_deref().unwrap_or_default())),
            State::Passed | State::LeftOut => {}
        }
        Ok(outcome.ok())
    }

    fn leave_out(&mut self, title: &str, cause: String) {
        self.report.steps.push(Step {
            title: title.into(),
            outcome: State::LeftOut,
            cause: Some(cause),
            ..Step::default()
        });
    }

    /// The host, if it has the program, or else what to tell the person.
    fn host_with(&self, program: &str) -> Result<&'a Host, String> {
        match self.host {
            Some(host) if host.ours.has(program) => Ok(host),
            None if self.arguments.host.is_none() => Err(format!("name a llama.cpp that has {program}")),
            _ => Err(format!("the host has no {program}")),
        }
    }

    fn host_and_models_with(&self, program: &str) -> Result<&'a Host, String> {
        match self.host_with(program) {
            Ok(_) if self.models.is_empty() => Err("pass --model FILE".into()),
            Err(cause) if self.models.is_empty() => Err(format!("{cause}, and no --model was given")),
            host => host,
        }
    }

    /// Of the steps after the self-checks.
    fn seconds_for(&self, devices: usize) -> f64 {
        let Expected { kernels, rates, perplexity, speed, profile, .. } = *self.expected;
        let with = |program, seconds| if self.host_with(program).is_ok() { seconds } else { 0.0 };
        let (devices, models) = (devices as f64, self.models.len() as f64);
        let on_a_device = kernels + rates + with(OP_TESTS, self.seconds_for_ops());
        devices * (on_a_device + models * (with(PERPLEXITY, perplexity) + with(BENCH, profile)))
            + models * with(BENCH, speed)
    }

    fn seconds_for_ops(&self) -> f64 {
        // ggml has about a hundred ops.
        let share = if self.arguments.ops.is_empty() { 1.0 } else { self.arguments.ops.len() as f64 / 100.0 };
        (share * self.expected.ops).max(5.0)
    }

    /// With one model, there is no need to say which.
    fn title(&self, what: &str, model: usize) -> String {
        if self.models.len() > 1 { format!("{what}, model {}", model + 1) } else { what.into() }
    }

    fn run_steps(&mut self) -> Result<()> {
        let Self { library, censor, progress, expected, .. } = *self;
        progress.plan_remaining(expected.self_checks + self.seconds_for(1));
        let checks = |step: &mut Step| Ok(machine::self_checks(step, library, censor));
        self.report.devices = self.step("Self-checks".into(), expected.self_checks, checks)?.unwrap_or_default();
        let devices = self.report.devices.clone();
        let working = || devices.iter().enumerate().filter(|(_, device)| device.failure.is_none());
        progress.plan_remaining(self.seconds_for(working().count()));

        let mut measured = Vec::new();
        for (index, device) in working() {
            let (card, name, is_quick) =
                (Card { library, progress, index, device }, &device.name, self.arguments.quick);
            self.step(format!("Kernels on {name}"), expected.kernels, |step| card.try_kernels(step, is_quick))?;
            let bandwidth = self.step(format!("Rates of {name}"), expected.rates, |step| card.measure(step))?;
            measured
                .push((Device { name: name.clone(), description: device.description.clone() }, bandwidth.flatten()));
        }
        if measured.is_empty() {
            return Ok(());
        }
        if let Ok(host) = self.host_with(BENCH)
            && self.step("Loading into the host".into(), 0.0, |_| host.our_devices(progress))?.is_none()
        {
            return Ok(());
        }
        self.compare_results(&measured)?;
        self.measure_models(&measured)
    }

    fn compare_results(&mut self, devices: &[(Device, Option<f64>)]) -> Result<()> {
        let Self { arguments, progress, expected, models, .. } = *self;
        let names = || devices.iter().map(|(device, _)| device.name.as_str());
        match self.host_with(OP_TESTS) {
            Err(cause) => self.leave_out("ggml's own cases", cause),
            Ok(host) => {
                for device in names() {
                    let suite = ops::Suite { setup: &host.ours, progress, device };
                    let title = format!("ggml's own cases on {device}");
                    self.step(title, self.seconds_for_ops(), |step| suite.run(step, &arguments.ops, arguments.quick))?;
                }
            }
        }
        match self.host_and_models_with(PERPLEXITY) {
            Err(cause) => self.leave_out("Perplexity", cause),
            Ok(host) => {
                for (number, model) in models.iter().enumerate() {
                    for device in names() {
                        let comparison = perplexity::Comparison { host, model, progress, device };
                        let title = self.title(&format!("Perplexity on {device}"), number);
                        self.step(title, expected.perplexity, |step| comparison.run(step, arguments.quick))?;
                    }
                }
            }
        }
        Ok(())
    }

    fn measure_models(&mut self, devices: &[(Device, Option<f64>)]) -> Result<()> {
        let Self { arguments, progress, expected, models, .. } = *self;
        let host = match self.host_and_models_with(BENCH) {
            Ok(host) => host,
            Err(cause) => {
                self.leave_out("Speed", cause);
                return Ok(());
            }
        };
        let seconds = arguments.seconds.unwrap_or(if arguments.quick { 30 } else { 300 }).into();
        for (number, model) in models.iter().enumerate() {
            let race = speed::Race { host, model, progress, seconds, devices };
            let prompt = self.step(self.title("Speed", number), expected.speed, |step| race.run(step))?;
            // The same prompt needs no further kernels.
            let Some(prompt) = prompt.flatten() else { continue };
            for (Device { name, .. }, _) in devices {
                let title = self.title(&format!("Profile on {name}"), number);
                self.step(title, expected.profile, |step| profile::run(step, host, model, name, prompt, progress))?;
            }
        }
        Ok(())
    }
}
