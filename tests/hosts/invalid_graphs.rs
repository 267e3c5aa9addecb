//! Graphs as an RPC server may hand them over: invalid, hostile or huge.

use harness::{DEBIAN, NEWEST, Outcome, Run, c_program, in_checkout, is_long, on};
use std::{env, fs};

fn printed<const N: usize>(outcome: &Outcome) -> [f64; N] {
    outcome.stdout.split_whitespace().map(|word| word.parse().unwrap()).collect::<Vec<_>>().try_into().unwrap()
}

#[test]
fn invalid_nodes_and_ids_touch_nothing_outside_their_tensors() {
    let program = c_program("invalid_nodes", NEWEST, &[]);
    let outcome = on("sim:bmg", NEWEST).with([program.as_str(), "1", if is_long() { "500" } else { "20" }]).succeeds();
    let [computed, refused, outside] = printed(&outcome);
    println!("{computed} nodes were computed, {refused} were refused, and {outside} reached outside a buffer");
    assert!(computed > refused / 4.0 && outcome.sim().launches() as f64 >= computed);
    assert!(outcome.sim().launches_of("qkv_norm_rope") > 0, "the cache writes were not fused");

    let reasons = outcome.log().messages_with("cannot compute ");
    assert_eq!(reasons.len() as f64, refused + outside, "each failure names its node");
    assert!(reasons.iter().filter(|reason| reason.contains(" outside ")).count() as f64 >= outside);
}

#[test]
fn the_nodes_for_the_test_of_selection_are_current() {
    let program = c_program("invalid_nodes", NEWEST, &[]);
    let listed = on("host", NEWEST).with([&program, "list"]).succeeds().stdout;
    let path = in_checkout("tests/small-nodes.txt");
    if env::var_os("UPDATE_GENERATED").is_some() {
        fs::write(&path, &listed).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == listed, "run `UPDATE_GENERATED=1 scripts/test selection`");
}

/// The times are printed for the manual, and not judged.
#[test]
fn a_graph_ten_times_as_large_takes_ten_times_the_memory() {
    let program = c_program("planning", DEBIAN, &[]);
    let [small, large] = ["80", "800"].map(|layers| {
        let mut run = on("driver:bmg", DEBIAN).with(["GGML_SYCL_ENABLE_OPT=0", &program, layers]);
        let [nodes, planning, replaying, bytes] = printed(&run.succeeds());
        println!("{nodes} nodes: planned in {planning} s with {bytes} bytes, replayed in {replaying} s");
        bytes / nodes
    });
    assert!(large < 1.5 * small, "{large} bytes a node against {small}");
}
