//! A whole model's predictions on the device, beside those on the host's CPU backend.

use super::report::{Step, rounded};
use crate::llama::bench::{NO_DEVICE, has_weights_on};
use crate::llama::{Host, Model, PERPLEXITY};
use crate::progress::Progress;
use crate::watch::{self, Outcome};
use anyhow::Result;
use serde_json::json;
use std::fs;

const TEXT: &str = include_str!("../../../../tests/hosts/text.txt");
/// With SmolLM2-135M in Q4_K_M, ggml's CPU backend differs from itself by up to 0.006 between settings.
const MAX_DIVERGENCE: f64 = 0.015;
/// Other models are more sensitive to rounding. They get this multiple of the CPU's divergence from itself.
const NOISE_FACTOR: f64 = 3.0;
/// With a limit above this, a wrong kernel could pass.
const MAX_TELLING_LIMIT: f64 = 0.3;
/// The divergence alone will not do: llama.cpp computes it as zero if the logits are huge.
const MAX_PERPLEXITY_CHANGE: f64 = 0.1;

pub struct Comparison<'a> {
    pub host: &'a Host,
    pub model: &'a Model,
    pub progress: &'a Progress,
    pub device: &'a str,
}

/// The number after the label, whose spaces stand for any padding. NaN if it is missing.
fn figure(outcome: &Outcome, label: &str) -> f64 {
    let value = |line: &str| {
        let words = line.split_whitespace().collect::<Vec<_>>().join(" ");
        words.split_once(label)?.1.split_whitespace().next()?.parse().ok()
    };
    outcome.lines.iter().map(String::as_str).chain(outcome.log.lines()).find_map(value).unwrap_or(f64::NAN)
}

/// The embeddings are looked up on the CPU, which makes two.
fn most_splits(outcome: &Outcome) -> u64 {
    let counts = outcome.log.lines().filter_map(|line| line.split_once("splits = ")?.1.split([' ', ',']).next());
    counts.filter_map(|count| count.parse().ok()).max().unwrap_or(0)
}

impl Comparison<'_> {
    fn perplexity(&self, arguments: &[&str]) -> Result<Outcome> {
        let mut command = self.host.ours.command(PERPLEXITY);
        command.arg("--model").arg(&self.model.path).args(["--file", "text", "--kl-divergence-base", "logits"]);
        // With fewer tokens it gives no statistics.
        command.args(["--no-warmup", "-c", "128", "-b", "128", "--chunks", "2"]).args(arguments);
        watch::program(command, self.progress, |_| {})
    }

    pub fn run(&self, step: &mut Step, is_quick: bool) -> Result<()> {
        // Twice, so that every tokenizer makes enough tokens of it.
        fs::write(self.host.scratch.path().join("text"), TEXT.repeat(2))?;
        let reference = self.perplexity(&["--device", NO_DEVICE])?;
        // The later runs state this too, but from stored logits that are clipped.
        let base = figure(&reference, "Final estimate: PPL =");
        if !reference.has_succeeded() || !base.is_finite() {
            step.leave_out(format!("on the CPU, {PERPLEXITY} gave no figure, and {}", reference.trouble()));
            return Ok(());
        }

        // Prompts, small batches and single tokens each have kernels of their own.
        let batches = if is_quick { &[128][..] } else { &[128, 4, 1] };
        let (mut rows, mut worst, mut splits) = (Vec::new(), 0f64, 0);
        for (done, batch) in batches.iter().enumerate() {
            self.progress.reach(done + 1, batches.len() + 1);
            let size = batch.to_string();
            let run =
                self.perplexity(&["--kl-divergence", "--device", self.device, "-ngl", "999", "-ub", &size, "-v"])?;
            step.heed(&run);
            let [ours, divergence] = ["Mean PPL(Q) :", "Mean KLD:"].map(|label| figure(&run, label));
            let is_close = (ours - base).abs() < MAX_PERPLEXITY_CHANGE * base && divergence.is_finite();
            if !run.has_succeeded() {
                step.fail(format!("in batches of {batch}, {PERPLEXITY} {}", run.trouble()));
                step.quote(format!("In batches of {batch}:"), run.last_words());
            } else if !has_weights_on(self.device, &run.log) {
                step.fail(format!("{PERPLEXITY} did not put the model on {}", self.device));
            } else if !is_close {
                step.fail(format!("in batches of {batch} the perplexity is {ours}, and on the CPU {base}"));
            }
            (worst, splits) = (worst.max(divergence), splits.max(most_splits(&run)));
            rows.push(vec![json!(batch), rounded(ours), rounded(base), rounded(divergence), json!(most_splits(&run))]);
        }
        step.add_table(&["Batch", "Perplexity", "On the CPU", "Mean KL divergence", "Graph splits"], rows);
        if step.cause.is_none() {
            self.judge(step, worst)?;
        }
        if splits > 2 {
            step.findings
                .push(format!("{}: part of the model runs on the CPU, in {splits} graph splits.", self.device));
        }
        Ok(())
    }

    fn judge(&self, step: &mut Step, divergence: f64) -> Result<()> {
        let mut limit = MAX_DIVERGENCE;
        if divergence >= limit {
            let other_way = ["--kl-divergence", "--device", NO_DEVICE, "-ub", "7", "--flash-attn", "off"];
            let noise = figure(&self.perplexity(&other_way)?, "Mean KLD:");
            step.notes.push(format!("With other settings, the CPU diverges from itself by {}.", rounded(noise)));
            limit = limit.max(NOISE_FACTOR * noise);
        }
        let [shown, shown_limit] = [divergence, limit].map(rounded);
        if divergence >= limit {
            step.fail(format!("the KL divergence from the CPU is {shown}, and must be below {shown_limit}"));
        } else if limit > MAX_TELLING_LIMIT {
            step.leave_out("the model is too sensitive to rounding: the CPU disagrees with itself");
        } else {
            let device = self.device;
            step.findings
                .push(format!("{device}: the model agrees with the CPU (KL divergence {shown}, limit {shown_limit})."));
        }
        Ok(())
    }
}
