//! When the driver fails, the host gets the right answer or an error. `ctest/toy.c` exits with 1 on a wrong answer.

use crate::small_models::TEXT;
use crate::small_models::Toy;
use harness::{DEBIAN, NEWEST, Outcome, Run, c_program, is_long, lines_after, model, on};
use std::time::{Duration, Instant};
use std::{sync::Mutex, thread};

const GOING_ON: &str = "GGML_SYCL_EXIT_ON_DEVICE_LOSS=0";
/// A function with at most this many calls is failed at each of them, since each may come from different code.
const FEW_CALLS: u64 = 12;
/// The failures that the short run tries.
const SAMPLE: usize = 16;

/// The kernel cache starts empty, so that every run makes the same calls.
fn with_failure(toy: &Toy, place: &str, settings: &[&str]) -> Outcome {
    let cache = tempfile::tempdir().unwrap();
    let folder = format!("SYCL_CACHE_DIR={}", cache.path().display());
    toy.run("once", place, &[settings, &[&folder]].concat()).outcome()
}

fn failure_points(toy: &Toy, place: &str, driver: &str) -> Vec<String> {
    let healthy = with_failure(toy, place, &[driver]);
    assert_eq!(healthy.stdout, Toy::ALL_RIGHT, "{}", healthy.stderr);
    let mut points = Vec::new();
    for (function, calls) in healthy.sim().all_calls() {
        let is_chosen = |call: &u64| calls <= FEW_CALLS || [1, 2, calls / 2, calls].contains(call);
        points.extend((1..=calls).filter(is_chosen).map(|call| format!("{function}:{call}")));
    }
    points.sort();
    points
}

