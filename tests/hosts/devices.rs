//! Several GPUs, and MoE experts on the CPU.

use crate::small_models::{SmallModel, Toy};
use harness::{DEBIAN, NEWEST, OLDEST, Outcome, Run, Tensor, c_program, lines_after, on};
use std::process::Command;

/// The copies with which the library tests a direct route between two devices, before it sends a tensor that way.
const TEST_COPIES: u64 = 6;

fn debugging(place: &str) -> Command {
    on(place, DEBIAN).with(["GGML_SYCL_DEBUG=1"])
}

fn calls(outcome: &Outcome, function: &str) -> u64 {
    outcome.log().backend_calls(function).len() as u64
}

/// Both devices did a share of the work, each in a context of its own.
fn assert_both_worked_apart(outcome: &Outcome) {
    let launches = [0, 1].map(|device| outcome.sim().launches_on(device));
    assert!(launches.iter().all(|count| *count > 40), "{launches:?}");
    assert_eq!(outcome.sim().get("most_devices_in_a_context"), 1);
}

#[test]
fn each_way_to_split_a_model_over_two_unequal_cards_matches_the_cpu() {
    let model = SmallModel::new(0);
    let split = |mode| {
        let outcome = model.matches_the_cpu(debugging("sim:dg2,bmg"), &format!("-ts 2,5 -sm {mode}"));
        assert_both_worked_apart(&outcome);
        outcome
    };

    let layers = split("layer");
    assert!(layers.stderr.contains("pipeline parallelism enabled"));
    assert!(calls(&layers, "cpy_tensor_async") >= 6 && layers.log().says("from SYCL0 to SYCL1 go direct"));
    assert!(layers.sim().calls("zeCommandListAppendMemoryCopyFromContext") >= TEST_COPIES + 6);

    let tensors = split("tensor");
    let sums = tensors.log().backend_calls("comm_allreduce_tensor: ");
    assert!(sums.len() as u64 >= 6 * 2 * model.layers && sums.iter().all(|sum| *sum == "n=2 done=true"), "{sums:?}");
    assert!(calls(&tensors, "buffer_set_tensor_2d") >= 3 * model.layers);

    let rows = split("row");
    assert!(
        rows.stderr.contains("SYCL_Split model buffer size") && rows.stderr.contains("SYCL1_Split model buffer size")
    );
    let matrices = 7 * model.layers + 1;
    assert_eq!(calls(&rows, "split_buffer_set_tensor"), matrices);
    assert_eq!(rows.log().reordered().len() as u64, 2 * matrices, "each card reorders its own rows");
    assert_eq!(rows.log().declined(), [""; 0]);
}

#[test]
fn thirty_two_layers_with_split_rows_are_planned_once_and_then_replayed() {
    let model = SmallModel::with_layers(32, 0);
    let generate = |tokens: usize| {
        // Without proofs, no plan waits for a better input.
        let run = debugging("sim:bmg,bmg").with(["GGML_SYCL_SELF_CHECK=0", "llama-completion", "-m", &model.path]);
        let options =
            format!("-p Once -n {tokens} -sm row -ngl 99 -c 256 --ignore-eos -no-cnv --no-warmup -fit off -v");
        let outcome = run.with(options.split(' ')).succeeds();
        assert_both_worked_apart(&outcome);
        (outcome.log().plans().len(), outcome.log().replays().len())
    };
    let ((early_plans, early_replays), (plans, replays)) = (generate(4), generate(7));
    println!("{plans} plans, {early_replays} and then {replays} replays");
    assert_eq!(plans, early_plans);
    // Each of a layer's seven matmuls is a graph on either card.
    assert!(replays - early_replays > 3 * 32 * 2 * 7);
}

#[test]
fn split_matrices_take_any_input_and_any_access() {
    for host in [OLDEST, NEWEST] {
        let program = c_program("split", host, &[]);
        let outcome = on("sim:bmg,bmg,lnl", host).with([&program]).succeeds();
        assert_eq!(outcome.stdout, "passed\n");
        assert!((0..3).all(|device| outcome.sim().launches_on(device) > 10), "{:?}", outcome.counters);
    }
}

#[test]
fn a_model_matches_the_cpu_where_cards_cannot_copy_from_each_other() {
    let model = SmallModel::new(0);
    let damaged =
        model.matches_the_cpu(debugging("sim:dg2,bmg").with(["ZE_SIM_QUIRKS=corrupt-peer-copies"]), "-ts 2,5");
    assert_both_worked_apart(&damaged);
    let warning = " W ggml-sycl: copies from SYCL0 to SYCL1 go through the host, since";
    assert_eq!(damaged.stderr.matches(warning).count(), 1);
    assert_eq!(damaged.sim().calls("zeCommandListAppendMemoryCopyFromContext"), 1);

    let second = model.matches_the_cpu(debugging("sim:dg2+bmg"), "--device SYCL1");
    assert!(second.sim().launches_on(1) > 100 && second.sim().launches_on(0) == 0);
    assert_eq!(second.sim().calls("zeContextCreateEx"), 1, "the other card is not opened");
}

