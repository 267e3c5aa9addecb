//! What the workspace's integration tests share.
//!
//! A test starts a program in a place with [`on`], finishes it with a method of [`Run`], and asks the [`Outcome`] for
//! facts: from the library's [`Log`], from the simulated driver's [`Counters`], from what was [`Emulated`], or from what
//! the host printed. Each of those formats is parsed here and nowhere else.
//!
//! A query that could answer "none" panics if it could never have answered otherwise: if the kernel, constant, counter
//! or message does not exist, or the log was turned off. So a typo or a rename cannot make a test pass.

mod build;
mod counters;
mod emulated;
mod hosts;
mod lab;
mod log;
mod reports;
mod run;
mod sources;
mod text;
mod variant;

pub use build::{c_program, cargo_build, library, made_once, shared_library};
pub use counters::Counters;
pub use emulated::{Emulated, EmulatedLaunch};
pub use hosts::{Cases, cases_of_the_cpu};
pub use lab::{DEBIAN, HOSTS, NEWEST, OLDEST, in_checkout, in_lab, is_long, model, newest_host, python};
pub use log::{Launch, Log, Node, Plan, Tensor};
pub use reports::{KernelReport, MachineCode, Suite, any_machine_code, kernel_report, machine_code, op_suite};
pub use run::{Outcome, Run, on, program, script};
pub use text::{assert_has, first_number, lines_after};
pub use variant::Variant;
