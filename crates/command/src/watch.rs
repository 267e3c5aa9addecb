//! Follows a process that works for long and may crash or hang, line by line.

use crate::isolate::contents;
use crate::progress::Progress;
use anyhow::{Context, Result, bail};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::process::ExitStatusExt;
use std::panic::{self, AssertUnwindSafe};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{ptr, thread};

/// Longer than the library waits for a GPU, so that it gets to say what is wrong.
const PATIENCE: Duration = Duration::from_secs(900);
const TICK_MILLISECONDS: i32 = 100;
/// With which the library ends a program.
const DEVICE_FAILED: i32 = 75;

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// From now on Ctrl-C makes the watching fail, so that the command can write its report and delete its files.
pub fn catch_interrupts() {
    extern "C" fn note(_: libc::c_int) {
        IS_INTERRUPTED.store(true, Ordering::Relaxed);
    }
    for signal in [libc::SIGINT, libc::SIGTERM] {
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::signal(signal, note as *const () as libc::sighandler_t) };
    }
}

pub fn is_interrupted() -> bool {
    IS_INTERRUPTED.load(Ordering::Relaxed)
}

pub struct Outcome {
    /// Of the standard output.
    pub lines: Vec<String>,
    pub log: String,
    /// Nothing if it hung.
    status: Option<ExitStatus>,
}

impl Outcome {
    pub fn has_succeeded(&self) -> bool {
        self.status.is_some_and(|status| status.success())
    }

    pub fn has_crashed(&self) -> bool {
        self.status.and_then(|status| status.code()).is_none_or(|code| code == DEVICE_FAILED)
    }

    /// What the library has said, other than its settings, its devices and the profiler's headings.
    pub fn library_messages(&self) -> impl Iterator<Item = &str> {
        let messages = self.log.lines().filter_map(|line| Some(line.split_once("ggml-sycl: ")?.1));
        let routine = ["version ", "found ", " ", "|", "time on the device", "the trace, ", "compiling kernels "];
        messages.filter(move |message| !routine.iter().any(|start| message.starts_with(start)))
    }

    pub fn last_words(&self) -> String {
        // Debian's ggml says this of folders that it does not need.
        let is_telling = |line: &&str| !line.trim().is_empty() && !line.contains("failed to enumerate");
        let lines: Vec<_> = self.log.lines().filter(is_telling).collect();
        lines[lines.len().saturating_sub(6)..].join("\n")
    }

    /// How it ended, and why if it said so, to follow the program's name.
    pub fn trouble(&self) -> String {
        let ending = match self.status {
            None => format!("was silent for {} seconds", PATIENCE.as_secs()),
            Some(status) if status.signal().is_some() => format!("crashed with {status}"),
            Some(status) => format!("ended with {status}"),
        };
        let last_words = self.last_words();
        match self.library_messages().last().or(last_words.lines().last()) {
            Some(line) => format!("{ending}, after \"{}\"", line.trim()),
            None => ending,
        }
    }
}

/// Its output is a terminal, to which a program writes line by line. So a crash loses nothing that it has printed.
pub fn program(mut command: Command, progress: &Progress, on_line: impl FnMut(&str)) -> Result<Outcome> {
    let (log, (output, terminal)) = (tempfile::tempfile()?, terminal_or_pipe()?);
    command.stdin(Stdio::null()).stdout(terminal).stderr(log.try_clone()?);
    let child = command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?.id();
    // It holds the terminal open.
    drop(command);
    follow(child.cast_signed(), output, log, progress, on_line)
}

/// As `isolated`, for work that writes lines to the file that it is given.
pub fn forked(
    work: impl FnOnce(&mut File) -> Result<()>,
    progress: &Progress,
    on_line: impl FnMut(&str),
) -> Result<Outcome> {
    let (mut log, (output, mut writer)) = (tempfile::tempfile()?, pipe()?);
    // SAFETY: with one thread, the child may do anything. It never returns, and runs no exit handlers.
    let child = unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::dup2(log.as_raw_fd(), libc::STDOUT_FILENO);
            libc::dup2(log.as_raw_fd(), libc::STDERR_FILENO);
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| work(&mut writer)));
            if let Ok(Err(error)) = &outcome {
                writeln!(log, "{error:#}").ok();
            }
            libc::_exit(i32::from(!matches!(outcome, Ok(Ok(())))));
        }
        child
    };
    if child < 0 {
        return Err(io::Error::last_os_error()).context("cannot start a process");
    }
    drop(writer);
    follow(child, output, log, progress, on_line)
}

fn pipe() -> io::Result<(File, File)> {
    let (reader, writer) = io::pipe()?;
    Ok((std::os::fd::OwnedFd::from(reader).into(), std::os::fd::OwnedFd::from(writer).into()))
}

/// A bare root may have no terminals to give.
fn terminal_or_pipe() -> io::Result<(File, File)> {
    let (mut ours, mut theirs) = (0, 0);
    // SAFETY: the name and the settings may be null. On success both descriptors are new, and so ours to close.
    unsafe {
        if libc::openpty(&mut ours, &mut theirs, ptr::null_mut(), ptr::null(), ptr::null()) != 0 {
            return pipe();
        }
        Ok((File::from_raw_fd(ours), File::from_raw_fd(theirs)))
    }
}

fn follow(
    child: libc::pid_t,
    mut output: File,
    log: File,
    progress: &Progress,
    mut on_line: impl FnMut(&str),
) -> Result<Outcome> {
    let (mut lines, mut unfinished, mut is_open) = (Vec::new(), Vec::new(), true);
    let (mut last_sign_of_life, mut last_sizes) = (Instant::now(), (0, 0));
    let status = loop {
        if is_open {
            is_open = read_for_a_tick(&mut output, &mut unfinished);
        } else if let Some(status) = status_of(child) {
            break Some(status);
        } else {
            thread::sleep(Duration::from_millis(10));
        }
        while let Some(end) = unfinished.iter().position(|byte| *byte == b'\n') {
            let line = String::from_utf8_lossy(unfinished.drain(..=end).as_slice()).trim_end().to_owned();
            on_line(&line);
            lines.push(line);
        }
        progress.tick();

        let sizes = (lines.len(), log.metadata().map_or(0, |log| log.len()));
        if sizes != last_sizes {
            (last_sign_of_life, last_sizes) = (Instant::now(), sizes);
        }
        if is_interrupted() || last_sign_of_life.elapsed() > PATIENCE {
            // SAFETY: the child has not been waited for, so the id is still its own. Nor is it now, since a process
            // that is stuck in a GPU's driver never ends.
            unsafe { libc::kill(child, libc::SIGKILL) };
            break None;
        }
    };
    if is_interrupted() {
        bail!("interrupted");
    }
    Ok(Outcome { lines, log: contents(log)?, status })
}

/// False once the last writer has gone, which a terminal tells with an error.
fn read_for_a_tick(output: &mut File, bytes: &mut Vec<u8>) -> bool {
    let mut request = libc::pollfd { fd: output.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: there is one request.
    if unsafe { libc::poll(&mut request, 1, TICK_MILLISECONDS) } <= 0 {
        return true;
    }
    let mut piece = [0; 1 << 14];
    let count = output.read(&mut piece).unwrap_or(0);
    bytes.extend(&piece[..count]);
    count > 0
}

fn status_of(child: libc::pid_t) -> Option<ExitStatus> {
    let mut status = 0;
    // SAFETY: the status is writable.
    (unsafe { libc::waitpid(child, &mut status, libc::WNOHANG) } != 0).then(|| ExitStatus::from_raw(status))
}
