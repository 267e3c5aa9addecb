//! Several GPUs, and experts on the CPU.

use crate::run::{CProgram, DEBIAN, HOSTS, Outcome, Run};
use crate::small_models::{SmallModel, Toy};

/// What a route takes before it carries a tensor.
const TEST_COPIES: u64 = 6;

fn debugging(place: &str) -> Run {
    Run::on(place, DEBIAN).with(["GGML_SYCL_DEBUG=1"])
}

fn calls(outcome: &Outcome, function: &str) -> u64 {
    outcome.logged(&format!("[SYCL] call ggml_backend_sycl_{function}")).len() as u64
}

/// The simulator counts memory that is made resident on a peer as a violation.
fn assert_both_worked_apart(outcome: &Outcome) {
    let launches = [0, 1].map(|device| outcome.count(&format!("launches.device{device}")));
    assert!(launches.iter().all(|count| *count > 40), "{launches:?}");
    assert_eq!(outcome.count("most_devices_in_a_context"), 1);
}

#[test]
fn each_way_to_split_a_model_over_two_unequal_cards_matches_the_cpu() {
    let model = SmallModel::with_reference(0);
    let split = |mode| {
        let outcome = model.matches_the_cpu(debugging("sim:dg2,bmg"), &format!("-ts 2,5 -sm {mode}"));
        assert_both_worked_apart(&outcome);
        outcome
    };

    let layers = split("layer");
    assert!(layers.stderr.contains("pipeline parallelism enabled"));
    assert!(calls(&layers, "cpy_tensor_async") >= 6 && layers.stderr.contains("from SYCL0 to SYCL1 go direct"));
    assert!(layers.count("calls.zeCommandListAppendMemoryCopyFromContext") >= TEST_COPIES + 6);

    let tensors = split("tensor");
    assert!(calls(&tensors, "comm_allreduce_tensor: n=2 done=true") >= 6 * 2 * model.layers);
    assert_eq!(calls(&tensors, "comm_allreduce_tensor: n=2 done=false"), 0);
    assert!(calls(&tensors, "buffer_set_tensor_2d") >= 3 * model.layers);

    let rows = split("row");
    assert!(
        rows.stderr.contains("SYCL_Split model buffer size") && rows.stderr.contains("SYCL1_Split model buffer size")
    );
    let matrices = 7 * model.layers + 1;
    assert_eq!(calls(&rows, "split_buffer_set_tensor"), matrices);
    assert_eq!(rows.logged("ggml-sycl: reordering ").len() as u64, 2 * matrices, "each card reorders its own rows");
    assert_eq!(rows.logged("ggml-sycl: declined "), [""; 0]);
}

#[test]
fn split_matrices_take_any_input_and_any_access() {
    for host in [HOSTS[0], HOSTS[2]] {
        let program = CProgram::build("split", host, &[]);
        let outcome = Run::on("sim:bmg,bmg,lnl", host).with([&program.path]).succeeds();
        assert_eq!(outcome.stdout, "passed\n");
        assert!((0..3).all(|device| outcome.count(&format!("launches.device{device}")) > 10), "{:?}", outcome.counts);
    }
}

#[test]
fn a_model_matches_the_cpu_where_cards_cannot_copy_from_each_other() {
    let model = SmallModel::with_reference(0);
    let damaged =
        model.matches_the_cpu(debugging("sim:dg2,bmg").with(["ZE_SIM_QUIRKS=corrupt-peer-copies"]), "-ts 2,5");
    assert_both_worked_apart(&damaged);
    assert_eq!(damaged.logged(" W ggml-sycl: copies from SYCL0 to SYCL1 go through the host, since").len(), 1);
    assert_eq!(damaged.count("calls.zeCommandListAppendMemoryCopyFromContext"), 1);

    let second = model.matches_the_cpu(debugging("sim:dg2+bmg"), "--device SYCL1");
    assert!(second.count("launches.device1") > 100 && second.count("launches.device0") == 0);
    assert_eq!(second.count("calls.zeContextCreateEx"), 1, "the other card sleeps");
}

