//! Runs the scripts that check kernels, and reads their reports.

use crate::text::number_after;
use crate::{Emulated, Outcome, Run, Variant, first_number, lines_after, script};
use std::fmt;

/// A run of `scripts/ops suite` in which every case passed.
pub struct Suite(Outcome);

impl fmt::Debug for Suite {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0.stdout)
    }
}

/// A failure shows the seed with which the cases were chosen.
#[track_caller]
pub fn op_suite(place: &str, host: &str, options: &[&str]) -> Suite {
    let outcome = script("ops").env("GGML_HOST", host).args(["suite", place]).args(options).succeeds();
    print!("{}", outcome.stdout);
    Suite(outcome)
}

impl Suite {
    pub fn passed(&self) -> u64 {
        number_after(&self.0.stdout, "\npassed ") as u64
    }

    #[track_caller]
    pub fn emulated(&self) -> &Emulated {
        self.0.emulated()
    }

    /// With `--views`: how many operands were passed as views.
    pub fn views(&self) -> u64 {
        number_after(&self.0.stdout, "operands as views:") as u64
    }

    /// With `--views`: the ops that took no view at all.
    pub fn ops_without_views(&self) -> Vec<&str> {
        lines_after(&self.0.stdout, "ops that took none:")[0].split_whitespace().collect()
    }
}

/// The tables that `scripts/kernel-report` printed.
pub struct KernelReport(String);

/// Panics if a kernel spills.
#[track_caller]
pub fn kernel_report(arguments: &[&str]) -> KernelReport {
    KernelReport(script("kernel-report").args(arguments).succeeds().stdout)
}

impl KernelReport {
    /// The first cell of each row of the first table that has this heading, with the cell under it.
    #[track_caller]
    fn column(&self, heading: &str) -> Vec<(&str, &str)> {
        let mut rows = self.0.lines().map(|line| line.split('|').skip(1).map(str::trim).collect::<Vec<_>>());
        let Some(index) = rows.find_map(|cells| cells.iter().position(|cell| *cell == heading)) else {
            panic!("no table has {heading:?}:\n{}", self.0)
        };
        rows.skip(1).take_while(|cells| !cells.is_empty()).map(|cells| (cells[0], cells[index])).collect()
    }

    /// Takes the name of a row, without its number and its format.
    #[track_caller]
    pub fn text(&self, row: &str, heading: &str) -> &str {
        let found = self.column(heading).into_iter().find(|(name, _)| name.split(' ').any(|word| word == row));
        let Some((_, cell)) = found else { panic!("{heading:?} has no row {row:?}:\n{}", self.0) };
        cell
    }

    #[track_caller]
    pub fn number(&self, row: &str, heading: &str) -> f64 {
        first_number(&self.text(row, heading).replace(',', ""))
    }

    #[track_caller]
    fn machine_code(&self) -> Vec<MachineCode> {
        let rows = self.column("Has dpas").into_iter().zip(self.column("Spilled bytes"));
        let read = |((variant, has_dpas), (_, spilled))| MachineCode {
            variant: Variant::parse(variant),
            has_dpas: has_dpas == "yes",
            spills: spilled != "0",
        };
        rows.map(read).collect()
    }
}

/// A row of `scripts/kernel-report --compile-only`.
#[derive(Debug)]
pub struct MachineCode {
    pub variant: Variant,
    pub has_dpas: bool,
    pub spills: bool,
}

/// The kernels that Intel's compiler builds for a batch of `columns`, of these types or this model. Panics if one
/// spills.
#[track_caller]
pub fn machine_code(chip: &str, columns: u32, types_or_model: &[&str]) -> Vec<MachineCode> {
    kernel_report(&[&["--compile-only", chip, &columns.to_string()], types_or_model].concat()).machine_code()
}

/// The same for any arguments, and whether they spill or not.
#[track_caller]
pub fn any_machine_code(arguments: &[&str]) -> Vec<MachineCode> {
    let outcome = script("kernel-report").arg("--compile-only").args(arguments).outcome();
    assert!(outcome.code() == 0 || outcome.stderr.contains("some kernels spill"), "{}", outcome.stderr);
    KernelReport(outcome.stdout).machine_code()
}
