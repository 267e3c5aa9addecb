//! No matmul or attention spills in the plans that llama.cpp's own graphs of the benchmark's models get.

use crate::small_models::synthetic;
use harness::any_machine_code;

const MODELS: &str =
    "llama-8b llama-70b qwen2.5-1.5b gemma3-12b gemma2-2b qwen3.5-9b qwen3.5-35b gpt-oss-20b glm-4.7-flash";

/// From the start of a context and at depth.
fn spilling_attention(chip: &str, model: &str, batches: &str, caches: &str) -> Vec<String> {
    // A hybrid model attends in its fourth layer.
    let file = synthetic(model, "q4_0", if model.starts_with("qwen3.5") { 4 } else { 1 });
    let path = file.path().to_str().unwrap();
    let mut kernels = any_machine_code(&[chip, batches, path, "depth=0,2048", &format!("cache={caches}")]);
    kernels.retain(|code| code.variant.kernel().starts_with("flash_attn_"));
    for cache in caches.split(',') {
        let is_tiled = |kernel: &str| ["flash_attn_xmx", "flash_attn_tile"].contains(&kernel);
        let has_cache = kernels.iter().any(|code| is_tiled(code.variant.kernel()) && code.variant.has("K_TYPE", cache));
        assert!(has_cache, "{model} on {chip} has no tiled kernel for {cache}: {kernels:#?}");
    }
    println!("{model} on {chip}: {} variants", kernels.len());
    kernels.iter().filter(|code| code.spills).map(|code| format!("{model}: {:?}", code.variant)).collect()
}

#[test]
fn llamas_attention_does_not_spill() {
    for chip in ["bmg", "dg2", "tgllp"] {
        assert_eq!(spilling_attention(chip, "llama-8b", "1", "q4_0"), [""; 0], "{chip}");
    }
    assert_eq!(spilling_attention("mtl", "llama-8b", "512", "f16"), [""; 0]);
}

/// With the delta net's kernels for the matrix units.
fn spilling_matmuls(chip: &str, model: &str) -> Vec<String> {
    // Q4_K_M gives some of four layers more bits, and the last layer has only one token for its feed-forward part.
    let file = synthetic(model, if model == "gpt-oss-20b" { "mxfp4" } else { "q4_k_m" }, 4);
    let mut kernels = any_machine_code(&[chip, "1,2,4,16,32,64,512", file.path().to_str().unwrap()]);
    kernels.retain(|code| ["mul_mat_", "delta_net_xmx"].iter().any(|family| code.variant.kernel().starts_with(family)));
    assert!(kernels.len() > 10, "{model} on {chip}: {kernels:#?}");
    println!("{model} on {chip}: {} variants", kernels.len());
    kernels.iter().filter(|code| code.spills).map(|code| format!("{model}: {:?}", code.variant)).collect()
}

macro_rules! chips {
    ($name:ident, $spilling:expr, $($chip:ident),*) => {
        mod $name {
            $(#[test]
            #[ignore = "only with --long"]
            fn $chip() {
                let spilling = super::MODELS.split(' ').flat_map(|model| $spilling(stringify!($chip), model));
                assert_eq!(spilling.collect::<Vec<_>>(), [""; 0]);
            })*
        }
    };
}

fn spilling_attention_with_any_cache(chip: &str, model: &str) -> Vec<String> {
    spilling_attention(chip, model, "1,4,512", "f16,q8_0,q4_0")
}

chips!(
    no_attention_of_a_benchmark_model_spills_on,
    super::spilling_attention_with_any_cache,
    bmg,
    lnl,
    ptl,
    dg2,
    mtl,
    tgllp
);
chips!(no_matmul_of_a_benchmark_model_spills_on, super::spilling_matmuls, bmg, lnl, ptl, dg2, mtl, tgllp);
