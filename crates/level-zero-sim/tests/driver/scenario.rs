//! Runs a test's body in a process of its own, since the driver reads its settings once and reports at exit.

use std::cell::LazyCell;
use std::path::PathBuf;
use std::{env, fs, process, thread};

use harness::{DEBIAN, Outcome, Run, on};
use level_zero_sys::result_name;
use tempfile::TempDir;

use crate::gpu::Status;

const IN_CHILD: &str = "ZE_SIM_TEST_CHILD";

pub type Settings = &'static [(&'static str, &'static str)];

pub struct Scenario {
    settings: Settings,
    folder: LazyCell<TempDir>,
}

impl Scenario {
    pub fn new(settings: Settings) -> Self {
        Self { settings, folder: LazyCell::new(|| TempDir::new().unwrap()) }
    }

    pub fn cache(&self) -> PathBuf {
        self.folder.path().join("cache")
    }

    /// The names of the kernels that the last run launched, in order, one a line.
    pub fn trace(&self) -> String {
        fs::read_to_string(self.folder.path().join("trace")).unwrap()
    }

    /// Starts the present test again as a child, where this call runs `body` and ends the process.
    pub fn run(&self, body: impl FnOnce() -> Status) -> Outcome {
        if env::var_os(IN_CHILD).is_some() {
            body().unwrap_or_else(|code| panic!("a call returned {:?}", result_name(code)));
            process::exit(0);
        }
        let mut child = on("sim:bmg", DEBIAN);
        child
            .env(IN_CHILD, "1")
            .env("ZE_SIM_CACHE", self.cache())
            .env("ZE_SIM_TRACE", self.folder.path().join("trace"));
        child.args(["-u", "ZE_SIM_CHIPS", "-u", "ZE_SIM_API_VERSION"]);
        child.args(self.settings.iter().map(|(name, value)| format!("{name}={value}")));
        // A command to put before the child, such as one that gives it another loader.
        child.args(env::var("ZE_SIM_TEST_WRAPPER").unwrap_or_default().split_whitespace());
        child.arg(env::current_exe().unwrap()).args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
        child.outcome()
    }

    /// Expects `body` to succeed without a violation.
    pub fn passes(&self, body: impl FnOnce() -> Status) -> Outcome {
        let outcome = self.run(body);
        assert!(outcome.status.success(), "{}\n{}", outcome.status, outcome.stderr);
        assert_eq!(outcome.sim().get("violations"), 0, "{}", outcome.stderr);
        outcome
    }
}

/// Expects `body` to succeed without a violation, on the default device.
pub fn passes(body: impl FnOnce() -> Status) -> Outcome {
    Scenario::new(&[]).passes(body)
}
