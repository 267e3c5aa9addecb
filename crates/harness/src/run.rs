//! Starts programs, and collects what they report.

use crate::build::build_folder;
use crate::lab::lab;
use crate::{Counters, Emulated, Log, in_checkout};
use std::ffi::OsStr;
use std::process::{Command, ExitStatus, Stdio};
use tempfile::TempDir;

/// How much of each output a failed assertion shows.
const LAST_LINES: usize = 30;

/// A program outside any place. The library is up to date before it starts, and any script that it runs uses that one.
pub fn program(name: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(name);
    command.env("GGML_BUILD_DIR", build_folder()).stdin(Stdio::null());
    // The scripts must find the same lab even if a test changes XDG_CACHE_HOME.
    command.env("GGML_LAB", lab());
    // What is compiled in the background depends on timing, and so would the counts that tests assert.
    command.env("GGML_SYCL_PRECOMPILE", "0");
    command
}

/// One of `scripts/`.
pub fn script(name: &str) -> Command {
    program(in_checkout("scripts").join(name))
}

/// `scripts/on`. Its further arguments are settings as `NAME=VALUE`, then the program, then the program's arguments.
pub fn on(place: &str, host: &str) -> Command {
    let mut command = script("on");
    command.arg(place).env("GGML_HOST", host);
    command
}

/// The ways to run a command to its end.
pub trait Run {
    /// Adds arguments. Unlike `args`, it gives the command back by value.
    #[must_use]
    fn with(self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self;

    /// Asserts nothing, so the program may also have been killed by a signal.
    fn outcome(&mut self) -> Outcome;

    /// Asserts that it exits with 0, and that no kernel failed its proof unless it was made to.
    /// On the simulated driver, also asserts that there was no violation and no leak.
    fn succeeds(&mut self) -> Outcome;

    /// Asserts that it exits with an error, and does not crash.
    fn fails(&mut self) -> Outcome;

    /// Asserts its exit code, and gives all that it printed. This is for tests of what users read.
    fn exits_with(&mut self, code: i32) -> String;
}

impl Run for Command {
    fn with(mut self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.args(words);
        self
    }

    fn outcome(&mut self) -> Outcome {
        let folder = TempDir::new().unwrap();
        let report = folder.path().join("report");
        if is_simulated(self) {
            self.env("ZE_SIM_REPORT", &report);
        }
        let launches = folder.path().join("launches");
        if self.get_args().any(|word| word.as_encoded_bytes().starts_with(b"emu:")) {
            self.env("XE_EMULATOR_REPORT", &launches);
        }
        let output = self.output().unwrap_or_else(|error| panic!("{self:.300?} does not start: {error}"));
        let outcome = Outcome {
            status: output.status,
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
            counters: Counters::read(&report),
            emulated: Emulated::read(&launches),
        };
        // A test that expects its program to fail must not take a missing installation for that failure.
        let missing = outcome.stderr.lines().find(|line| line.contains(" is missing; run `scripts/setup "));
        assert!(missing.is_none(), "{}", missing.unwrap_or_default());
        outcome
    }

    #[track_caller]
    fn succeeds(&mut self) -> Outcome {
        let outcome = self.outcome();
        assert!(outcome.status.success(), "{self:.300?}: {}", outcome.summary());
        // A wrong kernel would otherwise hide behind its fallback.
        if !has_wrong_kernels(self) {
            assert_eq!(outcome.log().messages_with(" computes wrongly"), [""; 0], "{self:.300?}");
        }
        if is_simulated(self) {
            let (violations, leaks) = (outcome.sim().get("violations"), outcome.sim().get("leaks"));
            assert!(violations == 0 && leaks == 0, "{:#?}", outcome.log().simulator_messages());
        }
        outcome
    }

    #[track_caller]
    fn fails(&mut self) -> Outcome {
        let outcome = self.outcome();
        assert!(outcome.code() != 0, "{self:.300?}: {}", outcome.summary());
        outcome
    }

    #[track_caller]
    fn exits_with(&mut self, code: i32) -> String {
        let outcome = self.outcome();
        assert_eq!(outcome.status.code(), Some(code), "{self:?}\n{}", outcome.text());
        outcome.text()
    }
}

fn has_wrong_kernels(command: &Command) -> bool {
    let settings = command.get_args().chain(command.get_envs().map(|(name, _)| name));
    settings
        .filter_map(OsStr::to_str)
        .any(|word| word.starts_with("ZE_SIM_WRONG_") || word.starts_with("ZE_SIM_MATRIX"))
}

fn is_simulated(command: &Command) -> bool {
    let place = command.get_args().next().and_then(OsStr::to_str).unwrap_or_default();
    command.get_program() == in_checkout("scripts/on") && place.starts_with("sim:")
}

pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    /// `None` unless the simulated driver started.
    pub counters: Option<Counters>,
    emulated: Option<Emulated>,
}

impl Outcome {
    /// The exit code. Panics if the program crashed.
    #[track_caller]
    pub fn code(&self) -> i32 {
        let Some(code) = self.status.code() else { panic!("{}", self.summary()) };
        code
    }

    /// Both outputs.
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    pub fn log(&self) -> Log<'_> {
        Log::new(&self.stderr)
    }

    /// The simulated driver's counters. Panics if it never started.
    #[track_caller]
    pub fn sim(&self) -> &Counters {
        let Some(counters) = &self.counters else { panic!("the simulated driver never started: {}", self.summary()) };
        counters
    }

    /// The launches that the emulator ran. Panics if it never started.
    #[track_caller]
    pub fn emulated(&self) -> &Emulated {
        let Some(emulated) = &self.emulated else { panic!("the emulator never started: {}", self.summary()) };
        emulated
    }

    /// The status, the end of each output, and the cases that failed.
    fn summary(&self) -> String {
        let last_lines = |text: &str| {
            let lines: Vec<_> = text.lines().collect();
            lines[lines.len().saturating_sub(LAST_LINES)..].join("\n")
        };
        let failures: Vec<_> = self.stdout.lines().filter(|line| line.contains("FAIL")).collect();
        let (stdout, stderr) = (last_lines(&self.stdout), last_lines(&self.stderr));
        format!("{}\n{stdout}\n{stderr}\n{}", self.status, failures.join("\n"))
    }
}
