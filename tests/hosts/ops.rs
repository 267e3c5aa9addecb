//! ggml's own `test-backend-ops`. It passes when it skips everything, so these tests count what ran.

use crate::run::{NEWEST, Run, is_long};
use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;
use xxhash_rust::xxh3::xxh3_64;

/// How many of ggml 1.0's cases we support at least. The last entry stands for all other ops.
const SUPPORTED: [(&str, usize); 12] = [
    ("MUL_MAT", 2271),
    ("MUL_MAT_ID", 837),
    ("FLASH_ATTN_EXT", 5324),
    ("GET_ROWS", 144),
    ("SET_ROWS", 213),
    ("CPY", 353),
    ("ROPE", 534),
    ("SOFT_MAX", 214),
    ("IM2COL", 113),
    ("NORM", 61),
    ("RMS_NORM", 121),
    ("", 1784),
];

/// The short run leaves out cases with a size beyond this, which take the CPU device seconds each.
const LARGEST_SHORT_SIZE: u64 = 1100;

/// The parameters of each case that a backend takes, by op.
fn supported_by(backend: &str) -> BTreeMap<String, Vec<String>> {
    let listing =
        Run::on("cpu", NEWEST).with(["test-backend-ops", "support", "-b", backend, "--output", "csv"]).succeeds();
    let mut cases = BTreeMap::<_, Vec<_>>::new();
    for line in listing.stdout.lines() {
        if let [_, op, parameters, _, "1", ..] = line.split("\",\"").collect::<Vec<_>>()[..] {
            cases.entry(op.to_owned()).or_default().push(parameters.to_owned());
        }
    }
    cases
}

static OURS: LazyLock<BTreeMap<String, Vec<String>>> = LazyLock::new(|| supported_by("SYCL0"));
static THE_CPUS: LazyLock<BTreeMap<String, Vec<String>>> = LazyLock::new(|| supported_by("CPU"));

#[test]
fn no_op_supports_fewer_cases_than_it_did() {
    let is_listed = |op: &str| SUPPORTED.iter().any(|(listed, _)| *listed == op);
    for (name, floor) in SUPPORTED {
        let counted = OURS.iter().filter(|(op, _)| *op == name || name.is_empty() && !is_listed(op));
        let count: usize = counted.map(|(_, cases)| cases.len()).sum();
        assert!(count >= floor, "{name}: {count} of {floor}");
    }
}

fn is_small(parameters: &str) -> bool {
    let mut numbers = parameters.split(['=', ',', '[', ']']).filter_map(|word| word.parse::<u64>().ok());
    numbers.all(|number| number <= LARGEST_SHORT_SIZE) && !parameters.contains("be1=700")
}

/// Runs every case that both sides take, or in the short run a fixed sample of each op.
fn passes(place: &str, sample: usize, is_wanted: impl Fn(&str) -> bool) {
    let mut chosen = Vec::new();
    for (op, cases) in OURS.iter().filter(|(op, _)| is_wanted(op)) {
        let comparable: HashSet<_> = THE_CPUS.get(op).into_iter().flatten().collect();
        let mut cases: Vec<_> =
            cases.iter().filter(|case| comparable.contains(case) && (is_long() || is_small(case))).collect();
        cases.sort_by_key(|case| xxh3_64(case.as_bytes()));
        cases.dedup();
        chosen
            .extend(cases.iter().take(if is_long() { usize::MAX } else { sample }).map(|case| format!("{op}({case})")));
    }
    assert!(chosen.len() >= sample);

    let mut skipped = Vec::new();
    for shard in chosen.chunks(300) {
        let outcome =
            Run::on(place, NEWEST).with(["test-backend-ops", "-b", "SYCL0", "-o", &shard.join(",")]).succeeds();
        let has_passed = |case: &str| outcome.stdout.contains(&format!(" {case}: \x1b[1;32mOK"));
        skipped.extend(shard.iter().filter(|case| !has_passed(case)));
    }
    // The listing goes by a case's last node, and a few cases lead up to it with an op that we lack.
    assert!(skipped.len() <= chosen.len() / 100, "these did not run: {skipped:#?}");
    println!("{} cases passed on {place}; skipped: {skipped:?}", chosen.len() - skipped.len());
}

fn is_heavy(op: &str) -> bool {
    op.starts_with("MUL_MAT") || op == "FLASH_ATTN_EXT"
}

#[test]
fn products_pass() {
    passes("cpu", 80, |op| op == "MUL_MAT");
    passes("sim:dg2", 8, |op| op.starts_with("MUL_MAT_"));
}

#[test]
fn attention_passes() {
    passes("cpu", 40, |op| op == "FLASH_ATTN_EXT");
}

#[test]
fn the_other_ops_pass() {
    passes("cpu", 12, |op| !is_heavy(op));
}
