//! Results that a suite of single ops does not check: extreme values, and unflagged outputs.

use harness::{DEBIAN, NEWEST, Run, c_program, is_long, on};

/// On both widths of XMX, whose kernels differ, and with `--long` without XMX too.
fn extremes(kind: &str, cases: u32, kernels: &[&str]) {
    let program = c_program("extremes", DEBIAN, &[]);
    for chip in &["bmg", "dg2", "mtl"][..if is_long() { 3 } else { 2 }] {
        let outcome = on(&format!("sim:{chip}"), DEBIAN).with([&program, kind]).succeeds();
        assert_eq!(outcome.stdout, format!("{cases} cases passed and 0 failed\n"));
        assert_eq!(outcome.log().messages_with("the matrix units are turned off"), [""; 0]);
        if *chip != "mtl" {
            outcome.sim().assert_ran(kernels);
        }
    }
}

#[test]
fn weights_of_any_size_are_multiplied_rightly() {
    extremes("matmul", 95, &["row_gains", "mul_mat_xmx", "mul_mat_vec_q"]);
}

#[test]
fn attention_takes_any_size_and_sink_and_ignores_hidden_cells() {
    extremes("attention", 160, &["flash_attn_xmx", "flash_attn_vec"]);
}

#[test]
fn so_does_attention_whose_heads_have_slices() {
    let program = c_program("extremes", NEWEST, &[]);
    let chips = [("bmg", "flash_attn_xmx"), ("dg2", "flash_attn_xmx"), ("mtl", "flash_attn_tile")];
    for (chip, kernel) in chips.into_iter().take(if is_long() { 3 } else { 1 }) {
        let outcome = on(&format!("emu:{chip}"), NEWEST).with([&program, "long_heads"]).succeeds();
        assert_eq!(outcome.stdout, "60 cases passed and 0 failed\n");
        assert!(outcome.emulated().launches().iter().filter(|launch| launch.kernel == kernel).count() >= 60);
    }
}

#[test]
fn convolutions_keep_the_precision_of_f16_at_any_size() {
    extremes("convolutions", 2, &["abs_max", "mul_mat_xmx"]);
}

#[test]
fn embeddings_that_an_old_llama_cpp_does_not_flag_are_there_to_read() {
    let program = c_program("unflagged", NEWEST, &[]);
    let outcome = on("sim:bmg", NEWEST).with([&program]).outcome();
    assert_eq!((outcome.code(), &*outcome.stdout), (0, "passed\n"), "{}", outcome.stderr);
    outcome.sim().assert_ran(&["norm", "mul_mat_vec_xmx"]);
}

#[test]
fn a_moe_reduction_of_more_than_four_billion_values_is_right() {
    let program = c_program("many_experts", DEBIAN, &[]);
    let outcome = on("sim:bmg", DEBIAN).with(["ZE_SIM_MEMORY_MIB=40000", &program]).succeeds();
    // A launch takes up to 4 GiB of the experts' results.
    assert_eq!((&*outcome.stdout, outcome.sim().launches_of("moe_reduce")), ("passed\n", 5));
}
