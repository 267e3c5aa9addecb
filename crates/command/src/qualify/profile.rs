//! Which kernels take a model's time, from the table that the library's profiler prints.

use super::report::Step;
use crate::llama::bench::Tests;
use crate::llama::{BENCH, Host, Model};
use crate::progress::Progress;
use anyhow::{Result, bail};
use serde_json::Value;

const LONGEST_TABLE: usize = 12;

/// Prefill and decode each get a table, since they have different kernels.
pub fn run(step: &mut Step, host: &Host, model: &Model, device: &str, prompt: u64, progress: &Progress) -> Result<()> {
    let prefill = Tests { prompts: vec![prompt], repetitions: 1, ..Tests::default() };
    let decode = Tests { generations: vec![4], repetitions: 1, ..Tests::default() };
    for (done, (title, tests)) in
        [(format!("Kernel in pp{prompt}"), prefill), ("Kernel in tg4".into(), decode)].iter().enumerate()
    {
        progress.reach(done, 2);
        let mut command = tests.command(&host.ours, model, device);
        command.arg("--no-warmup").env("GGML_SYCL_PROFILE", "trace.json");
        let run = tests.run(command, device, progress, |_| {})?;
        step.heed(&run.outcome);
        if let Some(trouble) = run.trouble {
            bail!("{BENCH} {trouble}");
        }

        // After the heading, the columns are the device, the kernel and its figures.
        let table = run.outcome.log.split_once("ggml-sycl: time on the device\n").map_or("", |(_, table)| table);
        let cell = |text: &str| text.trim().trim_end_matches('%').parse().unwrap_or_else(|_| Value::from(text.trim()));
        let row = |line: &str| line.trim_matches('|').split('|').skip(1).map(cell).collect();
        let rows: Vec<_> =
            table.lines().filter(|line| line.starts_with("| SYCL")).take(LONGEST_TABLE).map(row).collect();
        if rows.is_empty() {
            bail!("no kernel ran on {device}");
        }
        step.add_table(&[title, "Calls", "ms", "Share, %", "µs a call", "GB/s"], rows);
    }
    Ok(())
}
