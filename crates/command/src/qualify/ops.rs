//! ggml's test-backend-ops, in pieces, so that a crash costs one case.

use super::report::Step;
use crate::llama::{OP_TESTS, Setup};
use crate::progress::Progress;
use crate::watch;
use anyhow::{Result, bail};
use serde_json::json;
use std::collections::{BTreeMap, HashMap, HashSet};
use xxhash_rust::xxh3::xxh3_64;

const CASES_IN_A_PROCESS: usize = 250;
/// After so many, the rest of that op is not run.
const CRASHES_OF_AN_OP: usize = 3;
const QUICK_CASES_OF_AN_OP: usize = 2;
/// A case with no larger number among its parameters counts as small.
const SMALL: u64 = 600;
/// Those of language models. Each case compiles a kernel, so a quick run has no time for all ops.
const QUICK_OPS: [&str; 12] = [
    "ADD",
    "CPY",
    "FLASH_ATTN_EXT",
    "GET_ROWS",
    "MUL",
    "MUL_MAT",
    "MUL_MAT_ID",
    "RMS_NORM",
    "ROPE",
    "SET_ROWS",
    "SOFT_MAX",
    "SWIGLU",
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Passed,
    Failed,
    Crashed,
    NotRun,
    /// ggml's CPU backend cannot compute it for comparison.
    Skipped,
}

pub struct Suite<'a> {
    pub setup: &'a Setup,
    pub progress: &'a Progress,
    pub device: &'a str,
}

/// What the runs so far have shown. A case is written `OP(PARAMETERS)`.
#[derive(Default)]
struct Results {
    verdicts: HashMap<String, Verdict>,
    crashes: HashMap<String, usize>,
    details: Vec<String>,
}

fn op_of(case: &str) -> &str {
    case.split('(').next().unwrap_or(case)
}

/// Small cases of each op, the same on every machine.
fn sample(mut cases: Vec<String>) -> Vec<String> {
    let rank = |case: &String| {
        let sizes = case.split(['=', '[', ']', ',', ')']).filter_map(|word| word.parse::<u64>().ok());
        (op_of(case).to_owned(), sizes.fold(SMALL, u64::max), xxh3_64(case.as_bytes()))
    };
    let mut ranked = cases.clone();
    ranked.sort_by_cached_key(rank);
    let by_op = ranked.chunk_by(|a, b| op_of(a) == op_of(b));
    let chosen: HashSet<_> = by_op.flat_map(|cases| cases.iter().take(QUICK_CASES_OF_AN_OP)).collect();
    cases.retain(|case| chosen.contains(case));
    cases
}

/// A failed case has its error before it, on the same line.
fn parse_result(line: &str) -> Option<(&str, Verdict)> {
    let (before, result) = line.rsplit_once("): ")?;
    let verdicts = [("FAIL", Verdict::Failed), ("not supported", Verdict::Skipped), ("OK", Verdict::Passed)];
    let (_, verdict) = verdicts.into_iter().find(|(word, _)| result.contains(word))?;
    Some((&line[before.rfind("  ")? + 2..=before.len()], verdict))
}