#[test]
fn a_mask_reaches_another_card_again_and_again_where_compressed_memory_would_not() {
    let program = CProgram::build("masks", DEBIAN, &[]);
    for (quirk, route) in [("", "go direct"), ("compressed-peer-copies", "go through the host, since a direct test")] {
        let outcome = debugging("sim:bmg,bmg").with([&format!("ZE_SIM_QUIRKS={quirk}"), &program.path]).succeeds();
        assert_eq!(outcome.stdout, "passed\n");
        assert!(outcome.stderr.contains(route), "{}", outcome.stderr);
        let direct_copies = outcome.count("calls.zeCommandListAppendMemoryCopyFromContext");
        assert_eq!(direct_copies, if quirk.is_empty() { TEST_COPIES + 5 } else { 3 });
    }
}

#[test]
fn copies_go_through_the_host_unless_both_cards_are_discrete_and_reach_each_other() {
    let toy = Toy::build();
    assert!(toy.is_right("sim:dg2,bmg", &[]).count("bytes.from_peer") > TEST_COPIES * (8 << 20));
    for (place, setting) in [
        ("sim:dg2+bmg", "ZE_SIM_QUIRKS="),
        ("sim:lnl,bmg", "ZE_SIM_QUIRKS="),
        ("sim:dg2,bmg", "ZE_SIM_QUIRKS=no-peer-access"),
        ("sim:dg2,bmg", "ZE_SIM_FAIL=zeCommandListAppendMemoryCopyFromContext:1+:unsupported"),
        ("sim:dg2,bmg", "GGML_SYCL_DEV2DEV_MEMCPY=2"),
    ] {
        let outcome = toy.is_right(place, &[setting]);
        assert_eq!(outcome.count("bytes.from_peer"), 0, "{place} {setting}");
        assert!(outcome.count("launches.device0") > 8 && outcome.count("launches.device1") > 8);
    }
}

/// No exit handler of ours frees anything, so a run without leaks has also closed every context with its last user.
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
        let outcome = toy.life("list", "sim:lnl,dg2+bmg", &settings).succeeds();
        let listed: Vec<_> = outcome.stdout.lines().collect();
        let are_expected =
            listed.len() == expected.len() && listed.iter().zip(expected).all(|(is, part)| is.contains(part));
        assert!(are_expected, "{selector:?}: {listed:#?}");
        assert_eq!(outcome.count("calls.zeContextCreateEx") + outcome.count("calls.zeContextCreate"), 0);
    }
}

#[test]
fn experts_match_the_cpu_wherever_they_are_kept() {
    let model = SmallModel::with_reference(4);
    // The products that were planned, for batches of 34 and of 1, and the experts that were reordered.
    for (arguments, least_batch, expected) in [
        ("", 32, [4, 4, 4]),
        ("--n-cpu-moe 1", 32, [4, 3, 3]),
        ("--cpu-moe", 32, [4, 0, 0]),
        ("--cpu-moe", 35, [0, 0, 0]),
    ] {
        let run = debugging("sim:bmg").with([format!("GGML_OP_OFFLOAD_MIN_BATCH={least_batch}")]);
        // Repacked experts are the CPU's alone.
        let outcome = model.matches_the_cpu(run, &format!("--no-repack {arguments}"));
        let products = outcome.logged("call ggml_sycl_mul_mat_id: dst='ffn_moe_down-");
        let layers_with = |tokens: &str| {
            (0..4)
                .filter(|layer| {
                    products.iter().any(|line| line.starts_with(&format!("{layer}':type=f32;ne=[576, 2, {tokens}, 1]")))
                })
                .count()
        };
        let reordered = outcome.logged("ggml-sycl: reordering q8_0 ne=[1536, 576, 4, 1]").len();
        assert_eq!([layers_with("34"), layers_with("1"), reordered], expected, "{arguments}, {least_batch}");
    }
}
