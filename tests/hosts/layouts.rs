//! A reordered weight is never misread, however `ctest/layouts.c` orders its uses at random.

use harness::{NEWEST, Outcome, Run, Tensor, c_program, is_long, on};

const SEED: &str = "20261225";

fn survives_any_order_of_use(types: &[&str]) {
    let program = c_program("layouts", NEWEST, &[]);
    // Chips with and without matrix units have different kernels for prefill. In the short run they take turns.
    let places = [("sim:mtl", "mul_mat_q"), ("sim:bmg", "mul_mat_xmx")];
    for (index, kind) in types.iter().enumerate() {
        let chosen = if is_long() { &places[..] } else { &[places[index % 2]] };
        for (place, prefill_kernel) in chosen {
            let episodes = if is_long() { "340" } else { "34" };
            let outcome = on(place, NEWEST).with(["GGML_SYCL_DEBUG=1", &program, SEED, episodes, kind]).succeeds();
            assert_eq!(outcome.stdout, format!("{kind} passed\n"));
            assert_both_layouts_were_read(&outcome, kind, prefill_kernel);
        }
    }
}

/// Without this, the tests would pass on a library that never reorders.
fn assert_both_layouts_were_read(outcome: &Outcome, kind: &str, prefill_kernel: &str) {
    let count = |weights: Vec<Tensor>| weights.iter().filter(|weight| weight.kind == kind).count() as u64;
    let (reordered, restored) = (count(outcome.log().reordered()), count(outcome.log().restored()));
    assert!(reordered >= 20 && restored >= 20, "{kind} was reordered {reordered} and restored {restored} times");
    assert_eq!(outcome.sim().launches_of("reorder"), reordered + restored + outcome.log().reorders_for_proofs());

    for kernel in ["mul_mat_vec_q", prefill_kernel] {
        let launches = outcome.log().launches_in(kernel, kind);
        let on_reordered = launches.iter().filter(|launch| launch.variant.has("REORDERED", 1)).count();
        assert!(0 < on_reordered && on_reordered < launches.len(), "{kernel} {kind} missed a layout");
    }
}

#[test]
fn weights_in_blocks_of_32_survive_any_order_of_use() {
    survives_any_order_of_use(&["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "iq4_nl", "mxfp4"]);
}

#[test]
fn weights_in_blocks_of_256_survive_any_order_of_use() {
    survives_any_order_of_use(&["q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_xs"]);
}

#[test]
fn weights_of_the_rarer_formats_survive_any_order_of_use() {
    survives_any_order_of_use(&["q1_0", "nvfp4", "tq1_0"]);
    if is_long() {
        let grids = ["iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"];
        survives_any_order_of_use(&[&["q2_0", "tq2_0"][..], &grids].concat());
    }
}
