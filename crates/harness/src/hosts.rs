//! Facts from what llama.cpp's programs and xeshim print.

use crate::text::number_after;
use crate::{Outcome, Run, first_number, lines_after, on};

/// The cases of a run of `test-backend-ops`, each written `OP(PARAMETERS)`. One that fails makes the program fail.
#[derive(Debug, Default)]
pub struct Cases<'a> {
    pub passed: Vec<&'a str>,
    /// The program skips these, and still succeeds.
    pub declined: Vec<&'a str>,
}

/// The cases of these ops that the host's CPU backend takes, and that can therefore be checked.
pub fn cases_of_the_cpu(host: &str, ops: &[&str]) -> Vec<String> {
    let arguments = ["test-backend-ops", "support", "-b", "CPU", "--output", "csv", "-o", &ops.join(",")];
    let mut cases = Vec::new();
    for line in on("host", host).with(arguments).succeeds().stdout.lines() {
        if let [_, op, parameters, _, "1", ..] = line.split("\",\"").collect::<Vec<_>>()[..] {
            cases.push(format!("{op}({parameters})"));
        }
    }
    cases
}

impl Outcome {
    /// From `test-backend-ops`.
    pub fn cases(&self) -> Cases<'_> {
        let mut cases = Cases::default();
        for line in self.stdout.lines() {
            let Some(end) = line.find("): ") else { continue };
            let (case, result) = line.split_at(end + 1);
            if result.contains("\x1b[1;32mOK") {
                cases.passed.push(case.trim_start());
            } else if result.contains("not supported") {
                cases.declined.push(case.trim_start());
            }
        }
        cases
    }

    /// From `test-llama-archs`: how many configurations passed.
    #[track_caller]
    pub fn configurations_passed(&self) -> u64 {
        number_after(&self.text(), "Summary: all ") as u64
    }

    /// From `llama-perplexity --kl-divergence`.
    #[track_caller]
    pub fn mean_kl_divergence(&self) -> f64 {
        // Huge logits swallow the reference in llama.cpp's sums, which gives a divergence of 0 and a perplexity of 1.
        assert!(number_after(&self.text(), "Mean PPL(Q)                   :") > 2.0, "{}", self.stdout);
        number_after(&self.text(), "Mean    KLD:")
    }

    /// From llama.cpp with `-v`: all layers lay on SYCL0, and only the token embeddings ran on the CPU.
    #[track_caller]
    pub fn assert_ran_smollm2_on_the_device(&self) {
        assert!(self.stderr.contains("offloaded 31/31 layers"), "{}", self.stderr);
        let buffers = lines_after(&self.stderr, "SYCL0 model buffer size =");
        assert!(buffers.last().is_some_and(|mebibytes| first_number(mebibytes) > 80.0), "{buffers:?}");

        let graphs = lines_after(&self.stderr, "splits = ");
        assert!(!graphs.is_empty(), "{}", self.stderr);
        for graph in graphs {
            // Where prefill and decode differ, their counts stand on both sides of a slash.
            let mut splits = graph.split(',').next().unwrap().split('/').map(first_number);
            assert!(splits.all(|count| count <= 2.0), "splits = {graph}");
        }
    }

    /// From xeshim with `XESHIM_LOG=1`: the launches that reached the command stream of Intel's driver.
    #[track_caller]
    pub fn launches_in_the_command_stream(&self) -> u64 {
        number_after(&self.stderr, "walkers") as u64
    }
}
