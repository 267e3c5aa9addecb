//! `ggml-sycl tune`, with a model so small that the simulated driver can time its tiles.

use crate::support::*;
use harness::{NEWEST, Run, assert_has, made_once, newest_host, on, program, python};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// All of its matrices have one shape.
const WRITE_MODEL: &str = r#"
import sys, gguf, numpy
out = gguf.GGUFWriter(sys.argv[1], "llama")
out.add_tokenizer_model("none")
out.add_block_count(1)
out.add_head_count(1)
out.add_layer_norm_rms_eps(1e-5)
for add in out.add_vocab_size, out.add_context_length, out.add_embedding_length, out.add_feed_forward_length:
    add(64)
random, q8_0 = numpy.random.default_rng(1), gguf.GGMLQuantizationType.Q8_0
for name in "output_norm", "blk.0.attn_norm", "blk.0.ffn_norm":
    out.add_tensor(f"{name}.weight", numpy.ones(64, "f4"))
layer = "attn_q attn_k attn_v attn_output ffn_gate ffn_up ffn_down".split()
for name in "token_embd", *(f"blk.0.{part}" for part in layer):
    out.add_tensor(f"{name}.weight", gguf.quantize(random.normal(0, 0.1, (64, 64)).astype("f4"), q8_0), raw_dtype=q8_0)
out.write_header_to_file()
out.write_kv_data_to_file()
out.write_tensors_to_file()
"#;

fn tiny_model() -> String {
    made_once("tiny-llama.gguf", |path| _ = program(python()).args(["-c", WRITE_MODEL, path]).succeeds())
}

fn tune(host: impl AsRef<Path>, cache: &Path) -> Command {
    let mut command = ggml_sycl("tune", host.as_ref());
    command.args(["--model", &tiny_model()]).env("SYCL_CACHE_DIR", cache).env("OMP_THREAD_LIMIT", "1");
    command
}

fn tuning_file(cache: &Path) -> PathBuf {
    let files = fs::read_dir(cache.join("ggml-sycl")).unwrap().map(|entry| entry.unwrap().path());
    files.into_iter().find(|file| file.file_name().unwrap().to_string_lossy().starts_with("tuning-")).unwrap()
}

#[test]
fn the_tiles_are_stored_where_a_host_finds_them() {
    let cache = tempfile::tempdir().unwrap();
    let printed = tune(newest_host(), cache.path()).args(["--batches", "1"]).exits_with(0);
    assert_has(&printed, "==> Tuning (about ");
    let row = printed.lines().skip_while(|line| !line.starts_with("Batch")).nth(1).unwrap();
    let figures: Vec<f64> = row.split_whitespace().map(|word| word.parse().unwrap()).collect();
    assert!(figures.len() == 4 && figures[0] == 1.0 && figures[1] > 0.0 && figures[2] > 0.0, "{printed}");

    let file = tuning_file(cache.path());
    let stored = fs::read_to_string(&file).unwrap();
    // Earlier releases named the file after this line too, so it must not follow how `devices` shows the driver.
    assert_has(&stored, "# Simulated Arc B580 (bmg), Level Zero 1.15, build 0x10f0000\n");
    assert_has(&printed, format!("Tuned {} shapes on SYCL0", stored.matches(": ").count()));
    let mut host = on("sim:bmg", NEWEST).with(["GGML_SYCL_DEBUG=1", "llama-bench", "-m", &tiny_model()]);
    host.args("-p 1 -n 0 -r 1 -t 1 -v".split(' ')).env("SYCL_CACHE_DIR", cache.path());
    assert!(host.succeeds().log().says("using the tuned tile mul_mat_vec_q q8_0"));

    write(&file, "ggml-sycl tuning, version 99");
    assert_has(&tune(newest_host(), cache.path()).args(["--batches", "1"]).exits_with(1), "delete it to tune again");
}

#[test]
fn what_cannot_be_tuned_is_named() {
    let (cache, without_bench) = (tempfile::tempdir().unwrap(), Host::scanning());
    let in_newest = |words: &[&str]| tune(newest_host(), cache.path()).with(words);
    assert_has(&tune(&without_bench.root, cache.path()).exits_with(1), "there is no llama-bench at");
    assert_has(&in_newest(&["--device", "SYCL1"]).exits_with(1), "there is no device SYCL1; choose from SYCL0");
    assert_has(&in_newest(&["--batches", "0"]).exits_with(2), "not in 1..=512");
    assert_has(&in_newest(&[]).env("ONEAPI_DEVICE_SELECTOR", "level_zero:7").exits_with(1), "lists no SYCL0");
}
