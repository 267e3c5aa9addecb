//! llama.cpp's architectures, and the graphs of its other tools, with no node declined.

mod outputs;
mod rollback;
mod tools;

use harness::{DEBIAN, NEWEST, Outcome, Run, on};
use outputs::{Outputs, assert_agree};
use tempfile::TempDir;

/// Needs `GGML_SYCL_DEBUG=1`.
fn assert_wholly_on_the_device(outcome: &Outcome, kernels: &[&str]) {
    assert_eq!(outcome.log().declined().first(), None);
    let launches = outcome.log().launches();
    assert!(!launches.is_empty());
    for kernel in kernels {
        assert!(launches.iter().any(|launch| launch.variant.is(kernel)), "{kernel} was not launched");
    }
}

/// Checks that the architectures whose names match the pattern give the CPU's logits. The host runs each on the device,
/// split by tensor, and for some MoE models with the experts in host memory. Returns how many configurations ran.
fn architectures_pass(place: &str, host: &str, pattern: &str, kernels: &[&str]) -> u64 {
    // The program asks for four threads, which spin while they wait for each other.
    let settings = ["GGML_SYCL_DEBUG=1", "OMP_THREAD_LIMIT=1"];
    let arguments = ["test-llama-archs", "-s", "1", "-v", "5", "-a", pattern];
    let outcome = on(place, host).with(settings).with(arguments).succeeds();
    assert_wholly_on_the_device(&outcome, kernels);
    outcome.configurations_passed()
}

#[test]
fn recurrent_architectures_pass() {
    assert_eq!(architectures_pass("cpu", NEWEST, "^(mamba2|qwen3next)$", &["recurrence", "ssm_conv_state"]), 5);
}

#[test]
#[ignore = "only with --long"]
fn every_architecture_passes() {
    for (place, host) in [("cpu", DEBIAN), ("sim:bmg", NEWEST)] {
        // In parts, since the log of all would take gigabytes.
        let parts = ["^[a-d]", "^[e-h]", "^[i-m]", "^[n-q]", "^[^a-q]"];
        let count: u64 = parts.iter().map(|part| architectures_pass(place, host, part, &[])).sum();
        println!("ggml {host}: {count} configurations passed");
        assert!(count >= 380);
    }
}

#[test]
fn a_quantized_hybrid_moe_model_matches_the_cpu() {
    let folder = TempDir::new().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    on("host", DEBIAN).with(["test-llama-archs", "-a", "qwen35moe", "-s", "1", "-o", &path("")]).succeeds();
    let program = Outputs::build();
    for quantization in ["q8_0", "q4_k_m"] {
        let file = path(quantization);
        on("host", DEBIAN).with(["llama-quantize", &path("qwen35moe-moe.gguf"), &file, quantization]).succeeds();
        let reference = program.on_the_cpu(&["logits", &file]);
        assert_eq!(reference.len(), 6);
        for placement in [&[][..], &["--cpu-moe"]] {
            let (ours, outcome) = program.on_the_device(&[&["logits", &file], placement].concat(), &["recurrence"]);
            // Experts in host memory are multiplied on the device for prefill, and on the CPU for decode.
            let tokens: Vec<_> = outcome.log().nodes("MUL_MAT_ID").iter().map(|node| node.dst.shape[2]).collect();
            assert!(tokens.iter().any(|count| *count > 1));
            assert_eq!(tokens.contains(&1), placement.is_empty());
            assert_agree(&format!("qwen35moe {quantization} {placement:?}"), &ours, &reference, 1e-3);
        }
    }
}
