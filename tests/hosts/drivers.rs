//! What the drivers and kernels that people have do, as far as the simulated driver plays it.

use crate::run::{CProgram, DEBIAN, Outcome, Run, model};
use crate::small_models::Toy;

const SECOND: u64 = 1_000_000;
const SUBMISSIONS: &str = "calls.zeCommandQueueExecuteCommandLists";

/// `ctest/slow.c` on the slowest chip, which is on i915.
fn slow_graph(program: &CProgram, settings: &[&str], steps: usize, runs: usize) -> Outcome {
    let outcome = Run::on("sim:tgllp", DEBIAN)
        .with(["ZE_SIM_WRONG_KERNEL=elementwise", "GGML_SYCL_TIMEOUT=20"])
        .with(settings)
        .with([&program.path, &steps.to_string(), &runs.to_string()])
        .succeeds();
    assert_eq!(outcome.stdout, "right\n".repeat(runs), "{settings:?}\n{}", outcome.stderr);
    assert_eq!(outcome.count("kernel.sum_rows"), (steps * runs) as u64);
    outcome
}

#[test]
fn a_graph_of_a_minute_escapes_the_watchdog_when_launched_replayed_or_profiled() {
    let (program, folder) = (CProgram::build("slow", DEBIAN, &[]), tempfile::tempdir().unwrap());
    let profile = format!("GGML_SYCL_PROFILE={}", folder.path().join("trace.json").display());
    // The second run is recorded, and the third replays that.
    for (settings, runs) in [(&[][..], 3), (&[profile.as_str()], 1)] {
        let outcome = slow_graph(&program, settings, 2800, runs as usize);
        let [busy, backlog] = ["busy", "longest_backlog"].map(|key| outcome.count(&format!("microseconds.{key}")));
        println!("{settings:?}: {} s a run, with at most {} ms queued", busy / runs / SECOND, backlog / 1000);
        assert!(busy >= runs * 60 * SECOND && backlog < 5 * SECOND && outcome.count("cancelled") == 0);
        let appended = outcome.count("calls.zeCommandListAppendLaunchKernel");
        assert_eq!(outcome.count("launches") > appended, runs == 3);
    }
}

#[test]
fn copies_and_fills_count_towards_the_backlog() {
    let program = CProgram::build("memory", DEBIAN, &[]);
    let outcome = Run::on("sim:dg2", DEBIAN).with([&program.path, "churn", "40"]).succeeds();
    let [busy, backlog] = ["busy", "longest_backlog"].map(|key| outcome.count(&format!("microseconds.{key}")));
    assert_eq!(outcome.stdout, "passed\n");
    assert!(outcome.count("bytes.on_device") == 40 << 27 && backlog < busy * 2 / 3, "{backlog} of {busy} µs");
}

#[test]
fn a_device_that_falls_silent_under_a_full_backlog_is_given_up_in_time() {
    let program = CProgram::build("slow", DEBIAN, &[]);
    let (_, outcome) = Run::on("sim:tgllp", DEBIAN)
        .with(["ZE_SIM_FAIL=zeCommandQueueExecuteCommandLists:10:hang", "ZE_SIM_WRONG_KERNEL=elementwise"])
        .with(["GGML_SYCL_TIMEOUT=1", &program.path, "2800", "1"])
        .ends();
    assert!(outcome.stdout.is_empty() && outcome.stderr.contains("has not answered for 1 s"), "{}", outcome.stderr);
    assert!(outcome.count(SUBMISSIONS) < 15, "nothing more is heaped on it");
}

#[test]
fn a_generated_token_is_one_list_even_with_a_large_model_on_a_small_chip() {
    let generating = |tokens: &str| {
        let bench = ["llama-bench", "-m", &model("smol-q4_0.gguf"), "-p", "0", "-r", "1", "--no-warmup", "-n", tokens];
        Run::on("sim:tgllp", DEBIAN).with(bench).succeeds().count(SUBMISSIONS)
    };
    assert_eq!(generating("5") - generating("3"), 2 * 3, "a token's inputs, its graph and its logits");

    // 20 steps move 40 GiB, as a token of a 70B model does.
    let program = CProgram::build("slow", DEBIAN, &[]);
    let [fewer, more] = [3, 5].map(|runs| slow_graph(&program, &[], 20, runs).count(SUBMISSIONS));
    assert_eq!(more - fewer, 2 * 4, "a run's input, its two graphs and its result");
}

#[test]
fn an_arc_a_keeps_its_matrix_units_under_a_driver_that_does_not_name_them() {
    let toy = Toy::build();
    for (place, has_units) in [("sim:dg2", true), ("sim:mtl", false)] {
        let outcome = toy.is_right(place, &["ZE_SIM_API_VERSION=1.3"]);
        let [on_units, without] = ["matrix_product", "mat_mat"].map(|name| outcome.count(&format!("kernel.{name}")));
        assert_eq!((on_units > 0, without > 0), (has_units, !has_units), "{place}");
        assert_eq!(outcome.logged("the matrix units are turned off"), [""; 0]);
    }
}

#[test]
fn only_iris_xe_gets_barriers_from_a_driver_that_has_in_order_lists() {
    let toy = Toy::build();
    for (place, has_barriers) in [("sim:tgllp", true), ("sim:mtl", false)] {
        let outcome = toy.is_right(place, &[]);
        let [barriers, launches, lists] = ["AppendBarrier", "AppendLaunchKernel", "Close"]
            .map(|call| outcome.count(&format!("calls.zeCommandList{call}")));
        assert!(launches > lists, "{:?}", outcome.counts);
        assert!(if has_barriers { barriers > launches } else { barriers == lists }, "{place}: {:?}", outcome.counts);
    }
}

#[test]
fn cores_that_are_fused_off_are_not_counted() {
    let program = CProgram::build("memory", DEBIAN, &[]);
    for (place, setting, cores) in [
        ("sim:bmg", "ZE_SIM_QUIRKS=fused-cores", "18"),
        ("sim:dg2", "ZE_SIM_API_VERSION=1.3", "32"),
        ("driver:bmg", "XESHIM_DEVICE=b570", "18"),
        ("driver:bmg", "XESHIM_DEVICE=bmg", "20"),
        ("driver:tgllp", "XESHIM_DEVICE=tgllp", "6"),
    ] {
        let outcome = Run::on(place, DEBIAN).with([setting, &program.path, "ask", "1"]).succeeds();
        let row = outcome.logged("ggml-sycl: | SYCL0 |")[0];
        assert_eq!(row.split('|').nth(3).unwrap().trim(), cores, "{place} {setting}");
    }
}
