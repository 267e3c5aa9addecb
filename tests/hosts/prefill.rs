//! Prefill on the matrix units, and on chips without them.

use crate::models::Perplexity;
use harness::on;
use harness::{
    DEBIAN, MachineCode, NEWEST, Outcome, Run, cases_of_the_cpu, first_number, is_long, kernel_report, machine_code,
    model,
};
use std::sync::LazyLock;
use xxhash_rust::xxh3::xxh3_64;

/// The cases of `test-backend-ops`, in an order that is random and never changes. These tests assert which kernel takes
/// each case, and their filters only approximate the library's choice.
static CASES: LazyLock<Vec<String>> = LazyLock::new(|| {
    let mut cases = cases_of_the_cpu(NEWEST, &["MUL_MAT", "MUL_MAT_ID", "FLASH_ATTN_EXT", "GATED_DELTA_NET"]);
    cases.sort_by_key(|case| xxh3_64(case.as_bytes()));
    cases.dedup();
    cases
});

/// A parameter's first number, or zero if the case lacks it.
fn number(case: &str, name: &str) -> f64 {
    case.split_once(&format!("{name}=")).map_or(0.0, |(_, rest)| first_number(rest))
}

/// Some cases of one op, which have passed.
struct Sample {
    outcome: Outcome,
    cases: u64,
}

impl Sample {
    /// Runs `size` of an op's small cases, or ten times as many in the long run.
    fn run(chip: &str, op: &str, size: usize, is_wanted: impl Fn(&str) -> bool) -> Self {
        let is_small =
            |case: &str| case.split(['=', ',', '[', ']']).flat_map(str::parse::<u64>).all(|size| size <= 1100);
        let wanted =
            CASES.iter().filter(|case| case.starts_with(&format!("{op}(")) && is_small(case) && is_wanted(case));
        let cases: Vec<_> = wanted.take(if is_long() { 10 * size } else { size }).map(String::as_str).collect();
        assert!(cases.len() >= size);
        let outcome = on(&format!("sim:{chip}"), NEWEST)
            .with(["test-backend-ops", "-b", "SYCL0", "-o", &cases.join(",")])
            .succeeds();
        let results = outcome.cases();
        assert_eq!(results.declined, [""; 0], "{chip}");
        for case in &cases {
            assert!(results.passed.contains(case), "{case} did not run on {chip}");
        }
        assert_eq!(outcome.log().messages_with("the matrix units are turned off"), [""; 0]);
        Self { outcome, cases: cases.len() as u64 }
    }

    fn assert_ran(&self, kernel: &str, instead_of: &str) {
        let (ran, other) = (self.outcome.sim().launches_of(kernel), self.outcome.sim().launches_of(instead_of));
        let cases = self.cases;
        assert!(ran >= cases && other == 0, "{cases} cases launched {kernel} {ran} and {instead_of} {other} times");
    }
}

fn ops_pass_with_the_chips_kernels(chip: &str, has_matrix_units: bool) {
    let check = |sample: &Sample, with_units, without_units| {
        if has_matrix_units {
            sample.assert_ran(with_units, without_units);
        } else {
            sample.assert_ran(without_units, with_units);
        }
    };
    let is_quantized =
        |case: &str| ["q", "iq", "tq", "mx", "nv"].iter().any(|kind| case.contains(&format!("type_a={kind}")));
    let is_half = |case: &str| case.contains("type_a=f16") || case.contains("type_a=bf16");
    let is_prefill = |case: &str| number(case, ",n") > 8.0 && number(case, ",m") > 0.0;

    let is_wide = |case: &str| is_prefill(case) && number(case, ",n") > 16.0;
    let quantized = Sample::run(chip, "MUL_MAT", 8, |case| is_wide(case) && is_quantized(case));
    check(&quantized, "mul_mat_xmx", "mul_mat_q");
    let fills_tiles = |case: &str| number(case, ",m") > 16.0 && number(case, ",m") * number(case, ",n") > 8192.0;
    let halves = Sample::run(chip, "MUL_MAT", 4, |case| is_prefill(case) && fills_tiles(case) && is_half(case));
    check(&halves, "mul_mat_xmx", "mul_mat_f");

    let shares_experts = |case: &str| number(case, ",n") * number(case, "n_used") >= 2.0 * number(case, "n_mats");
    let moe = Sample::run(chip, "MUL_MAT_ID", 4, |case| is_prefill(case) && is_quantized(case) && shares_experts(case));
    check(&moe, "mul_mat_xmx", "mul_mat_q");
    moe.assert_ran("expert_sort", "mul_mat_vec_q");

    let fits_f16 = |case: &str| !["type_K=f32", "type_K=bf16", "type_V=f32"].iter().any(|kind| case.contains(kind));
    let can_be_tiled = |case: &str| number(case, "hsk") % 8.0 == 0.0 && fits_f16(case);
    let prompts = Sample::run(chip, "FLASH_ATTN_EXT", 6, |case| can_be_tiled(case) && number(case, ",nb") > 8.0);
    let is_deep_decode = |case: &str| number(case, ",nb") <= 8.0 && number(case, ",kv") > 256.0;
    let decode = Sample::run(chip, "FLASH_ATTN_EXT", 4, |case| can_be_tiled(case) && is_deep_decode(case));
    for sample in [prompts, decode] {
        check(&sample, "flash_attn_xmx", "flash_attn_tile");
        assert_eq!(sample.outcome.sim().launches_of("flash_attn_vec"), 0);
    }
}

