//! Each variant of a matmul, of attention and of reordering is proved once, and one that computes wrongly is replaced.

use crate::small_models::SmallModel;
use harness::{DEBIAN, NEWEST, Outcome, Run, Variant, c_program, is_long, on};
use std::collections::BTreeMap;
use std::process::Command;
use tempfile::TempDir;

const WARNING: &str = "slower kernels replace what computes wrongly";

fn with_cache(place: &str, host: &str, cache: &TempDir, settings: &[&str]) -> Command {
    on(place, host).with(["GGML_SYCL_DEBUG=1", &format!("SYCL_CACHE_DIR={}", cache.path().display())]).with(settings)
}

/// The program checks its own results.
fn matmul_with(cache: &TempDir, settings: &[&str], zero_runs: u32, random_runs: u32) -> Outcome {
    let arguments = [c_program("proofs", NEWEST, &[]), zero_runs.to_string(), random_runs.to_string()];
    with_cache("sim:bmg", NEWEST, cache, settings).with(arguments).succeeds()
}

fn matmul(settings: &[&str], zero_runs: u32, random_runs: u32) -> Outcome {
    matmul_with(&TempDir::new().unwrap(), settings, zero_runs, random_runs)
}

fn count(outcome: &Outcome, verdict: &str, kernel: &str) -> usize {
    outcome.log().proofs(verdict).iter().filter(|variant| variant.is(kernel)).count()
}

fn assert_proved_nothing(outcome: &Outcome) {
    for verdict in ["passed", "failed", "inconclusive"] {
        assert_eq!(outcome.log().proofs(verdict), []);
    }
}

#[test]
fn a_proof_changes_no_bit_and_is_repeated_only_for_another_driver() {
    let cache = TempDir::new().unwrap();
    let unproven = matmul_with(&cache, &["GGML_SYCL_SELF_CHECK=0"], 0, 1);
    let [first, second] = [(); 2].map(|()| matmul_with(&cache, &[], 0, 1));
    let other_driver = matmul_with(&cache, &["ZE_SIM_API_VERSION=1.5"], 0, 1);
    for proving in [&first, &other_driver] {
        let proofs = ["mul_mat_vec_q", "reorder"].map(|kernel| count(proving, "passed", kernel));
        assert_eq!(proofs, [1, 2]);
    }
    assert_proved_nothing(&unproven);
    assert_proved_nothing(&second);
    assert!(first.stdout != "failed\n" && first.stdout == unproven.stdout && first.stdout == second.stdout);
}

#[test]
fn zeros_prove_nothing_and_are_tried_ever_more_rarely() {
    let warmed_up = matmul(&[], 2, 3);
    assert_eq!(["inconclusive", "passed"].map(|verdict| count(&warmed_up, verdict, "mul_mat_vec_q")), [2, 1]);

    // Runs 0 to 4, 8, 16, 32 and 64 find zeros, and run 128 finds values.
    let late = matmul(&[], 100, 30);
    assert_eq!(["inconclusive", "passed"].map(|verdict| count(&late, verdict, "mul_mat_vec_q")), [9, 1]);
    assert_eq!(late.log().replays().len(), 130 - 10);
}

#[test]
fn a_step_that_converts_its_own_input_is_proved_on_random_values_in_the_place_of_zeros() {
    let run = |settings: &[&str]| {
        let arguments = [&c_program("proofs", NEWEST, &[]), "3", "0", "32"];
        with_cache("sim:bmg", NEWEST, &TempDir::new().unwrap(), settings).with(arguments).succeeds()
    };
    let right = run(&[]);
    assert_eq!(["inconclusive", "passed"].map(|verdict| count(&right, verdict, "mul_mat_xmx")), [0, 1]);
    // A fault that zeros do not show.
    let wrong = run(&["ZE_SIM_MATRIX=wrong"]);
    assert!(count(&wrong, "failed", "mul_mat_xmx") > 0);
    assert!(right.stdout == "00000000\n" && wrong.stdout == right.stdout);
}

#[test]
fn a_wrong_delta_net_on_the_matrix_units_gives_way_to_the_vector_engines() {
    let program = c_program("differential", DEBIAN, &["-O2"]);
    let run = |settings: &[&str]| {
        let cache = TempDir::new().unwrap();
        let arguments = [&program, "each", "delta_net_of_wide_heads"];
        let outcome = with_cache("sim:bmg", DEBIAN, &cache, settings).with(arguments).succeeds();
        assert!(outcome.stdout.contains(" graphs passed and 0 failed;"));
        outcome
    };
    let right = run(&[]);
    assert!(count(&right, "passed", "delta_net_xmx") > 0 && right.sim().launches_of("delta_net_chunks") == 0);
    for fault in ["ZE_SIM_WRONG_KERNEL=delta_net_xmx_coefficients", "ZE_SIM_MATRIX=wrong"] {
        let wrong = run(&[fault]);
        assert!(count(&wrong, "failed", "delta_net_xmx") > 0 && wrong.sim().launches_of("delta_net_chunks") > 0);
    }
}

