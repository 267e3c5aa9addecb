//! A server on the loopback address, and its log.

use harness::{Counters, Log, Run, program};
use serde_json::Value;
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};
use tempfile::{NamedTempFile, TempDir};

const REPORT_EVERY: Duration = Duration::from_millis(100);

pub struct Server {
    pub address: String,
    pub process: Child,
    log: NamedTempFile,
    /// Holds the simulated driver's report.
    folder: TempDir,
}

impl Server {
    pub fn start(mut run: Command) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let (log, folder) = (NamedTempFile::new().unwrap(), TempDir::new().unwrap());
        run.args(["--host", "127.0.0.1", "--port", &address.port().to_string()]);
        run.env("ZE_SIM_REPORT", folder.path().join("report"));
        run.env("ZE_SIM_REPORT_EVERY_MS", REPORT_EVERY.as_millis().to_string());
        let process = run.stdout(Stdio::null()).stderr(log.reopen().unwrap()).spawn().unwrap();
        let mut server = Self { address: address.to_string(), process, log, folder };
        server.await_until(|server| TcpStream::connect(&server.address).is_ok());
        server
    }

    pub fn await_until(&mut self, is_ready: impl Fn(&Self) -> bool) {
        let start = Instant::now();
        while !is_ready(self) {
            assert!(self.process.try_wait().unwrap().is_none() && start.elapsed().as_secs() < 600, "{}", self.log());
            thread::sleep(REPORT_EVERY);
        }
    }

    pub fn await_health(&mut self) {
        self.await_until(|server| server.curl("/health").output().unwrap().status.success());
    }

    /// Presses Ctrl-C, and waits for the end.
    pub fn interrupt(&mut self) -> ExitStatus {
        // SAFETY: the call has no preconditions, and the id is that of our own child.
        assert_eq!(unsafe { libc::kill(self.process.id() as i32, libc::SIGINT) }, 0);
        self.process.wait().unwrap()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into_owned()
    }

    pub fn curl(&self, path: &str) -> Command {
        let mut command = program("curl");
        command.args(["--silent", "--noproxy", "*", "--fail-with-body", &format!("http://{}{path}", self.address)]);
        command
    }

    pub fn post(&self, path: &str, body: Value) -> Value {
        serde_json::from_str(&self.curl(path).args(["--json", &body.to_string()]).succeeds().stdout).unwrap()
    }

    pub fn counters(&self) -> Option<Counters> {
        Counters::read(&self.folder.path().join("report"))
    }

    /// Waits until the server has made no call to the driver for a second.
    pub fn idle_counters(&mut self) -> Counters {
        self.await_until(|server| {
            let before = server.counters();
            thread::sleep(10 * REPORT_EVERY);
            before.is_some() && before == server.counters()
        });
        let counters = self.counters().unwrap();
        assert_eq!(counters.get("violations"), 0, "{:#?}", Log::new(&self.log()).simulator_messages());
        counters
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}
