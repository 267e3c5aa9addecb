//! Prompts on the matrix units, and on chips without them.

use crate::models::assert_matches_the_cpu_with;
use crate::run::{DEBIAN, NEWEST, Outcome, ROOT, Run, first_number, is_long, model, succeed};
use std::process::Command;
use std::sync::LazyLock;
use xxhash_rust::xxh3::xxh3_64;

/// The cases of `test-backend-ops` that the CPU backend takes, in a fixed random order.
static CASES: LazyLock<Vec<String>> = LazyLock::new(|| {
    let arguments = ["test-backend-ops", "support", "-b", "CPU", "-o", "MUL_MAT,MUL_MAT_ID,FLASH_ATTN_EXT"];
    let listing = Run::on("host", NEWEST).with(arguments).with(["--output", "csv"]).succeeds();
    let case = |line: &str| match line.split("\",\"").collect::<Vec<_>>()[..] {
        [_, op, parameters, _, "1", ..] => Some(format!("{op}({parameters})")),
        _ => None,
    };
    let mut cases: Vec<_> = listing.stdout.lines().filter_map(case).collect();
    cases.sort_by_key(|case| xxh3_64(case.as_bytes()));
    cases.dedup();
    cases
});

/// A parameter's first number, or zero if the case lacks it.
fn number(case: &str, name: &str) -> f64 {
    case.split_once(&format!("{name}=")).map_or(0.0, |(_, rest)| first_number(rest))
}

/// Runs a sample of an op's small cases, and gives their count too.
fn passes(chip: &str, op: &str, sample: usize, is_wanted: impl Fn(&str) -> bool) -> (Outcome, u64) {
    let is_small = |case: &str| case.split(['=', ',', '[', ']']).flat_map(str::parse::<u64>).all(|size| size <= 1100);
    let wanted = CASES.iter().filter(|case| case.starts_with(&format!("{op}(")) && is_small(case) && is_wanted(case));
    let cases: Vec<_> = wanted.take(if is_long() { 10 * sample } else { sample }).map(String::as_str).collect();
    assert!(cases.len() >= sample);
    let outcome = Run::on(&format!("sim:{chip}"), NEWEST)
        .with(["GGML_SYCL_DEBUG=1", "test-backend-ops", "-b", "SYCL0", "-o", &cases.join(",")])
        .succeeds();
    for case in &cases {
        assert!(outcome.stdout.contains(&format!(" {case}: \x1b[1;32mOK")), "{case} did not run on {chip}");
    }
    assert_eq!(outcome.logged("the matrix units are turned off"), [""; 0]);
    (outcome, cases.len() as u64)
}

fn assert_ran((outcome, cases): &(Outcome, u64), kernel: &str, instead_of: &str) {
    let [ran, other] = [kernel, instead_of].map(|name| outcome.count(&format!("kernel.{name}")));
    assert!(ran >= *cases && other == 0, "{cases} cases launched {kernel} {ran} and {instead_of} {other} times");
}

fn ops_pass_with_the_chips_kernels(chip: &str, has_matrix_units: bool) {
    let check = |run: &(Outcome, u64), matrix, plain| match has_matrix_units {
        true => assert_ran(run, matrix, plain),
        false => assert_ran(run, plain, matrix),
    };
    let is_quantized =
        |case: &str| ["q", "iq", "tq", "mx", "nv"].iter().any(|kind| case.contains(&format!("type_a={kind}")));
    let is_half = |case: &str| case.contains("type_a=f16") || case.contains("type_a=bf16");
    let is_wide = |case: &str| number(case, ",n") > 8.0 && number(case, ",m") > 0.0;

    check(&passes(chip, "MUL_MAT", 8, |case| is_wide(case) && is_quantized(case)), "matrix_product", "mat_mat");
    check(&passes(chip, "MUL_MAT", 4, |case| is_wide(case) && is_half(case)), "matrix_product", "mat_mat_float");

    let shares_experts = |case: &str| number(case, ",n") * number(case, "n_used") >= 2.0 * number(case, "n_mats");
    let experts = passes(chip, "MUL_MAT_ID", 4, |case| is_wide(case) && is_quantized(case) && shares_experts(case));
    check(&experts, "matrix_product", "mat_mat");
    assert_ran(&experts, "sort_by_expert", "mat_vec");

    let fits_halves = |case: &str| !["type_K=f32", "type_K=bf16", "type_V=f32"].iter().any(|kind| case.contains(kind));
    let is_prompt = |case: &str| number(case, ",nb") > 8.0 && number(case, "hsk") % 8.0 == 0.0 && fits_halves(case);
    check(&passes(chip, "FLASH_ATTN_EXT", 6, is_prompt), "matrix_attention", "attention");
}

#[test]
fn ops_pass_on_xmx_at_sixteen_lanes() {
    ops_pass_with_the_chips_kernels("bmg", true);
}