fn faults_of(point: &str) -> &'static [&'static str] {
    match point.split(':').next() {
        Some("zeCommandQueueExecuteCommandLists") => &["memory", "lost", "hang"],
        Some("zeModuleCreate" | "zeKernelCreate") => &["memory", "lost", "unsupported"],
        _ => &["memory", "lost"],
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ending {
    RightAnswer,
    ReportedFailure,
}

/// Runs the model under a rule of `ZE_SIM_FAIL`, and panics unless it ends in one of the two acceptable ways.
fn survives(toy: &Toy, place: &str, driver: &str, rule: &str) -> Ending {
    let hangs = rule.ends_with(":hang");
    let timeout = format!("GGML_SYCL_TIMEOUT={}", if hangs { 1 } else { 0 });
    let failure = format!("ZE_SIM_FAIL={rule}");
    let outcome = with_failure(toy, place, &[driver, &failure, &timeout, GOING_ON]);
    let case = format!("{place} {driver} {rule}: {}", outcome.text());
    assert!(outcome.code() == 0 && !outcome.log().says("internal error"), "{case}");
    // A failure of the very first calls keeps the driver from starting, and then it counts nothing.
    if let Some(sim) = &outcome.counters {
        assert!(sim.get("faults") == 1 && sim.get("violations") == 0, "{case}");
        // What a hung device may still use is leaked on purpose.
        assert!(hangs || sim.get("leaks") == 0, "{case}");
    }

    // By default a failed device ends the process before the host can read a result, and no other error ends it.
    let by_default = with_failure(toy, place, &[driver, &failure, &timeout]);
    let expected = if outcome.log().says("has failed, and so") { 75 } else { 0 };
    assert!(by_default.code() == expected && !by_default.stdout.contains("poisoned"), "{case}\n{}", by_default.text());

    if outcome.stdout == Toy::ALL_RIGHT {
        return Ending::RightAnswer;
    }
    let function = rule.split(':').next().unwrap();
    let causes = [function, "the device was lost", "has not answered", "no device", "is left out"];
    assert!(outcome.log().messages().iter().any(|line| causes.iter().any(|cause| line.contains(cause))), "{case}");
    Ending::ReportedFailure
}

#[test]
fn failing_any_call_gives_the_right_answer_or_a_report() {
    let toy = Toy::build();
    let mut cases = Vec::new();
    // With the older driver the library asks sysman for free memory, so those calls are failed too.
    for (place, driver) in [("sim:bmg", "ZE_SIM_API_VERSION=1.14"), ("sim:dg2,bmg", "ZE_SIM_API_VERSION=1.15")] {
        let points = failure_points(&toy, place, driver);
        println!("{place}: {} failure points", points.len());
        assert!(points.len() > 100);
        let rules =
            points.iter().flat_map(|point| faults_of(point).iter().map(move |fault| format!("{point}:{fault}")));
        cases.extend(rules.map(|rule| (place, driver, rule)));
    }
    fastrand::Rng::with_seed(20_261_225).shuffle(&mut cases);
    cases.truncate(if is_long() { usize::MAX } else { SAMPLE });

    let (waiting, endings) = (Mutex::new(cases), Mutex::new(Vec::new()));
    let work = || {
        let next = || waiting.lock().unwrap().pop();
        while let Some((place, driver, rule)) = next() {
            // Going on after a panic lets one run show all the cases that go wrong.
            let ending = std::panic::catch_unwind(|| survives(&toy, place, driver, &rule));
            endings.lock().unwrap().push(ending.ok());
        }
    };
    thread::scope(|scope| (0..thread::available_parallelism().unwrap().get()).for_each(|_| drop(scope.spawn(work))));
    let endings = endings.into_inner().unwrap();
    let count = |kind| endings.iter().filter(|ending| **ending == kind).count();
    let (right, reported, wrong) =
        (count(Some(Ending::RightAnswer)), count(Some(Ending::ReportedFailure)), count(None));
    println!("{right} were right, {reported} were reported, and {wrong} went wrong");
    assert!(right > 0 && reported > 0 && wrong == 0);
}

/// A setting that fails one of the last submissions, during decode.
fn late(toy: &Toy, fault: &str) -> String {
    // The first run may have proofs to make, which take submissions of their own.
    toy.is_right("sim:bmg", &[]);
    let submissions = toy.is_right("sim:bmg", &[]).sim().submissions();
    format!("ZE_SIM_FAIL=zeCommandQueueExecuteCommandLists:{}:{fault}", submissions - 3)
}

#[test]
fn a_lost_device_ends_the_process_after_one_message_or_if_asked_fails_every_later_graph() {
    let toy = Toy::build();
    // A reset must be noticed long before the usual ten minutes are over.
    for (fault, timeout, cause) in [
        ("lost", "600", "the device was lost"),
        ("reset", "600", "the device was lost"),
        ("hang", "1", "not answered for 1 s"),
    ] {
        let (rule, timeout, start) = (late(&toy, fault), format!("GGML_SYCL_TIMEOUT={timeout}"), Instant::now());
        let outcome = toy.run("once", "sim:bmg", &[&rule, &timeout, GOING_ON]).outcome();
        assert!(
            outcome.code() == 0 && outcome.sim().get("violations") == 0 && start.elapsed() < Duration::from_secs(300)
        );
        assert!(
            outcome.stdout.starts_with("loaded right right") && outcome.stdout.ends_with(" failed\n"),
            "{}",
            outcome.stdout
        );
        let messages = outcome.log().messages_with("SYCL0 has failed");
        assert!(matches!(messages[..], [one] if one.contains(cause)), "{}", outcome.stderr);

        if fault != "reset" {
            let outcome = toy.run("once", "sim:bmg", &[&rule, &timeout]).outcome();
            let messages = outcome.log().messages_with("SYCL0 has failed, so the process ends: ");
            assert!(outcome.code() == 75 && matches!(messages[..], [one] if one.contains(cause)), "{}", outcome.stderr);
        }
    }
}

#[test]
fn a_card_that_hangs_in_a_copy_from_another_keeps_that_memory_alive() {
    let (toy, place) = (Toy::build(), "sim:dg2,bmg");
    let last = with_failure(&toy, place, &[]).sim().submissions();
    for call in last - 2..=last {
        let rule = format!("zeCommandQueueExecuteCommandLists:{call}:hang");
        assert_eq!(survives(&toy, place, "ZE_SIM_API_VERSION=1.15", &rule), Ending::ReportedFailure);
    }
}

#[test]
fn a_slow_device_is_not_taken_for_a_lost_one() {
    // The latency is longer than the interval at which the library checks for a reset.
    let program = c_program("waiting", NEWEST, &[]);
    let settings = ["ZE_SIM_LATENCY_MS=6000", "GGML_SYCL_TIMEOUT=30", "GGML_SYCL_SELF_CHECK=0"];
    let outcome = on("sim:bmg", NEWEST).with(settings).with([&program]).succeeds();
    assert!(outcome.sim().launches() == 1 && !outcome.log().says("has failed"), "{}", outcome.stderr);
}

#[test]
fn old_and_odd_drivers_give_the_right_answer() {
    let toy = Toy::build();
    for (place, settings) in [
        ("sim:tgllp", &["ZE_SIM_API_VERSION=1.3"][..]),
        ("sim:dg2", &["ZE_SIM_QUIRKS=npu-first", "ZE_SIM_FAIL=zeVirtualMemReserve:1+:unsupported"]),
        ("sim:bmg", &["ZE_SIM_FAIL=zeInit:1+:unsupported"]),
        ("sim:bmg", &["ZE_SIM_FAIL=zeModuleGetNativeBinary:1+:unsupported", "SYCL_CACHE_DIR=/dev/null"]),
        ("sim:bmg", &["ZE_SIM_FAIL=zeMemAllocHost:1+:memory", "GGML_SYCL_SELF_CHECK=0"]),
    ] {
        assert!(toy.is_right(place, settings).sim().launches_of("mul_mat_vec_q") >= 12, "{settings:?}");
    }
}

#[test]
fn a_kernel_that_does_not_build_gives_way_to_a_plainer_one_or_fails_its_graph_alone() {
    let toy = Toy::build();
    let refusing =
        |call: u64| with_failure(&toy, "sim:bmg", &[&format!("ZE_SIM_FAIL=zeModuleCreate:{call}:unsupported")]);
    let modules = refusing(0).sim().calls("zeModuleCreate");
    let plainer =
        (2..modules).map(refusing).find(|outcome| outcome.stderr.contains("the kernel mul_mat_xmx did not build"));
    let plainer = plainer.expect("prefill runs on the matrix units");
    assert!(plainer.stdout == Toy::ALL_RIGHT && plainer.sim().launches_of("mul_mat_q") == 4, "{}", plainer.stderr);

    let last = refusing(modules);
    assert_eq!(last.stdout, "loaded right failed right right\n");
    assert!(last.stderr.contains("did not build: zeModuleCreate failed"), "{}", last.stderr);
}

#[test]
fn where_no_kernel_builds_a_model_on_the_cpu_still_answers_a_long_prompt() {
    let cache = tempfile::tempdir().unwrap();
    let prompt = format!("{}\n\nThe capital of France is", TEXT.chars().take(400).collect::<String>());
    let run = |program| {
        on("sim:bmg", DEBIAN)
            .with(["ZE_SIM_QUIRKS=no-compiler", &format!("SYCL_CACHE_DIR={}", cache.path().display())])
            .with([program, "-m", &model("smol-q8_0.gguf")])
    };
    let completion = run("llama-completion").with(["-ngl", "0", "-p", &prompt]);
    let outcome = completion.with("-no-cnv --temp 0 -n 2 -c 256".split(' ')).succeeds();
    assert!(outcome.stdout.contains("France is Paris"), "{}", outcome.stdout);
    let warnings = outcome.log().messages();
    assert!(
        matches!(warnings[..], [one] if one.contains("(-ngl 0) will run: the kernel self_check did not build")),
        "{warnings:?}"
    );
    // Unlike `llama-completion`, this cannot exit before its log is written.
    assert!(
        run("llama-bench").with("-v -ngl 99 -p 0 -n 1".split(' ')).fails().stderr.contains("DEPENDENCY_UNAVAILABLE")
    );
}

#[test]
fn the_library_is_unloaded_and_loaded_again_and_left_with_work_in_flight() {
    let toy = Toy::build();
    assert_eq!(toy.run("again", "sim:dg2,bmg", &[]).succeeds().stdout, Toy::ALL_RIGHT.repeat(3));
    // A device that has failed works again once it has been closed and opened.
    let rounds = toy.run("again", "sim:bmg", &[&late(&toy, "memory"), GOING_ON]).succeeds().stdout;
    assert!(rounds.ends_with(&format!(" failed\n{}", Toy::ALL_RIGHT.repeat(2))), "{rounds}");
    for place in ["sim:dg2,bmg", "driver:bmg"] {
        let outcome = toy.run("abandon", place, &[]).outcome();
        assert_eq!((outcome.code(), outcome.stdout.as_str()), (0, "in flight\n"), "{place}");
        assert!(place == "driver:bmg" || outcome.sim().get("violations") == 0);
    }
}

#[test]
fn contexts_on_other_threads_share_weights_that_keep_changing_their_layout() {
    let toy = Toy::build();
    for place in ["sim:bmg", "sim:dg2,bmg"] {
        let outcome = toy.run("threads", place, &[]).succeeds();
        assert!(outcome.stdout == "passed\n" && outcome.sim().launches_of("reorder") > 80, "{:?}", outcome.counters);
    }
}

#[test]
fn four_backends_on_one_device_pass_a_sample_of_ops_at_once() {
    let outcome = on("sim:bmg", NEWEST)
        .with(["test-backend-ops", "-j", "4", "-b", "SYCL0", "-o", "MUL_MAT,GET_ROWS,RMS_NORM"])
        .with(["-p", "^type(_a)?=q8_0,(type_b=f32,m=16,n=[1-3],|n=256)|^type=f32,ne=.64,5,4,3.,v=0"])
        .succeeds();
    let passed = outcome.cases().passed.len() as u64;
    println!("{passed} cases passed");
    assert!(passed >= 20 && outcome.sim().launches() >= passed && outcome.sim().launches_of("reorder") > 0);
}

#[test]
fn the_loaders_validation_layer_finds_nothing_on_intels_driver() {
    let checks =
        ["ZE_ENABLE_VALIDATION_LAYER=1", "ZE_ENABLE_PARAMETER_VALIDATION=1", "ZEL_ENABLE_BASIC_LEAK_CHECKER=1"];
    let outcome = on("driver:bmg", DEBIAN)
        .with(checks)
        .with(["llama-bench", "-v", "-m", &model("smol-q4_k_m.gguf"), "-p", "64", "-n", "4", "-r", "1"])
        .succeeds();
    let all = outcome.text();
    let (log, balance) = all.split_once("Check balance of create/destroy calls").expect("the layer was loaded");
    assert_eq!(lines_after(log, "ZE_RESULT_"), [""; 0]);
    // The layer does not count `zeContextCreateEx`, and so sees one context too few.
    assert_eq!(lines_after(balance, "LEAK = "), ["-1"], "{balance}");
}