#[test]
fn a_graph_starts_again_without_a_wrong_variant_and_a_second_start_remembers_it() {
    let cache = TempDir::new().unwrap();
    let [first, second] = [(); 2].map(|()| matmul_with(&cache, &["ZE_SIM_WRONG_KERNEL=mul_mat_vec_q"], 0, 1));
    assert!(count(&first, "failed", "mul_mat_vec_q") > 0 && count(&first, "passed", "mul_mat_vec_f") == 1);
    assert_proved_nothing(&second);
    assert_eq!(second.sim().launches_of("mul_mat_vec_q"), 0);
    assert!(first.stdout != "failed\n" && first.stdout == second.stdout);
    for outcome in [first, second] {
        assert_eq!(outcome.log().messages_with(WARNING).len(), 1);
    }
}

#[test]
fn the_plainest_kernel_is_replaced_too_and_without_any_the_graph_fails() {
    let replaced = matmul(&["ZE_SIM_WRONG_KERNEL=mul_mat_vec_q", "ZE_SIM_WRONG_VARIANT=mul_mat_vec_f:1"], 0, 2);
    assert_eq!(["failed", "passed"].map(|verdict| count(&replaced, verdict, "mul_mat_vec_f")), [1, 1]);
    assert_ne!(replaced.stdout, "failed\n");

    let hopeless = matmul(&["ZE_SIM_WRONG_KERNEL=mul_mat_vec_q,mul_mat_vec_f"], 0, 1);
    assert!(hopeless.stdout == "failed\n" && hopeless.log().says("and there is no plainer one"));
}

#[test]
fn weights_stay_plain_if_reordering_or_restoring_them_goes_wrong() {
    for fault in ["ZE_SIM_WRONG_VARIANT=reorder:1", "ZE_SIM_WRONG_VARIANT=reorder:2"] {
        let outcome = matmul(&[fault], 0, 2);
        assert!(outcome.stdout != "failed\n" && outcome.log().reordered().is_empty());
        assert_eq!(outcome.log().messages_with("the kernel reorder computes wrongly").len(), 1);
    }
}

fn must_be_proved(variant: &Variant) -> bool {
    let helpers = ["quantize_q8_1", "src1_to_f16", "split_k_reduce"];
    let is_helper = helpers.iter().any(|kernel| variant.is(kernel));
    is_helper || ["mul_mat_", "flash_attn_"].iter().any(|family| variant.kernel().starts_with(family))
}

/// Makes the variants for this batch wrong, one at a time: all in the long run, or else the first of these kernels'.
fn smollm2_survives_each_wrong_variant(place: &str, batch: &str, short_run: &[&str]) {
    // The other layers would launch the same variants.
    let model = SmallModel::with_layers(4, 0);
    let run =
        |cache: &TempDir, settings: &[&str]| model.matches_the_cpu(with_cache(place, DEBIAN, cache, settings), batch);
    let cache = TempDir::new().unwrap();
    let (first, second) = (run(&cache, &[]), run(&cache, &[]));
    assert_proved_nothing(&second);
    assert_eq!(first.mean_kl_divergence(), second.mean_kl_divergence());

    let passed = first.log().proofs("passed");
    for launch in first.log().launches().iter().filter(|launch| must_be_proved(&launch.variant)) {
        assert_eq!(passed.iter().filter(|variant| **variant == launch.variant).count(), 1, "{launch:?}");
    }
    let mut variants = BTreeMap::<_, usize>::new();
    for variant in passed.iter().filter(|variant| must_be_proved(variant)) {
        *variants.entry(variant.kernel()).or_default() += 1;
    }
    assert!(short_run.iter().all(|kernel| variants.contains_key(kernel)), "{variants:?}");

    for (kernel, count) in variants {
        let tried = if is_long() { count } else { usize::from(short_run.contains(&kernel)) };
        for number in 1..=tried {
            let fault = format!("ZE_SIM_WRONG_VARIANT={kernel}:{number}");
            println!("{fault}");
            let outcome = run(&TempDir::new().unwrap(), &[&fault]);
            assert!(self::count(&outcome, "failed", kernel) > 0 && outcome.log().says(WARNING), "{fault}");
        }
    }
}

#[test]
fn smollm2_survives_each_wrong_variant_of_prefill() {
    smollm2_survives_each_wrong_variant("sim:bmg", "-ub 34", &["mul_mat_xmx", "flash_attn_xmx"]);
}

#[test]
fn smollm2_survives_each_wrong_variant_of_decode() {
    smollm2_survives_each_wrong_variant("sim:bmg", "-ub 1", &["mul_mat_vec_q_glu", "flash_attn_vec"]);
}

#[test]
#[ignore = "only with --long"]
fn smollm2_survives_each_wrong_variant_without_matrix_units() {
    smollm2_survives_each_wrong_variant("sim:mtl", "-ub 34", &[]);
}
