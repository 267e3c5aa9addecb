//! How many launches and variants real models take. `plans.rs` and the random graphs check the results.

use crate::small_models::synthetic;
use harness::{NEWEST, Outcome, Run, c_program, on, script};
use tempfile::TempDir;

fn assert_launches_a_layer(name: &str, weights: &str, layers: u64, arguments: &[&str], most: u64) {
    // The norm and the matmul that give the logits.
    const AFTER_THE_LAYERS: u64 = 2;
    let model = synthetic(name, weights, layers);
    let run = on("driver:bmg", NEWEST).with("GGML_SYCL_DEBUG=1 llama-bench -v -p 0 -n 4 -r 1 -ngl 999 -m".split(' '));
    let outcome = run.with([model.path()]).with(arguments).succeeds();
    assert_eq!(outcome.log().declined().first(), None);
    let launches = outcome.log().replays().last().unwrap() - AFTER_THE_LAYERS;
    println!("{name} in {weights} {arguments:?}: {} launches a layer", launches as f64 / layers as f64);
    assert!((7 * layers..=most * layers).contains(&launches), "{launches} launches for {layers} layers");
}

#[test]
fn a_token_takes_few_launches_in_hybrid_models() {
    assert_launches_a_layer("qwen3.5-35b", "q4_k_m", 4, &[], 10);
    assert_launches_a_layer("qwen3.5-9b", "q4_k_m", 4, &[], 11);
    assert_launches_a_layer("qwen3.5-9b", "mixed", 4, &[], 11);
}

#[test]
fn a_token_takes_few_launches_in_gpt_oss_and_gemma() {
    assert_launches_a_layer("gpt-oss-20b", "mxfp4", 2, &[], 10);
    assert_launches_a_layer("gemma3-12b", "q4_k_m", 2, &[], 9);
}

#[test]
fn a_token_takes_few_launches_with_latent_attention() {
    assert_launches_a_layer("glm-4.7-flash", "q4_k_m", 4, &[], 16);
}

#[test]
fn a_token_takes_few_launches_in_llama() {
    assert_launches_a_layer("llama-8b", "q4_k_m", 2, &[], 8);
    assert_launches_a_layer("llama-8b", "bf16", 2, &[], 8);
    assert_launches_a_layer("llama-8b", "q4_k_m", 2, &["-ctk", "q8_0", "-ctv", "q8_0"], 10);
}

#[test]
fn a_batch_of_16_fuses_as_decode_does() {
    assert_launches_a_layer("llama-8b", "q4_k_m", 2, &["-p", "16", "-n", "0", "-r", "3"], 9);
}

/// For 9 to 11 tokens, ggml puts the convolution's result over a part of its source.
#[test]
fn a_narrow_batch_keeps_its_convolution_fused_wherever_ggml_puts_the_result() {
    let model = synthetic("qwen3.5-35b", "q4_k_m", 4);
    let run =
        on("driver:bmg", NEWEST).with("GGML_SYCL_DEBUG=1 llama-bench -v -p 9,11,12 -n 0 -r 1 -ngl 999 -m".split(' '));
    let outcome = run.with([model.path()]).succeeds();
    assert!(outcome.log().has_launched("ssm_conv_state") && !outcome.log().has_launched("ssm_conv"));
}

#[test]
fn the_blocks_of_a_diffusion_model_match_the_cpu_in_half_the_launches() {
    let program = c_program("diffusion", NEWEST, &[]);
    let launches = |outcome: Outcome| {
        assert_eq!(outcome.stdout, "passed\n");
        outcome.log().plans().iter().map(|plan| plan.launches - 1).sum::<u64>()
    };
    for block in ["transformer", "residual"] {
        let run = |fusion| on("emu:bmg", NEWEST).with(["GGML_SYCL_DEBUG=1", fusion, &program, block]).succeeds();
        let [fused, unfused] = ["GGML_SYCL_ENABLE_FUSION=1", "GGML_SYCL_ENABLE_FUSION=0"].map(run).map(launches);
        println!("{block}: {fused} launches, and {unfused} without fusion");
        assert!(fused > 0 && 2 * fused <= unfused);
    }
    for place in ["emu:bmg", "emu:mtl"] {
        assert!(launches(on(place, NEWEST).with(["GGML_SYCL_DEBUG=1", &program, "residual-direct"]).succeeds()) > 0);
    }
}

#[test]
#[ignore = "only with --long"]
fn thirty_turns_of_a_chat_compile_few_variants() {
    let program = c_program("chat", NEWEST, &["-Wno-deprecated-declarations"]);
    for (name, most) in [("llama-8b", 82), ("qwen3.5-35b", 180)] {
        let (model, cache) = (synthetic(name, "q4_k_m", 4), TempDir::new().unwrap());
        let folder = format!("SYCL_CACHE_DIR={}", cache.path().display());
        let run = on("driver:bmg", NEWEST).with(["GGML_SYCL_DEBUG=1", &folder, &program]).with([model.path()]);
        let variants = run.with(["30"]).succeeds().log().compiled().len();
        println!("{name}: {variants} variants");
        assert!((20..=most).contains(&variants));
    }
}

/// The mean ratio of launches with fusion to those without, and the number of models that it is over.
fn fusion_report(arguments: &[&str]) -> (f64, usize) {
    let report = script("fusion-report").with(arguments).succeeds().stdout;
    println!("{report}");
    let (rows, rest) = report.split_once("The mean ratio is ").unwrap();
    assert!(rest.contains("mul_mat"), "the pairs are missing");
    (harness::first_number(rest), rows.lines().filter(|line| line.starts_with('|')).count() - 2)
}

#[test]
fn the_report_has_a_ratio_for_each_architecture() {
    let (ratio, models) = fusion_report(&["^(gpt2|mamba2)$"]);
    assert!(models == 2 && (0.2..=0.65).contains(&ratio));
}

#[test]
#[ignore = "only with --long"]
fn fusion_removes_over_a_third_of_the_launches_of_all_architectures() {
    let (ratio, models) = fusion_report(&[]);
    assert!(models >= 150 && ratio <= 0.65);
}