impl Suite<'_> {
    /// With no `ops`, all of them, or in a quick run the common ones.
    pub fn run(&self, step: &mut Step, ops: &[String], is_quick: bool) -> Result<()> {
        let Some(mut cases) = self.supported_cases(step)? else { return Ok(()) };
        let supported = cases.len();
        if let Some(unknown) = ops.iter().find(|op| !cases.iter().any(|case| op_of(case) == *op)) {
            bail!("{} supports no case of {unknown}", self.device);
        }
        cases.retain(|case| match ops {
            [] => !is_quick || QUICK_OPS.contains(&op_of(case)),
            _ => ops.iter().any(|op| op == op_of(case)),
        });
        let cases = if is_quick { sample(cases) } else { cases };

        let mut results = Results::default();
        loop {
            let is_given_up = |case| results.crashes.get(op_of(case)).is_some_and(|count| *count >= CRASHES_OF_AN_OP);
            let waiting = cases.iter().filter(|case| !results.verdicts.contains_key(*case) && !is_given_up(case));
            let piece: Vec<_> = waiting.take(CASES_IN_A_PROCESS).map(String::as_str).collect();
            if piece.is_empty() {
                break;
            }
            self.run_piece(step, &piece, &mut results, cases.len())?;
        }
        step.notes.push(format!("{} supports {supported} cases, of which {} were chosen.", self.device, cases.len()));
        self.sum_up(step, &cases, &results);
        Ok(())
    }

    /// In the order in which they run. Nothing if the program is too old to list them.
    fn supported_cases(&self, step: &mut Step) -> Result<Option<Vec<String>>> {
        let mut command = self.setup.command(OP_TESTS);
        command.args(["support", "-b", self.device, "--output", "csv"]);
        let listing = watch::program(command, self.progress, |_| {})?;
        if listing.lines.iter().any(|line| line.starts_with("Usage:")) {
            step.leave_out(format!("the host's {OP_TESTS} is too old to list its cases"));
            return Ok(None);
        }
        let (mut cases, mut seen) = (Vec::new(), HashSet::new());
        for line in &listing.lines {
            if let [_, op, parameters, _, "1", ..] = line.split("\",\"").collect::<Vec<_>>()[..]
                && seen.insert((op, parameters))
            {
                cases.push(format!("{op}({parameters})"));
            }
        }
        if !listing.has_succeeded() || cases.is_empty() {
            bail!("{OP_TESTS} listed no cases, and {}", listing.trouble());
        }
        Ok(Some(cases))
    }

    fn run_piece(&self, step: &mut Step, piece: &[&str], results: &mut Results, all: usize) -> Result<()> {
        let mut command = self.setup.command(OP_TESTS);
        command.args(["-b", self.device, "-o", &piece.join(",")]);
        let outcome = watch::program(command, self.progress, |line| {
            let Some((case, verdict)) = parse_result(line) else { return };
            // A case may be in the suite twice.
            if results.verdicts.get(case) != Some(&Verdict::Failed) {
                results.verdicts.insert(case.into(), verdict);
                results.details.extend((verdict == Verdict::Failed).then(|| line.trim().to_owned()));
            }
            self.progress.reach(results.verdicts.len(), all);
        })?;
        step.heed(&outcome);

        let unanswered: Vec<_> = piece.iter().filter(|case| !results.verdicts.contains_key(**case)).collect();
        if outcome.has_succeeded() {
            results.verdicts.extend(unanswered.iter().map(|case| (case.to_string(), Verdict::Skipped)));
        } else if let Some(culprit) = unanswered.first().copied().or(piece.last().filter(|_| outcome.has_crashed())) {
            results.verdicts.insert(culprit.to_string(), Verdict::Crashed);
            *results.crashes.entry(op_of(culprit).into()).or_default() += 1;
            results.details.push(format!("{culprit}: the program {}", outcome.trouble()));
        }
        Ok(())
    }

    fn sum_up(&self, step: &mut Step, cases: &[String], results: &Results) {
        let mut counts = BTreeMap::<&str, [usize; 5]>::new();
        for case in cases {
            let verdict = results.verdicts.get(case).copied().unwrap_or(Verdict::NotRun);
            counts.entry(op_of(case)).or_default()[verdict as usize] += 1;
        }
        let is_faulty = |counts: &[usize; 5]| counts[Verdict::Failed as usize] + counts[Verdict::Crashed as usize] > 0;
        let faulty: Vec<_> = counts.iter().filter(|(_, counts)| is_faulty(counts)).map(|(op, _)| *op).collect();
        let passed: usize = counts.values().map(|counts| counts[Verdict::Passed as usize]).sum();
        if !faulty.is_empty() {
            step.fail(format!("cases of {} are wrong or crash", faulty.join(", ")));
            step.quote("The first that went wrong:", results.details[..results.details.len().min(40)].join("\n"));
        } else if passed == 0 {
            step.fail("no case ran");
        } else {
            step.findings.push(format!("{}: {passed} of ggml's own cases pass, and none fails.", self.device));
        }
        let rows = counts.iter().map(|(op, counts)| [json!(op)].into_iter().chain(counts.map(Into::into)).collect());
        step.add_table(&["Op", "Passed", "Failed", "Crashed", "Not run", "Skipped by the CPU"], rows.collect());
    }
}
