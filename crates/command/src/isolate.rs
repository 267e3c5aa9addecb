//! Drivers and applications abort and hang, and cannot be unloaded. So whatever loads them runs in a process of its
//! own.

use anyhow::{Context, Result, anyhow, bail};
use serde::{Serialize, de::DeserializeOwned};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::panic::{self, AssertUnwindSafe};
use std::process::{Command, ExitStatus, Stdio};

const TIMEOUT_SECONDS: u32 = 120;

/// Runs `work` in a copy of this process, which must have only one thread. A fresh start of this program would lose
/// whatever a wrapper gave its dynamic linker.
pub fn isolated<T: Serialize + DeserializeOwned>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (answer, log) = (tempfile::tempfile()?, tempfile::tempfile()?);
    // SAFETY: with one thread, the child may do anything. It never returns, and runs no exit handlers.
    let status = unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(TIMEOUT_SECONDS);
            libc::dup2(log.as_raw_fd(), libc::STDOUT_FILENO);
            libc::dup2(log.as_raw_fd(), libc::STDERR_FILENO);
            let respond = || serde_json::to_writer(&answer, &work().map_err(|error| format!("{error:#}")));
            libc::_exit(i32::from(!matches!(panic::catch_unwind(AssertUnwindSafe(respond)), Ok(Ok(())))));
        }
        let mut status = 0;
        if child < 0 || libc::waitpid(child, &mut status, 0) < 0 {
            return Err(io::Error::last_os_error()).context("cannot start a process");
        }
        ExitStatus::from_raw(status)
    };
    check(status, &contents(log)?)?;
    serde_json::from_str::<Result<T, String>>(&contents(answer)?)?.map_err(|error| anyhow!(error))
}

/// All that a program prints, if it succeeds.
pub fn output_of(command: &mut Command) -> Result<String> {
    let log = tempfile::tempfile()?;
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
    // SAFETY: `alarm` may be called between fork and exec, and outlasts the exec.
    unsafe {
        command.pre_exec(|| {
            libc::alarm(TIMEOUT_SECONDS);
            Ok(())
        })
    };
    let program = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot run {program}"))?;
    let text = contents(log)?;
    check(status, &text).context(program).map(|()| text)
}

fn check(status: ExitStatus, log: &str) -> Result<()> {
    if status.signal() == Some(libc::SIGALRM) {
        bail!("no answer within {TIMEOUT_SECONDS} seconds");
    }
    if !status.success() {
        let last_words = log.lines().rfind(|line| !line.trim().is_empty());
        bail!(
            "ended with {status}{}",
            last_words.map(|line| format!(", after \"{}\"", line.trim())).unwrap_or_default()
        );
    }
    Ok(())
}

pub fn contents(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
