//! Fusion, replay, tuning and waiting.

use crate::run::{CProgram, DEBIAN, NEWEST, Outcome, ROOT, Run, first_number, is_long, model, succeed};
use std::{fs, process::Command};

fn random_layers(host: &str, settings: &[&str], episodes: usize) -> Outcome {
    let program = CProgram::build("fusion", host, &[]);
    let outcome = Run::on("sim:bmg", host)
        .with(settings)
        .with(["GGML_SYCL_DEBUG=1", &program.path, "20261225", &episodes.to_string()])
        .succeeds();
    assert_eq!(outcome.stdout, "passed\n");
    outcome
}

fn launches_of_the_first_plan(outcome: &Outcome) -> f64 {
    first_number(outcome.logged(" nodes as ")[0])
}

#[test]
fn fused_and_replayed_layers_match_the_cpu_whatever_is_watched_or_changed() {
    let outcome = random_layers(NEWEST, &[], if is_long() { 600 } else { 30 });
    // Eight for the layer, and the norm after it, whose last step a host may inspect.
    assert_eq!(launches_of_the_first_plan(&outcome), 10.0);
    for kernel in ["heads", "route", "mix_experts", "attention_merge", "argsort", "sum_rows"] {
        assert!(outcome.count(&format!("kernel.{kernel}")) > 0, "{kernel} never ran");
    }
    for (kernel, constant, fusion) in [
        ("mat_vec", " INDEXED=3 ", "the sum of experts"),
        ("mat_vec q4_k", " SECOND_TYPE=14 ", "a V in Q6_K"),
        ("mat_vec q5_k", " SECOND_TYPE=14 ", "a V in Q6_K"),
        ("norm", " HAS_SECOND=1 ", "the router"),
    ] {
        let launches = outcome.logged(&format!("ggml-sycl: launch {kernel}"));
        assert!(launches.iter().any(|launch| launch.contains(constant)), "{kernel} never took {fusion}");
    }
    assert!(outcome.logged("ggml-sycl: replaying").len() > outcome.logged("ggml-sycl: planned").len());
}

#[test]
fn a_repeated_graph_is_read_again_when_a_leaf_a_flag_a_use_count_or_a_buffer_changes() {
    let program = CProgram::build("repeats", NEWEST, &[]);
    let outcome = Run::on("sim:bmg", NEWEST).with([&program.path]).succeeds();
    assert_eq!(outcome.stdout, "passed\n");
    assert!(outcome.stderr.contains("is outside its tensor's buffer") && outcome.count("kernel.norm") > 0);
}

#[test]
fn layers_match_the_cpu_with_fusion_off_and_with_replay_off() {
    let unfused = random_layers(DEBIAN, &["GGML_SYCL_ENABLE_FUSION=off"], 6);
    assert!(launches_of_the_first_plan(&unfused) > 20.0 && unfused.count("kernel.heads") == 0);
    assert!(unfused.count("kernel.rope") > 0 && unfused.count("kernel.set_rows") > 0);
    let unrecorded = random_layers(DEBIAN, &["GGML_SYCL_ENABLE_GRAPH=0"], 6);
    assert!(unrecorded.logged("ggml-sycl: replaying").is_empty() && unrecorded.count("kernel.heads") > 0);
}

#[test]
fn the_tuner_checks_its_tiles_and_later_runs_use_what_it_stored() {
    let cache = tempfile::tempdir().unwrap();
    let folder = format!("SYCL_CACHE_DIR={}", cache.path().display());
    let tuned = random_layers(NEWEST, &[&folder, "GGML_SYCL_TUNE=1"], 1);
    assert!(tuned.logged(" µs with ").len() > 10 && tuned.logged("gives another result").is_empty());
    for choice in [" lanes=32", " dot=float"] {
        assert!(tuned.logged(" µs with ").iter().any(|tile| tile.ends_with(choice)), "{choice} was not timed");
    }

    let files = fs::read_dir(cache.path().join("ggml-sycl")).unwrap().map(|entry| entry.unwrap().path());
    let file = files.into_iter().find(|path| path.extension().unwrap() == "txt").unwrap();
    let stored = fs::read_to_string(&file).unwrap();
    let output = stored.lines().find(|line| line.starts_with("mat_vec q4_0 INTERLEAVED=1 512x512x1x1: ")).unwrap();
    let edited = format!("{}: items=128 rows=32 columns=1 depth=2", output.split_once(':').unwrap().0);
    fs::write(&file, stored.replace(output, &edited)).unwrap();

    let later = random_layers(NEWEST, &[&folder], 1);
    assert!(
        later.stderr.contains("launch mat_vec q4_0 GROUP_SIZE=128 INTERLEAVED=1 COLUMNS=1 ROWS=32 DEPTH=2 on [16,")
    );
    assert_eq!(later.logged("ggml-sycl: compiling "), [""; 0], "a second start compiles nothing");
}

#[test]
fn a_growing_context_with_two_sequences_still_replays() {
    let outcome = Run::on("driver:bmg", DEBIAN)
        .with(["GGML_SYCL_DEBUG=1", "llama-batched-bench", "-v", "-m", &model("smol-q4_0.gguf"), "-c", "4096"])
        .with(["-npp", "16", "-ntg", "1024", "-npl", "1,2", "-tgs"])
        .succeeds();
    let [replayed, planned] =
        ["replaying", "planned"].map(|event| outcome.logged(&format!("ggml-sycl: {event} ")).len());
    println!("{replayed} graphs were replayed and {planned} planned");
    assert!(replayed + planned >= 3 * 1024 && replayed * 100 >= 95 * (replayed + planned));
    // The last layer picks its output rows, and the final norm and product follow.
    assert!(first_number(outcome.logged("ggml-sycl: replaying ").last().unwrap()) <= 10.0 * 30.0);
}

#[test]
fn a_thread_that_waits_two_seconds_mostly_sleeps() {
    let program = CProgram::build("waiting", DEBIAN, &[]);
    let outcome =
        Run::on("sim:bmg", DEBIAN).with(["ZE_SIM_LATENCY_MS=2000", "GGML_SYCL_SELF_CHECK=0", &program.path]).succeeds();
    let [waited, computed] = outcome.stdout.split(' ').map(first_number).collect::<Vec<_>>()[..] else { panic!() };
    println!("the thread computed for {computed} of {waited} seconds");
    assert!(waited > 1.5 && computed < waited / 10.0);
}

#[test]
fn no_decode_kernel_spills_on_intels_compiler() {
    let (chips, types): (&[&str], &[&str]) = match is_long() {
        true => (&["bmg", "lnl", "ptl", "dg2", "mtl", "tgllp"], &[]),
        false => (&["bmg", "dg2"], &["q4_0", "q4_k", "q6_k", "f16"]),
    };
    for chip in chips {
        for columns in if is_long() { &["1", "2", "4", "8"][..] } else { &["1"] } {
            let report =
                succeed(Command::new(format!("{ROOT}/scripts/kernel-report")).args([chip, columns]).args(types));
            assert!(report.stdout.contains("| mat_vec q4_k ") && report.stdout.contains("| attention "));
        }
    }
}