#[test]
fn ops_pass_on_xmx_at_sixteen_lanes() {
    ops_pass_with_the_chips_kernels("bmg", true);
}

#[test]
fn narrow_batches_pass_in_the_integer_mode() {
    let is_one_matrix = |case: &str| case.contains("bs=[1,1],nr=[1,1]") && number(case, ",m") > 0.0;
    let is_quantized = |case: &str| case.contains("type_a=q") || case.contains("type_a=iq");
    let is_narrow = |case: &str| (3.0..=16.0).contains(&number(case, ",n"));
    for chip in ["bmg", "dg2"] {
        let sample =
            Sample::run(chip, "MUL_MAT", 8, |case| is_one_matrix(case) && is_quantized(case) && is_narrow(case));
        sample.assert_ran("mul_mat_vec_xmx", "mul_mat_vec_q");
    }
}

/// With few heads, a group has further sub-groups that only stage.
#[test]
fn delta_nets_pass_on_the_matrix_units_with_few_heads_and_with_many() {
    for chip in ["bmg", "dg2"] {
        for (heads, head_size) in [(4.0, 64.0), (4.0, 128.0), (16.0, 128.0)] {
            let is_wanted = |case: &str| {
                let sizes = ["head_count", "head_size", "kda"].map(|name| number(case, name));
                sizes == [heads, head_size, 0.0] && (32.0..=65.0).contains(&number(case, "n_seq_tokens"))
            };
            Sample::run(chip, "GATED_DELTA_NET", 1, is_wanted).assert_ran("delta_net_xmx", "delta_net_chunks");
        }
    }
}

#[test]
fn small_matmuls_pass_eight_columns_at_a_time() {
    let is_small = |case: &str| (1.0..=16.0).contains(&number(case, ",m")) && number(case, ",n") > 8.0;
    let sample = Sample::run("bmg", "MUL_MAT", 6, |case| case.contains("type_a=f32") && is_small(case));
    sample.assert_ran("mul_mat_vec_f", "mul_mat_f");
}

#[test]
fn ops_pass_on_xmx_at_eight_lanes() {
    ops_pass_with_the_chips_kernels("dg2", true);
}

#[test]
fn ops_pass_without_xmx() {
    ops_pass_with_the_chips_kernels("mtl", false);
}

/// Checks SmolLM2's prefill against the CPU, and that it used the matrix units or did not.
fn check_prefill(chip: &str, settings: &[&str], uses_matrix_units: bool) -> Outcome {
    let run = on(&format!("sim:{chip}"), DEBIAN).with(settings).with(["GGML_SYCL_DEBUG=1"]);
    let outcome = Perplexity::new(DEBIAN, "q8_0", &[]).matches_the_cpu(run, 128);
    assert_eq!(outcome.log().has_launched("mul_mat_xmx"), uses_matrix_units, "{chip}");
    assert_eq!(outcome.log().has_launched("flash_attn_xmx"), uses_matrix_units, "{chip}");
    assert_eq!(outcome.log().has_launched("mul_mat_q"), !uses_matrix_units, "{chip}");
    outcome
}

