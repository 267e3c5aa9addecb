//! Fusion, replay, tuning and waiting.

use harness::{DEBIAN, Launch, NEWEST, Outcome, Run, c_program, first_number, is_long, machine_code, model, on};
use std::fs;

fn random_layers(host: &str, settings: &[&str], episodes: usize) -> Outcome {
    let program = c_program("fusion", host, &[]);
    let outcome = on("sim:bmg", host)
        .with(settings)
        .with(["GGML_SYCL_DEBUG=1", &program, "20261225", &episodes.to_string()])
        .succeeds();
    assert_eq!(outcome.stdout, "passed\n");
    outcome
}

#[test]
fn fused_and_replayed_layers_match_the_cpu_whatever_is_watched_or_changed() {
    let outcome = random_layers(NEWEST, &[], if is_long() { 600 } else { 30 });
    // The layer takes eight launches. The norm after it takes two, since a host may read the sources of the last node.
    assert_eq!(outcome.log().plans()[0].launches, 10);
    outcome.sim().assert_ran(&["qkv_norm_rope", "topk_moe", "moe_reduce", "flash_attn_combine"]);

    let log = outcome.log();
    for (launches, constant, value, fusion) in [
        (log.launches_of("mul_mat_vec_q_glu"), "STEP_0", "0:SWIGLU(in0,in1)", "gate and up"),
        (log.launches_of("mul_mat_vec_q_moe_down"), "USED_EXPERTS", "3", "the MoE reduction"),
        (log.launches_of("mul_mat_vec_q_merged"), "TYPE_1", "q6_k", "a Q6_K V beside another format"),
        (log.launches_of("norm_resident"), "HAS_ROUTERS", "1", "the router"),
    ] {
        assert!(launches.iter().any(|launch| launch.variant.has(constant, value)), "{fusion} was never fused");
    }
    let lacks_soft_max = |launch: &Launch| !launch.variant.has("SOFT_MAX_FIRST", "1");
    assert!(log.launches_of("topk_moe").iter().any(lacks_soft_max), "no watched node kept a part of routing apart");
    assert!(log.replays().len() > log.plans().len());
}

#[test]
fn a_repeated_graph_is_read_again_when_a_leaf_a_flag_a_use_count_or_a_buffer_changes() {
    let program = c_program("repeats", NEWEST, &[]);
    let outcome = on("sim:bmg", NEWEST).with([&program]).succeeds();
    assert_eq!(outcome.stdout, "passed\n");
    assert!(outcome.log().says("is outside its tensor's buffer") && outcome.sim().launches_of("norm") > 0);
}

/// How often a graph with each of these numbers of nodes was planned.
fn plans_in<const N: usize>(order: &str, sizes: [u64; N]) -> [usize; N] {
    let program = c_program("kept_plans", NEWEST, &[]);
    let outcome =
        on("sim:bmg", NEWEST).with(["GGML_SYCL_DEBUG=1", "GGML_SYCL_SELF_CHECK=0", &program, order]).succeeds();
    sizes.map(|nodes| outcome.log().plans().iter().filter(|plan| plan.nodes == nodes).count())
}

#[test]
fn going_round_more_graphs_than_fit_keeps_most_plans_and_later_graphs_still_get_room() {
    // Of the 100 graphs, 81 fit.
    assert_eq!(plans_in("rounds", [400, 401]), [100 + 2 * 19, 3]);
}

#[test]
fn scratch_that_grows_drops_only_the_plans_that_use_it() {
    assert_eq!(plans_in("scratch", [3, 1]), [1, 3]);
}

#[test]
fn layers_match_the_cpu_with_fusion_off_and_with_replay_off() {
    let unfused = random_layers(DEBIAN, &["GGML_SYCL_ENABLE_FUSION=off"], 6);
    assert!(unfused.log().plans()[0].launches > 20 && unfused.sim().launches_of("qkv_norm_rope") == 0);
    assert!(unfused.sim().launches_of("rope") > 0 && unfused.sim().launches_of("set_rows") > 0);
    let unrecorded = random_layers(DEBIAN, &["GGML_SYCL_ENABLE_GRAPH=0"], 6);
    assert!(unrecorded.log().replays().is_empty() && unrecorded.sim().launches_of("qkv_norm_rope") > 0);
}

