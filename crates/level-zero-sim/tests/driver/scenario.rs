//! Runs a test's body in a process of its own, since the driver reads its settings once and reports at exit.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::{env, fs, process, thread};

use level_zero_sys::result_name;
use tempfile::TempDir;

use crate::gpu::Status;

const IN_CHILD: &str = "ZE_SIM_TEST_CHILD";

pub type Settings = &'static [(&'static str, &'static str)];

pub struct Scenario {
    settings: Settings,
    folder: LazyCell<TempDir>,
}

pub struct Outcome {
    pub status: ExitStatus,
    pub stderr: String,
    pub report: BTreeMap<String, usize>,
    pub trace: String,
}

impl Scenario {
    pub fn new(settings: Settings) -> Self {
        Self { settings, folder: LazyCell::new(|| TempDir::new().unwrap()) }
    }

    pub fn cache(&self) -> PathBuf {
        self.folder.path().join("cache")
    }

    /// Starts the present test again as a child, where this call runs `body` and ends the process.
    pub fn run(&self, body: impl FnOnce() -> Status) -> Outcome {
        if env::var_os(IN_CHILD).is_some() {
            body().unwrap_or_else(|code| panic!("a call returned {:?}", result_name(code)));
            process::exit(0);
        }
        let tests = env::current_exe().unwrap();
        let (report, trace) = (self.folder.path().join("report"), self.folder.path().join("trace"));
        // A command to put before the child, such as one that gives it another loader.
        let wrapper = env::var("ZE_SIM_TEST_WRAPPER").unwrap_or_default();
        let output = Command::new("env")
            .args(wrapper.split_whitespace())
            .arg(&tests)
            .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
            .env(IN_CHILD, "1")
            .env("ZE_ENABLE_ALT_DRIVERS", tests.with_file_name("liblevel_zero_sim.so"))
            .envs([("ZE_SIM_CACHE", &self.cache()), ("ZE_SIM_REPORT", &report), ("ZE_SIM_TRACE", &trace)])
            .env_remove("ZE_SIM_CHIPS")
            .env_remove("ZE_SIM_API_VERSION")
            .envs(self.settings.iter().copied())
            .output()
            .unwrap();
        let report = fs::read_to_string(report).unwrap_or_default();
        let entries = report.lines().map(|line| line.split_once(' ').unwrap());
        Outcome {
            status: output.status,
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
            report: entries.map(|(key, value)| (key.to_owned(), value.parse().unwrap())).collect(),
            trace: fs::read_to_string(trace).unwrap_or_default(),
        }
    }

    /// Expects `body` to succeed without a violation.
    pub fn passes(&self, body: impl FnOnce() -> Status) -> Outcome {
        let outcome = self.run(body);
        assert!(outcome.status.success(), "{}\n{}", outcome.status, outcome.stderr);
        assert_eq!(outcome.report["violations"], 0, "{}", outcome.stderr);
        outcome
    }
}

impl Outcome {
    pub fn lines_starting(&self, prefix: &str) -> Vec<&str> {
        self.stderr.lines().filter(|line| line.starts_with(prefix)).collect()
    }
}

/// Expects `body` to succeed without a violation, on the default device.
pub fn passes(body: impl FnOnce() -> Status) -> Outcome {
    Scenario::new(&[]).passes(body)
}