#[test]
fn smollm2_matches_the_cpu_on_each_chip() {
    let chips = [("dg2", true), ("mtl", false), ("bmg", true), ("lnl", true), ("ptl", true), ("tgllp", false)];
    // The short run leaves `bmg` to the tests of whole models.
    for (chip, has_matrix_units) in chips.into_iter().take(if is_long() { 6 } else { 2 }) {
        check_prefill(chip, &[], has_matrix_units);
    }
}

#[test]
fn matrix_units_that_compute_wrongly_or_nothing_are_not_used() {
    for (chip, fault) in [("bmg", "ZE_SIM_MATRIX=wrong"), ("dg2", "ZE_SIM_MATRIX=none")] {
        let outcome = check_prefill(chip, &[fault], false);
        assert!(outcome.log().says("slower kernels replace what computes wrongly"));
    }
}

/// The variants of a kernel, in one format or in all. There must be some.
fn variants_of<'a>(kernels: &'a [MachineCode], kernel: &str, format: Option<&str>) -> Vec<&'a MachineCode> {
    let is_wanted =
        |code: &&MachineCode| code.variant.is(kernel) && format.is_none_or(|name| code.variant.has_format(name));
    let variants: Vec<_> = kernels.iter().filter(is_wanted).collect();
    assert!(!variants.is_empty(), "{kernel} {format:?} was not built: {kernels:#?}");
    variants
}

#[test]
fn a_real_prefill_has_dpas_just_where_the_chip_has_it() {
    for (chip, has_dpas) in [("bmg", true), ("dg2", true), ("mtl", false)] {
        let kernels = machine_code(chip, 512, &[&model("smol-q4_k_m.gguf")]);
        let (matmul, attention) =
            if has_dpas { ("mul_mat_xmx", "flash_attn_xmx") } else { ("mul_mat_q", "flash_attn_tile") };
        let mut variants = variants_of(&kernels, attention, None);
        for format in ["q5_0", "q4_k", "q6_k"] {
            variants.extend(variants_of(&kernels, matmul, Some(format)));
        }
        // Only V is in Q8_0, and on the matrix units it merges with Q and K.
        let (values, format) = if has_dpas { ("mul_mat_xmx_q_merged", None) } else { (matmul, Some("q8_0")) };
        variants.extend(variants_of(&kernels, values, format));
        let merges_q8_0 = |code: &&MachineCode| code.variant.is(values) && code.variant.has("TYPE_1", "q8_0");
        assert!(!has_dpas || variants.iter().any(merges_q8_0), "{chip}: {variants:#?}");
        assert!(variants.iter().all(|code| code.has_dpas == has_dpas), "{chip}: {variants:#?}");
        assert!(has_dpas || kernels.iter().all(|code| !code.has_dpas));
    }
}

/// Tiger Lake is left out: `docs/measurements.md` says what spills there.
#[test]
fn no_prefill_kernel_spills_on_intels_compiler() {
    let chips: &[&str] = if is_long() { &["bmg", "lnl", "ptl", "dg2", "mtl"] } else { &["mtl"] };
    // An empty list stands for all types.
    let types: &[&str] = if is_long() { &[] } else { &["q4_0", "q3_k", "f16"] };
    for chip in chips {
        let kernels = machine_code(chip, 512, types);
        for format in ["q4_0", "q3_k"] {
            assert!(
                kernels.iter().any(|code| code.variant.has_format(format)),
                "{chip} built no {format}: {kernels:#?}"
            );
        }
    }
}

#[test]
fn the_matmuls_main_loops_have_at_most_four_and_a_half_other_instructions_per_dpas() {
    for format in ["q4_0", "q4_k", "q8_0"] {
        // What longer rows add is the main loop's.
        let [short, long] = ["k=512", "k=1024"].map(|k| {
            let report = kernel_report(&["bmg", "mul_mat", format, k, "rows=4096", "columns=512"]);
            ["Instructions", "dpas"].map(|heading| report.number("mul_mat_xmx", heading))
        });
        let others = (long[0] - short[0]) / (long[1] - short[1]) - 1.0;
        assert!((1.0..=4.5).contains(&others), "{format}: {others}");
    }
}