#[test]
fn the_tuner_checks_its_tiles_and_later_runs_use_what_it_stored() {
    let cache = tempfile::tempdir().unwrap();
    let folder = format!("SYCL_CACHE_DIR={}", cache.path().display());
    let tuned = random_layers(NEWEST, &[&folder, "GGML_SYCL_TUNE=1"], 1);
    let tiles = tuned.log().timed_tiles();
    assert!(tiles.len() > 10 && !tuned.log().says("gives another result"));
    for choice in ["SUB_GROUP_OVERRIDE=32", "FLOAT_DOT=1"] {
        assert!(tiles.iter().any(|tile| tile.contains(choice)), "{choice} was not timed");
    }

    let files = fs::read_dir(cache.path().join("ggml-sycl")).unwrap().map(|entry| entry.unwrap().path());
    let file = files.into_iter().find(|path| path.extension().unwrap() == "txt").unwrap();
    let stored = fs::read_to_string(&file).unwrap();
    let output =
        stored.lines().find(|line| line.starts_with("mul_mat_vec_q q4_0 COLUMNS=1 REORDERED=1 512x512x1x1: ")).unwrap();
    let edited = format!("{}: GROUP_SIZE=128 LOADS=2 ROWS=32", output.split_once(':').unwrap().0);
    fs::write(&file, stored.replace(output, &edited)).unwrap();

    let later = random_layers(NEWEST, &[&folder], 1);
    let edited_tile = [("GROUP_SIZE", 128), ("REORDERED", 1), ("COLUMNS", 1), ("ROWS", 32), ("LOADS", 2)];
    let has_edited_tile = |launch: &Launch| {
        launch.groups[0] == 16 && edited_tile.iter().all(|(constant, value)| launch.variant.has(constant, value))
    };
    assert!(later.log().launches_in("mul_mat_vec_q", "q4_0").iter().any(has_edited_tile));
    assert_eq!(later.log().compiled(), [], "a second start compiles nothing");
}

#[test]
fn a_growing_context_with_two_sequences_still_replays() {
    let outcome = on("driver:bmg", DEBIAN)
        .with(["GGML_SYCL_DEBUG=1", "llama-batched-bench", "-v", "-m", &model("smol-q4_0.gguf"), "-c", "4096"])
        .with(["-npp", "16", "-ntg", "1024", "-npl", "1,2", "-tgs"])
        .succeeds();
    let replays = outcome.log().replays();
    let (replayed, planned) = (replays.len(), outcome.log().plans().len());
    println!("{replayed} graphs were replayed and {planned} planned");
    assert!(replayed + planned >= 3 * 1024 && replayed * 100 >= 95 * (replayed + planned));
    // Ten launches a layer leave room for what follows the last one: picking the output rows, a norm and a matmul.
    assert!(*replays.last().unwrap() <= 10 * 30);
}

#[test]
fn a_thread_that_waits_two_seconds_mostly_sleeps() {
    let program = c_program("waiting", DEBIAN, &[]);
    let outcome = on("sim:bmg", DEBIAN).with(["ZE_SIM_LATENCY_MS=2000", "GGML_SYCL_SELF_CHECK=0", &program]).succeeds();
    let [waited, computed] = outcome.stdout.split(' ').map(first_number).collect::<Vec<_>>()[..] else { panic!() };
    println!("the thread computed for {computed} of {waited} seconds");
    assert!(waited > 1.5 && computed < waited / 10.0);
}

#[test]
fn no_decode_kernel_spills_on_intels_compiler() {
    let chips: &[&str] =
        if is_long() { &["bmg", "lnl", "ptl", "dg2", "mtl", "tgllp"] } else { &["bmg", "dg2", "tgllp"] };
    let batches: &[u32] = if is_long() { &[1, 2, 4, 8, 16] } else { &[1] };
    // An empty list stands for all types.
    let types: &[&str] = if is_long() { &[] } else { &["q4_0", "q4_k", "q6_k", "f16"] };
    for chip in chips {
        for columns in batches {
            let name = match (["bmg", "lnl", "ptl", "dg2"].contains(chip), columns) {
                (true, 3..) => "mul_mat_vec_xmx",
                (_, ..=8) => "mul_mat_vec_q",
                _ => continue,
            };
            let kernels = machine_code(chip, *columns, types);
            assert!(kernels.iter().any(|code| code.variant.is(name) && code.variant.has_format("q4_k")));
            for (kernel, constant) in [(format!("{name}_merged"), "TYPE_0"), (format!("{name}_glu"), "GATE_TYPE")] {
                assert!(kernels.iter().any(|code| code.variant.is(&kernel) && code.variant.has(constant, "q4_k")));
            }
        }
    }
}
