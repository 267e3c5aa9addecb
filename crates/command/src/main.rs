//! The `ggml-sycl` command. Its manual is in `docs/`: `install.md`, `troubleshooting.md`, `qualify.md` and `tuning.md`.

mod app;
mod devices;
mod doctor;
mod install;
mod isolate;
mod journal;
mod library;
mod llama;
mod manual;
mod progress;
mod qualify;
mod run;
mod tune;
mod watch;

use clap::{CommandFactory, Parser, Subcommand};
use library::Library;
use std::path::PathBuf;
use std::process::ExitCode;

/// Runs llama.cpp, whisper.cpp and other ggml hosts on Intel GPUs, without oneAPI.
#[derive(Parser)]
#[command(name = "ggml-sycl", version)]
struct Arguments {
    /// The libggml-sycl.so to use, if not the one that came with this command
    #[arg(long, global = true, value_name = "FILE")]
    library: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Put the library where a host will load it, and confirm that the host lists SYCL0
    ///
    /// Exits with 1 if the host was left as it was, and with 3 if the library is installed but finds no device.
    Install {
        /// A program, its folder, or a conda or Python environment [default: the host on PATH]
        path: Option<PathBuf>,
        /// Do not look for a device, as when building an image
        #[arg(long)]
        no_check: bool,
    },
    /// Put a host back as it was before `install`
    Uninstall {
        /// As for `install`
        path: Option<PathBuf>,
    },
    /// Start a program with this backend registered, whether or not it looks for plug-ins, and change no file
    ///
    /// The exit status is the program's, or 1 if it could not be started.
    Run(run::Arguments),
    /// Check each link from the GPU to the host, and say how to mend the first that is broken
    ///
    /// Exits with 1 if one is broken, and otherwise with 0, even after warnings.
    Doctor {
        /// As for `install`
        path: Option<PathBuf>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List the GPUs, with their free memory, their driver and the fast paths that each will use
    Devices {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Check that the GPUs compute rightly, measure them beside the host's other backends, and write a report
    ///
    /// It needs no host and no model, and says what it leaves out without them. It changes no host, and sends nothing.
    /// Exits with 1 if a step failed.
    Qualify(qualify::Arguments),
    /// Find the fastest tiles for a model on a GPU, keep them for every host, and print the speed before and after
    Tune(tune::Arguments),
    /// Write the manual pages and the shells' completions below a folder such as /usr/share
    #[command(hide = true)]
    WriteManual { share: PathBuf },
}

fn main() -> ExitCode {
    // SAFETY: there is one thread. This makes `ggml-sycl devices | head -1` end quietly, where Rust would panic.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    let Arguments { library, command } = Arguments::parse();
    let library = Library::find(library);
    let outcome = match command {
        Command::Install { path, no_check } => {
            library.and_then(|library| install::install(&library, path.as_deref(), !no_check))
        }
        Command::Uninstall { path } => install::uninstall(path.as_deref()),
        Command::Run(arguments) => library.and_then(|library| run::run(&library, arguments)),
        Command::Doctor { path, json } => doctor::run(library, path.as_deref(), json),
        Command::Devices { json } => library.and_then(|library| devices::run(&library, json)),
        Command::Qualify(arguments) => library.and_then(|library| qualify::run(&library, &arguments)),
        Command::Tune(arguments) => library.and_then(|library| tune::run(&library, &arguments)),
        Command::WriteManual { share } => manual::write(&Arguments::command(), &share),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("ggml-sycl: {error:#}");
        ExitCode::FAILURE
    })
}
