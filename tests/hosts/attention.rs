//! What attention reads and multiplies on Intel's machine code, and that it does not err at depth.

use harness::{KernelReport, NEWEST, Run, c_program, is_long, kernel_report, on};

/// The sizes of the heads of gpt-oss, Llama, Qwen3.5 and GLM, with the values that each has for a key.
const HEADS: [(&str, f64); 4] = [
    ("head=64 heads=64 kv_heads=8", 8.0 * 128.0),
    ("head=128 heads=32 kv_heads=8", 8.0 * 256.0),
    ("head=256 heads=16 kv_heads=4", 4.0 * 512.0),
    ("head=576 latent=512 heads=20 kv_heads=1", 576.0),
];
/// With the bytes of a value.
const CACHES: [(&str, f64); 3] = [("q8_0", 34.0 / 32.0), ("f16", 2.0), ("q4_0", 18.0 / 32.0)];

/// Of every group, so that the counts are exact.
fn report(chip: &str, cache: &str, sizes: &str) -> KernelReport {
    let arguments: Vec<_> = ["--sample", "0", chip, "flash_attn", cache].into_iter().chain(sizes.split(' ')).collect();
    kernel_report(&arguments)
}

fn dram_bytes(report: &KernelReport) -> f64 {
    64.0 * report.number("flash_attn_xmx", "DRAM lines")
}

fn assert_reads_once(chip: &str, (cache, value_bytes): (&str, f64), (heads, key_values): (&str, f64), tokens: u32) {
    const KEYS: f64 = 32768.0;
    let report = report(chip, cache, &format!("{heads} keys={KEYS} tokens={tokens}"));
    let ratio = dram_bytes(&report) / (KEYS * key_values * value_bytes);
    println!("{chip} {cache} {heads}, {tokens} tokens: {ratio:.3} times the cache's bytes");
    assert!((1.0..=1.1).contains(&ratio));
}

#[test]
fn a_draft_reads_the_cache_once() {
    assert_reads_once("bmg", CACHES[2], HEADS[0], 8);
}

#[test]
#[ignore = "only with --long"]
fn every_cache_is_read_once() {
    for chip in ["bmg", "dg2"] {
        for (cache, heads) in CACHES.into_iter().flat_map(|cache| HEADS.map(|heads| (cache, heads))) {
            [1, 8].into_iter().for_each(|tokens| assert_reads_once(chip, cache, heads, tokens));
        }
    }
}

#[test]
fn hidden_keys_are_not_read_and_all_splits_share_the_others() {
    let ((heads, key_values), (cache, value_bytes)) = (HEADS[1], CACHES[0]);
    let [whole, window] =
        ["keys=1280", "keys=16384 window=1280"].map(|keys| report("bmg", cache, &format!("{heads} {keys}")));
    assert!(dram_bytes(&window) < 1.1 * 1280.0 * key_values * value_bytes);
    assert_eq!(whole.number("flash_attn_xmx", "dpas"), window.number("flash_attn_xmx", "dpas"));
    // Reading the mask is all that is added. If one split had the whole window, it would take ten times as long.
    assert!(window.number("flash_attn_xmx", "Estimated µs") < 2.0 * whole.number("flash_attn_xmx", "Estimated µs"));
}

#[test]
fn a_prompt_computes_each_score_once() {
    const TOKENS: f64 = 128.0;
    const KEYS: f64 = 1024.0;
    let multiply_adds = [64.0 * 128.0, 32.0 * 256.0, 16.0 * 512.0, 20.0 * 1088.0];
    let all = HEADS.into_iter().zip(multiply_adds);
    for ((heads, _), for_a_token_and_key) in all.skip(if is_long() { 0 } else { 2 }) {
        for (cache, _) in &CACHES[..if is_long() { 3 } else { 1 }] {
            let report = report("bmg", cache, &format!("{heads} keys={KEYS} tokens={TOKENS}"));
            let needed = TOKENS * (KEYS - (TOKENS - 1.0) / 2.0) * for_a_token_and_key / (16.0 * 16.0 * 8.0);
            let share = needed / report.number("flash_attn_xmx", "dpas");
            println!("{cache} {heads}: {share:.3} of the dpas are needed");
            assert!((0.95..=1.0).contains(&share));
        }
    }
}

#[test]
fn attention_over_65536_keys_is_right_in_tiles() {
    let program = c_program("large", NEWEST, &["-O2"]);
    let chips = [("bmg", "flash_attn_xmx"), ("dg2", "flash_attn_xmx"), ("mtl", "flash_attn_tile")];
    for (chip, kernel) in chips.into_iter().take(if is_long() { 3 } else { 1 }) {
        let outcome = on(&format!("emu:{chip}"), NEWEST).with([&program, "attention"]).succeeds();
        assert_eq!(outcome.stdout, "attention passed\n");
        assert!(outcome.emulated().total(kernel, "slm_bytes") > 0);
        assert_eq!(outcome.emulated().total("flash_attn_vec", "instructions"), 0);
    }
}