#[test]
fn ops_pass_on_xmx_at_eight_lanes() {
    ops_pass_with_the_chips_kernels("dg2", true);
}

#[test]
fn ops_pass_without_xmx() {
    ops_pass_with_the_chips_kernels("mtl", false);
}

/// A prompt of SmolLM2, which has been compared with the CPU's.
fn prompt(chip: &str, settings: &[&str]) -> Outcome {
    let settings = [settings, &["GGML_SYCL_DEBUG=1"]].concat();
    assert_matches_the_cpu_with(&settings, DEBIAN, "q8_0", &[(&format!("sim:{chip}"), "128")], &[]).remove(0)
}

fn planned(outcome: &Outcome, kernel: &str) -> bool {
    outcome.stderr.contains(&format!("ggml-sycl: launch {kernel} "))
}

#[test]
fn smollm2_matches_the_cpu_on_each_chip() {
    let chips = [("dg2", true), ("mtl", false), ("bmg", true), ("lnl", true), ("ptl", true), ("tgllp", false)];
    // The tests of whole models run on `bmg` too.
    for (chip, has_matrix_units) in chips.into_iter().take(if is_long() { 6 } else { 2 }) {
        let outcome = prompt(chip, &[]);
        let used = ["matrix_product", "matrix_attention"].map(|kernel| planned(&outcome, kernel));
        assert_eq!((used, planned(&outcome, "mat_mat")), ([has_matrix_units; 2], !has_matrix_units), "{chip}");
    }
}

#[test]
fn matrix_units_that_compute_wrongly_or_nothing_are_turned_off() {
    for (chip, fault) in [("bmg", "ZE_SIM_MATRIX=wrong"), ("dg2", "ZE_SIM_MATRIX=none")] {
        let outcome = prompt(chip, &[fault]);
        let warnings = outcome.logged("the matrix units are turned off");
        assert!(matches!(warnings[..], [warning] if warning.contains(" computed ")), "{warnings:?}");
        assert!(
            planned(&outcome, "mat_mat")
                && !planned(&outcome, "matrix_product")
                && !planned(&outcome, "matrix_attention")
        );
    }
}

/// The cells of each row of `scripts/kernel-report`, which fails if a kernel spills.
fn machine_code(arguments: &[&str]) -> Vec<Vec<String>> {
    let report = succeed(Command::new(format!("{ROOT}/scripts/kernel-report")).args(arguments));
    let cells = |row: &str| row.split('|').skip(1).map(|cell| cell.trim().to_owned()).collect();
    report.stdout.lines().skip(2).map(cells).collect()
}

const DPAS: usize = 5;
const OTHERS_PER_DPAS: usize = 6;

#[test]
fn a_real_prompt_has_dpas_just_where_the_chip_has_it() {
    for (chip, has_dpas) in [("bmg", true), ("dg2", true), ("mtl", false)] {
        let rows = machine_code(&[chip, "512", &model("smol-q4_k_m.gguf")]);
        let (product, attention) =
            if has_dpas { ("matrix_product", "matrix_attention") } else { ("mat_mat", "attention") };
        let products = ["q5_0", "q8_0", "q4_k", "q6_k"].map(|format| format!("{product} {format} "));
        for kernel in products.iter().map(String::as_str).chain([attention]) {
            let own: Vec<_> = rows.iter().filter(|row| row[0].starts_with(kernel)).collect();
            assert!(
                !own.is_empty() && own.iter().all(|row| row[DPAS].is_empty() != has_dpas),
                "{chip}, {kernel}: {rows:#?}"
            );
        }
        assert!(has_dpas || rows.iter().all(|row| row[DPAS].is_empty()));
    }
}

/// Tiger Lake is left out: `docs/measurements.md` says what spills there.
#[test]
fn no_prompt_kernel_spills_on_intels_compiler() {
    let (chips, types): (&[&str], &[&str]) = match is_long() {
        true => (&["bmg", "lnl", "ptl", "dg2", "mtl"], &[]),
        false => (&["mtl"], &["q4_0", "q3_k", "f16"]),
    };
    for chip in chips {
        let rows = machine_code(&[&[*chip, "512"], types].concat());
        for format in [" q4_0 ", " q3_k "] {
            assert!(rows.iter().any(|row| row[0].contains(format)), "{chip} built no{format}kernel: {rows:#?}");
        }
    }
}

#[test]
fn the_products_main_loops_have_at_most_eight_other_instructions_per_dpas() {
    let rows = machine_code(&["bmg", "512", "q4_0", "q4_k", "q8_0"]);
    for format in ["q4_0", "q4_k", "q8_0"] {
        let own: Vec<_> = rows.iter().filter(|row| row[0].starts_with(&format!("matrix_product {format} "))).collect();
        assert!(!own.is_empty() && own.iter().all(|row| first_number(&row[OTHERS_PER_DPAS]) <= 8.0), "{own:#?}");
    }
}
