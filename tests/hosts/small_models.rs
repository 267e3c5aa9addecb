//! Models that are quick to run many times, and their comparison with the CPU.

use crate::models::MAX_DIVERGENCE;
use harness::{DEBIAN, NEWEST, Outcome, Run, c_program, in_checkout, is_long, made_once, model, on, program, python};
use std::process::Command;
use tempfile::NamedTempFile;

pub const TEXT: &str = include_str!("text.txt");

/// One of the benchmark's models, with its widths, and few layers, experts and tokens.
pub fn synthetic(name: &str, weights: &str, layers: u64) -> NamedTempFile {
    let file = NamedTempFile::with_suffix(".gguf").unwrap();
    let mut writing = program(python());
    writing.arg(in_checkout("scripts/models/synthetic.py")).arg(name).arg(file.path());
    writing.args(["--type", weights, "--layers", &layers.to_string(), "--vocabulary", "2048", "--tokenizer"]);
    if ["qwen3.5-35b", "gpt-oss-20b", "glm-4.7-flash"].contains(&name) {
        writing.args(["--experts", "16"]);
    }
    writing.succeeds();
    file
}

/// The model of `ctest/toy.h`.
pub struct Toy {
    program: String,
}

impl Toy {
    pub const ALL_RIGHT: &str = "loaded right right right right\n";

    pub fn build() -> Self {
        Self { program: c_program("toy", NEWEST, &["-pthread"]) }
    }

    /// A scenario of `ctest/toy.c`. It runs on two devices if the place has more than one.
    pub fn run(&self, scenario: &str, place: &str, settings: &[&str]) -> Command {
        let devices = if place.contains([',', '+']) { "2" } else { "1" };
        on(place, NEWEST).with(settings).with([&self.program, scenario, devices])
    }

    pub fn is_right(&self, place: &str, settings: &[&str]) -> Outcome {
        let outcome = self.run("once", place, settings).succeeds();
        assert_eq!(outcome.stdout, Self::ALL_RIGHT, "{settings:?}\n{}", outcome.stderr);
        outcome
    }
}

/// SmolLM2's first layers, or in the long run all of them unless there are experts.
pub struct SmallModel {
    pub path: String,
    pub layers: u64,
    name: String,
}

impl SmallModel {
    pub fn new(experts: u64) -> Self {
        Self::with_layers(if is_long() && experts == 0 { 30 } else { 4 }, experts)
    }

    pub fn with_layers(layers: u64, experts: u64) -> Self {
        let name = format!("smol-{layers}-layers-{experts}-experts");
        let path = made_once(&format!("{name}.gguf"), |path| {
            let arguments = [&model("smol-q8_0.gguf"), path, &layers.to_string(), &experts.to_string()];
            on("host", NEWEST).arg(c_program("shorten", NEWEST, &[])).args(arguments).succeeds();
        });
        Self { path, layers, name }
    }

    /// Batches of 34 tokens and of 1 reach the kernels for prefill and for decode.
    fn perplexity(&self, mut run: Command, logits: &str) -> Command {
        run.args(["llama-perplexity", "-m", &self.path, "-f"]).arg(in_checkout("tests/hosts/text.txt"));
        run.args("-c 103 -b 103 -ub 34 --chunks 2 --no-warmup -fit off".split(' '));
        run.with(["--kl-divergence-base", logits])
    }

    /// `run` is a place with its settings, on Debian's host.
    pub fn matches_the_cpu(&self, run: Command, arguments: &str) -> Outcome {
        let reference = made_once(&format!("{}.logits", self.name), |path| {
            self.perplexity(on("host", DEBIAN), path).succeeds();
        });
        let run = self.perplexity(run, &reference).with(["--kl-divergence", "-ngl", "99", "-v"]);
        let outcome = run.with(arguments.split_whitespace()).succeeds();
        let divergence = outcome.mean_kl_divergence();
        println!("{} layers, `{arguments}`: mean KL divergence {divergence}", self.layers);
        assert!(divergence < MAX_DIVERGENCE, "{arguments}");
        outcome
    }
}
