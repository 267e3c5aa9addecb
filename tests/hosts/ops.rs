//! ggml's own `test-backend-ops` through `scripts/ops`, and the checks of `ctest/` for what it leaves out.

use harness::{
    DEBIAN, NEWEST, OLDEST, Run, Suite, c_program, first_number, is_long, lines_after, on, op_suite, script,
};

/// Runs every case, or in the short run `sample` of each op. `scripts/ops` chooses those from the commit, so whatever
/// is asserted about them must hold for any choice.
fn suite(place: &str, host: &str, sample: u32, options: &[&str]) -> Suite {
    if is_long() {
        return op_suite(place, host, options);
    }
    op_suite(place, host, &[&["--sample", &sample.to_string(), "--quick"], options].concat())
}

#[test]
fn the_manual_says_which_cases_we_take_and_they_are_enough() {
    let report = script("ops").arg("support").succeeds().stdout;
    let share = |row| {
        let counts = lines_after(&report, row)[0].replace(',', "");
        let (all, ours) = counts.split_once('|').unwrap();
        first_number(ours) / first_number(all)
    };
    assert!(share("| That the CPU backend takes |") >= 0.99, "{report}");
    assert_eq!(share("| That upstream takes |"), 1.0, "{report}");
}

#[test]
fn the_newest_hosts_suite_passes() {
    let passed = suite("cpu", NEWEST, 4, &[]).passed();
    assert!(passed > if is_long() { 20_000 } else { 500 }, "{passed}");
}

#[test]
fn more_of_its_matmuls_and_attention_pass() {
    let passed = suite("cpu", NEWEST, 24, &["--ops", "MUL_MAT,MUL_MAT_ID,FLASH_ATTN_EXT"]).passed();
    assert!(passed >= 72, "{passed}");
}

#[test]
fn the_oldest_hosts_suite_passes_on_level_zero() {
    let passed = suite("sim:dg2", OLDEST, 1, &[]).passed();
    assert!(passed > if is_long() { 12_000 } else { 90 }, "{passed}");
}

#[test]
fn the_cases_that_the_cpu_declines_pass_against_copies() {
    let passed = suite("cpu", NEWEST, 10, &["--beyond-cpu"]).passed();
    assert!(passed > if is_long() { 2_000 } else { 30 }, "{passed}");
}

#[test]
fn every_op_is_right_on_the_views_that_it_takes() {
    let near = suite("cpu", NEWEST, 2, &["--views", "near"]);
    // ARANGE has no source that could be a view.
    assert_eq!(near.ops_without_views(), ["ARANGE"]);
    let far = suite("cpu", NEWEST, 1, &["--views", "far"]);
    assert!(far.views() > far.passed(), "{far:?}");
}

#[test]
fn convolutions_pass_on_the_matrix_units() {
    let cases = r"^(ne_input=.(19,17|256,256,192)|N=2,IC=8,ID=5,IH=11).*type_kernel=f16(?!.*cwhn=1)";
    let program = ["test-backend-ops", "-b", "SYCL0", "-o", "CONV_2D,CONV_3D", "-p", cases];
    let outcome = on("sim:dg2", NEWEST).with(program).succeeds();
    assert_eq!(outcome.cases().passed.len(), 5, "{}", outcome.stdout);
    outcome.sim().assert_ran(&["mul_mat_xmx", "mul_mat_xmx_patches"]);
    assert_eq!(outcome.sim().launches_of("conv"), 0);
}

/// The lines that `ctest/random_nodes.c` prints, one for each node.
fn random_nodes(place: &str, kind: &str, count: usize) -> Vec<String> {
    let program = c_program("random_nodes", NEWEST, &[]);
    let outcome = on(place, NEWEST).with([&program, "20261225", &count.to_string(), kind]).succeeds();
    let passed: Vec<_> = outcome.stdout.lines().filter(|line| line.contains(": passed")).map(str::to_owned).collect();
    assert_eq!(passed.len(), count);
    passed
}

#[test]
fn matmuls_of_random_shapes_strides_and_types_match_the_cpu() {
    for place in ["cpu", "sim:bmg"] {
        let matmuls = random_nodes(place, "matmul", if is_long() { 600 } else { 30 });
        let has_four_dimensions_of_views = |line: &&String| !line.contains(",1]") && line.ends_with("2 views");
        assert!(matmuls.iter().filter(has_four_dimensions_of_views).count() >= 5, "{matmuls:#?}");
    }
}

#[test]
fn the_ops_that_the_suite_lacks_match_the_cpu() {
    random_nodes("cpu", "others", if is_long() { 1200 } else { 60 });
}

#[test]
fn quantizing_loses_little_more_than_on_the_host() {
    let program = c_program("quantizing", NEWEST, &[]);
    assert_eq!(on("cpu", NEWEST).with([&program]).succeeds().stdout.lines().count(), 25);
}

#[test]
#[ignore = "only with --long"]
fn large_tensors_and_long_contexts_are_right() {
    let program = c_program("large", DEBIAN, &["-O2"]);
    assert_eq!(lines_after(&on("cpu", DEBIAN).with([&program]).succeeds().stdout, " passed").len(), 6);
}
