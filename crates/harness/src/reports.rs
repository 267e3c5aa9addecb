//! Runs the scripts that check kernels, and reads their reports.

use crate::text::number_after;
use crate::{Run, Variant, lines_after, script};

/// A run of `scripts/ops suite` in which every case passed.
#[derive(Debug)]
pub struct Suite {
    report: String,
}

/// A failure shows the seed with which the cases were chosen.
#[track_caller]
pub fn op_suite(place: &str, host: &str, options: &[&str]) -> Suite {
    let report = script("ops").env("GGML_HOST", host).args(["suite", place]).args(options).succeeds().stdout;
    print!("{report}");
    Suite { report }
}

impl Suite {
    pub fn passed(&self) -> u64 {
        number_after(&self.report, "\npassed ") as u64
    }

    /// With `--views`: how many operands were passed as views.
    pub fn views(&self) -> u64 {
        number_after(&self.report, "operands as views:") as u64
    }

    /// With `--views`: the ops that took no view at all.
    pub fn ops_without_views(&self) -> Vec<&str> {
        lines_after(&self.report, "ops that took none:")[0].split_whitespace().collect()
    }
}

/// A row of `scripts/kernel-report`.
#[derive(Debug)]
pub struct MachineCode {
    pub variant: Variant,
    /// The main loop's other instructions for each `dpas`. `None` if the kernel has no `dpas`.
    pub others_per_dpas: Option<f64>,
}

/// The kernels that Intel's compiler builds for a batch of `columns`, of these types or this model. Panics if one
/// spills.
#[track_caller]
pub fn machine_code(chip: &str, columns: u32, types_or_model: &[&str]) -> Vec<MachineCode> {
    fn cells(row: &str) -> Vec<&str> {
        row.split('|').skip(1).map(str::trim).collect()
    }

    let report = script("kernel-report").args([chip, &columns.to_string()]).args(types_or_model).succeeds().stdout;
    let headings = cells(report.lines().next().unwrap());
    let column = headings.iter().position(|heading| *heading == "Other instructions a dpas").unwrap();
    let mut kernels = Vec::new();
    for row in report.lines().skip(2).map(cells) {
        let others_per_dpas = if row[column].is_empty() { None } else { Some(row[column].parse().unwrap()) };
        kernels.push(MachineCode { variant: Variant::parse(row[0]), others_per_dpas });
    }
    kernels
}
