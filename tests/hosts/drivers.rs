//! The quirks and limits of real drivers and of Linux's i915, as far as the simulated driver has them.

use crate::small_models::Toy;
use harness::{DEBIAN, Outcome, Run, c_program, model, on};

const SECOND: u64 = 1_000_000;
/// For `ctest/slow.c`. Fusion would join its passes over the ballast.
const FREE_BALLAST: [&str; 2] = ["ZE_SIM_WRONG_KERNEL=elementwise", "GGML_SYCL_ENABLE_FUSION=0"];

/// `ctest/slow.c` on the slowest chip, which is on i915.
fn slow_graph(program: &str, settings: &[&str], steps: usize, runs: usize) -> Outcome {
    let outcome = on("sim:tgllp", DEBIAN)
        .with(FREE_BALLAST)
        .with(["GGML_SYCL_TIMEOUT=20"])
        .with(settings)
        .with([program, &steps.to_string(), &runs.to_string()])
        .succeeds();
    assert_eq!(outcome.stdout, "right\n".repeat(runs), "{settings:?}\n{}", outcome.stderr);
    assert_eq!(outcome.sim().launches_of("sum_rows"), (steps * runs) as u64);
    outcome
}

#[test]
fn a_graph_of_a_minute_escapes_the_watchdog_when_launched_replayed_or_profiled() {
    let (program, folder) = (c_program("slow", DEBIAN, &[]), tempfile::tempdir().unwrap());
    let profile = format!("GGML_SYCL_PROFILE={}", folder.path().join("trace.json").display());
    // The second run is recorded, and the third replays that.
    for (settings, runs) in [(&[][..], 3), (&[profile.as_str()], 1)] {
        let outcome = slow_graph(&program, settings, 2800, runs as usize);
        let [busy, backlog] = ["busy", "longest_backlog"].map(|key| outcome.sim().get(&format!("microseconds.{key}")));
        println!("{settings:?}: {} s a run, with at most {} ms queued", busy / runs / SECOND, backlog / 1000);
        assert!(busy >= runs * 60 * SECOND && backlog < 5 * SECOND && outcome.sim().get("cancelled") == 0);
        let appended = outcome.sim().calls("zeCommandListAppendLaunchKernel");
        assert_eq!(outcome.sim().launches() > appended, runs == 3);
    }
}

#[test]
fn copies_and_fills_count_towards_the_backlog() {
    let program = c_program("memory", DEBIAN, &[]);
    let outcome = on("sim:dg2", DEBIAN).with([&program, "churn", "40"]).succeeds();
    let [busy, backlog] = ["busy", "longest_backlog"].map(|key| outcome.sim().get(&format!("microseconds.{key}")));
    assert_eq!(outcome.stdout, "passed\n");
    assert!(outcome.sim().get("bytes.on_device") == 40 << 27 && backlog < busy * 2 / 3, "{backlog} of {busy} µs");
}

#[test]
fn a_device_that_falls_silent_under_a_full_backlog_is_given_up_in_time() {
    let program = c_program("slow", DEBIAN, &[]);
    let outcome = on("sim:tgllp", DEBIAN)
        .with(FREE_BALLAST)
        .with(["ZE_SIM_FAIL=zeCommandQueueExecuteCommandLists:10:hang"])
        // The process ends without its exit handlers, which would write the report.
        .with(["ZE_SIM_REPORT_EVERY_MS=100", "GGML_SYCL_TIMEOUT=1", &program, "2800", "1"])
        .fails();
    assert!(outcome.stdout.is_empty() && outcome.log().says("has not answered for 1 s"), "{}", outcome.stderr);
    assert!((10..15).contains(&outcome.sim().submissions()), "nothing more is submitted to it");
}

#[test]
fn a_generated_token_is_one_list_even_with_a_large_model_on_a_small_chip() {
    let generating = |tokens: &str| {
        let bench = ["llama-bench", "-m", &model("smol-q4_0.gguf"), "-p", "0", "-r", "1", "--no-warmup", "-n", tokens];
        on("sim:tgllp", DEBIAN).with(["GGML_SYCL_SELF_CHECK=0"]).with(bench).succeeds().sim().submissions()
    };
    assert_eq!(generating("5") - generating("3"), 2 * 3, "a token's inputs, its graph and its logits");

    // 20 steps move 40 GiB, as a token of a 70B model does.
    let program = c_program("slow", DEBIAN, &[]);
    let [fewer, more] = [3, 5].map(|runs| slow_graph(&program, &[], 20, runs).sim().submissions());
    assert_eq!(more - fewer, 2 * 4, "a run's input, its two graphs and its result");
}

#[test]
fn an_arc_a_keeps_its_matrix_units_under_a_driver_that_does_not_name_them() {
    let toy = Toy::build();
    for (place, has_units) in [("sim:dg2", true), ("sim:mtl", false)] {
        let outcome = toy.is_right(place, &["ZE_SIM_API_VERSION=1.3"]);
        let [on_units, without] = ["mul_mat_xmx", "mul_mat_q"].map(|name| outcome.sim().launches_of(name));
        assert_eq!((on_units > 0, without > 0), (has_units, !has_units), "{place}");
        assert_eq!(outcome.log().messages_with("the matrix units are turned off"), [""; 0]);
    }
}

#[test]
fn only_iris_xe_gets_barriers_from_a_driver_that_has_in_order_lists() {
    let toy = Toy::build();
    for (place, has_barriers) in [("sim:tgllp", true), ("sim:mtl", false)] {
        let outcome = toy.is_right(place, &["GGML_SYCL_SELF_CHECK=0"]);
        let [barriers, launches, lists] = ["AppendBarrier", "AppendLaunchKernel", "Close"]
            .map(|call| outcome.sim().calls(&format!("zeCommandList{call}")));
        assert!(launches > lists, "{:?}", outcome.counters);
        assert!(if has_barriers { barriers > launches } else { barriers == lists }, "{place}: {:?}", outcome.counters);
    }
}

#[test]
fn cores_that_are_fused_off_are_not_counted() {
    let program = c_program("memory", DEBIAN, &[]);
    for (place, setting, cores) in [
        ("sim:bmg", "ZE_SIM_QUIRKS=fused-cores", "18"),
        ("sim:dg2", "ZE_SIM_API_VERSION=1.3", "32"),
        ("driver:bmg", "XESHIM_DEVICE=b570", "18"),
        ("driver:bmg", "XESHIM_DEVICE=bmg", "20"),
        ("driver:tgllp", "XESHIM_DEVICE=tgllp", "6"),
    ] {
        let outcome = on(place, DEBIAN).with([setting, &program, "ask", "1"]).succeeds();
        let row = outcome.log().messages_with("| SYCL0 |")[0];
        assert_eq!(row.split('|').nth(5).unwrap().trim(), cores, "{place} {setting}");
    }
}