#[test]
fn a_mask_reaches_another_card_again_and_again_where_compressed_memory_would_not() {
    let program = c_program("masks", DEBIAN, &[]);
    for (quirk, route) in [("", "go direct"), ("compressed-peer-copies", "go through the host, since a direct test")] {
        let outcome = debugging("sim:bmg,bmg").with([&format!("ZE_SIM_QUIRKS={quirk}"), &program]).succeeds();
        assert_eq!(outcome.stdout, "passed\n");
        assert!(outcome.log().says(route), "{}", outcome.stderr);
        let direct_copies = outcome.sim().calls("zeCommandListAppendMemoryCopyFromContext");
        assert_eq!(direct_copies, if quirk.is_empty() { TEST_COPIES + 5 } else { 3 });
    }
}

#[test]
fn copies_go_through_the_host_unless_both_cards_are_discrete_and_reach_each_other() {
    let toy = Toy::build();
    assert!(toy.is_right("sim:dg2,bmg", &[]).sim().get("bytes.from_peer") > TEST_COPIES * (8 << 20));
    for (place, setting) in [
        ("sim:dg2+bmg", "ZE_SIM_QUIRKS="),
        ("sim:lnl,bmg", "ZE_SIM_QUIRKS="),
        ("sim:dg2,bmg", "ZE_SIM_QUIRKS=no-peer-access"),
        ("sim:dg2,bmg", "ZE_SIM_FAIL=zeCommandListAppendMemoryCopyFromContext:1+:unsupported"),
        ("sim:dg2,bmg", "GGML_SYCL_DEV2DEV_MEMCPY=2"),
    ] {
        let outcome = toy.is_right(place, &[setting]);
        assert_eq!(outcome.sim().get("bytes.from_peer"), 0, "{place} {setting}");
        assert!(outcome.sim().launches_on(0) > 8 && outcome.sim().launches_on(1) > 8);
    }
}

#[test]
fn selectors_pick_among_three_unequal_devices_without_waking_any() {
    let toy = Toy::build();
    let (igpu, a770, b580) =
        ("(lnl); integrated; 0051:01:00.0;", "(dg2); discrete; 0051:02:00.0;", "(bmg); discrete; 0051:03:00.0;");
    for (selector, expected) in [
        ("", &[a770, b580, igpu][..]),
        ("*:gpu", &[a770, b580, igpu]),
        ("level_zero:0", &[igpu]),
        (" \"Level_Zero:2,0\"\r", &[b580, igpu]),
        ("ext_oneapi_level_zero:1;level_zero:2;cuda:*", &[a770, b580]),
        ("!level_zero:1", &[b580, igpu]),
        ("level_zero:*;!*:0,2", &[a770]),
        ("level_zero:2.*", &[b580, "(bmg); discrete; 0051:03:00.0-1;"]),
        ("level_zero:1.1,0", &["(dg2); discrete; 0051:02:00.0-1;", igpu]),
        ("level_zero:3", &[]),
    ] {
        let settings = ["ZE_SIM_QUIRKS=tiles,npu-first", &format!("ONEAPI_DEVICE_SELECTOR={selector}")];
        let outcome = toy.run("list", "sim:lnl,dg2+bmg", &settings).succeeds();
        let listed: Vec<_> = outcome.stdout.lines().collect();
        let are_expected =
            listed.len() == expected.len() && listed.iter().zip(expected).all(|(is, part)| is.contains(part));
        assert!(are_expected, "{selector:?}: {listed:#?}");
        assert_eq!(outcome.sim().calls("zeContextCreateEx") + outcome.sim().calls("zeContextCreate"), 0);
    }
}

#[test]
fn moe_experts_match_the_cpu_wherever_they_are_kept() {
    let model = SmallModel::new(4);
    // Expected are the layers whose down matmul ran on the device for prefill and for decode, and those whose down
    // weights were reordered.
    for (arguments, least_batch, expected) in [
        ("", 32, [4, 4, 4]),
        ("--n-cpu-moe 1", 32, [4, 3, 3]),
        ("--cpu-moe", 32, [4, 0, 0]),
        ("--cpu-moe", 35, [0, 0, 0]),
    ] {
        let run = debugging("sim:bmg").with([format!("GGML_OP_OFFLOAD_MIN_BATCH={least_batch}")]);
        // Once the CPU backend has repacked experts, no other backend can take them.
        let outcome = model.matches_the_cpu(run, &format!("--no-repack {arguments}"));
        // Only upstream's lines name a node, and so tell the layers apart.
        let matmuls = lines_after(&outcome.stderr, "call ggml_sycl_mul_mat_id: dst='ffn_moe_down-");
        let layers_with = |tokens: u32| {
            let has_run = |layer: &u32| {
                let start = format!("{layer}':type=f32;ne=[576, 2, {tokens}, 1]");
                matmuls.iter().any(|line| line.starts_with(&start))
            };
            (0..4).filter(has_run).count()
        };
        let is_down = |weights: &Tensor| weights.kind == "q8_0" && weights.shape == [1536, 576, 4, 1];
        let reordered = outcome.log().reordered().into_iter().filter(is_down).count();
        assert_eq!([layers_with(34), layers_with(1), reordered], expected, "{arguments}, {least_batch}");
    }
}
