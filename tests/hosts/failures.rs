//! The driver fails, and the host gets the right answer or is told. `ctest/toy.c` ends with an error on any other.

use crate::run::{CProgram, DEBIAN, NEWEST, Outcome, ROOT, Run, is_long, lines_after, model};
use crate::small_models::Toy;
use std::time::{Duration, Instant};
use std::{fs, sync::Mutex, thread};

const GOING_ON: &str = "GGML_SYCL_EXIT_ON_DEVICE_LOSS=0";
/// A function that is called no more often is failed at every call, since each may come from another place.
const FEW_CALLS: u64 = 12;
const SAMPLE: usize = 16;

/// The kernel cache starts empty, so that every run makes the same calls.
fn with_failure(toy: &Toy, place: &str, settings: &[&str]) -> (i32, Outcome) {
    let cache = tempfile::tempdir().unwrap();
    let folder = format!("SYCL_CACHE_DIR={}", cache.path().display());
    toy.life("once", place, &[settings, &[&folder]].concat()).ends()
}

fn failure_points(toy: &Toy, place: &str, driver: &str) -> Vec<String> {
    let (_, healthy) = with_failure(toy, place, &[driver]);
    assert_eq!(healthy.stdout, Toy::ALL_RIGHT, "{}", healthy.stderr);
    let mut points = Vec::new();
    for (function, &calls) in
        healthy.counts.iter().filter_map(|(key, calls)| Some((key.strip_prefix("calls.")?, calls)))
    {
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

/// Gives how the run went.
fn survives(toy: &Toy, place: &str, driver: &str, rule: &str) -> &'static str {
    let hangs = rule.ends_with(":hang");
    let timeout = format!("GGML_SYCL_TIMEOUT={}", if hangs { 1 } else { 0 });
    let failure = format!("ZE_SIM_FAIL={rule}");
    let (status, outcome) = with_failure(toy, place, &[driver, &failure, &timeout, GOING_ON]);
    let case = format!("{place} {driver} {rule}: {}{}", outcome.stdout, outcome.stderr);
    let has_started = !outcome.counts.is_empty();
    // What a silent device may still use is leaked on purpose.
    assert!(status == 0 && outcome.count("violations") == 0 && (hangs || outcome.count("leaks") == 0), "{case}");
    assert!(outcome.count("faults") == 1 || !has_started, "{case}");
    assert!(!outcome.stderr.contains("internal error"), "{case}");

    // By default a failed device ends the process before any poison is seen, and no other error ends it.
    let (status, by_default) = with_failure(toy, place, &[driver, &failure, &timeout]);
    let expected = if outcome.stderr.contains("has failed, and so") { 75 } else { 0 };
    assert!(status == expected && !by_default.stdout.contains("poisoned"), "{case}\n{status}: {}", by_default.stderr);

    if outcome.stdout == Toy::ALL_RIGHT {
        return "right";
    }
    let function = rule.split(':').next().unwrap();
    let causes = [function, "the device was lost", "has not answered", "no device", "is left out"];
    assert!(outcome.logged("ggml-sycl: ").iter().any(|line| causes.iter().any(|cause| line.contains(cause))), "{case}");
    "reported"
}

#[test]
fn failing_any_call_gives_the_right_answer_or_a_report() {
    let toy = Toy::build();
    let mut cases = Vec::new();
    // The older driver brings sysman into the sweep.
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
            // One run shows all the cases that go wrong.
            let ending = std::panic::catch_unwind(|| survives(&toy, place, driver, &rule));
            endings.lock().unwrap().push(ending.unwrap_or("wrong"));
        }
    };
    thread::scope(|scope| (0..thread::available_parallelism().unwrap().get()).for_each(|_| drop(scope.spawn(work))));
    let endings = endings.into_inner().unwrap();
    let counts = ["right", "reported", "wrong"].map(|kind| endings.iter().filter(|ending| **ending == kind).count());
    println!("right, reported and wrong: {counts:?}");
    assert!(matches!(counts, [(1..), (1..), 0]));
}

/// The rule that strikes at the last submission but two, which is among the decoding steps.
fn late(toy: &Toy, fault: &str) -> String {
    let submissions = toy.is_right("sim:bmg", &[]).count("calls.zeCommandQueueExecuteCommandLists");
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
        let (status, outcome) = toy.life("once", "sim:bmg", &[&rule, &timeout, GOING_ON]).ends();
        assert!(status == 0 && outcome.count("violations") == 0 && start.elapsed() < Duration::from_secs(300));
        assert!(
            outcome.stdout.starts_with("loaded right right") && outcome.stdout.ends_with(" failed\n"),
            "{}",
            outcome.stdout
        );
        let messages = outcome.logged("ggml-sycl: SYCL0 has failed");
        assert!(matches!(messages[..], [one] if one.contains(cause)), "{}", outcome.stderr);

        if fault != "reset" {
            let (status, outcome) = toy.life("once", "sim:bmg", &[&rule, &timeout]).ends();
            let messages = outcome.logged("ggml-sycl: SYCL0 has failed, so the process ends: ");
            assert!(status == 75 && matches!(messages[..], [one] if one.contains(cause)), "{}", outcome.stderr);
        }
    }
}

#[test]
fn a_card_that_hangs_in_a_copy_from_another_keeps_that_memory_alive() {
    let (toy, place) = (Toy::build(), "sim:dg2,bmg");
    let last = with_failure(&toy, place, &[]).1.count("calls.zeCommandQueueExecuteCommandLists");
    for call in last - 2..=last {
        let rule = format!("zeCommandQueueExecuteCommandLists:{call}:hang");
        assert_eq!(survives(&toy, place, "ZE_SIM_API_VERSION=1.15", &rule), "reported");
    }
}

#[test]
fn a_slow_device_is_not_taken_for_a_lost_one() {
    // This outlasts the pause between two checks for a reset.
    let program = CProgram::build("waiting", NEWEST, &[]);
    let settings = ["ZE_SIM_LATENCY_MS=6000", "GGML_SYCL_TIMEOUT=30", "GGML_SYCL_SELF_CHECK=0"];
    let outcome = Run::on("sim:bmg", NEWEST).with(settings).with([&program.path]).succeeds();
    assert!(outcome.count("launches") == 1 && !outcome.stderr.contains("has failed"), "{}", outcome.stderr);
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
        assert!(toy.is_right(place, settings).count("kernel.mat_vec") >= 12, "{settings:?}");
    }
}

#[test]
fn a_kernel_that_does_not_build_gives_way_to_a_plainer_one_or_fails_its_graph_alone() {
    let toy = Toy::build();
    let refusing =
        |call: u64| with_failure(&toy, "sim:bmg", &[&format!("ZE_SIM_FAIL=zeModuleCreate:{call}:unsupported")]).1;
    let modules = refusing(0).count("calls.zeModuleCreate");
    let plainer =
        (2..modules).map(refusing).find(|outcome| outcome.stderr.contains("the kernel matrix_product did not build"));
    let plainer = plainer.expect("a prompt runs on the matrix units");
    assert!(plainer.stdout == Toy::ALL_RIGHT && plainer.count("kernel.mat_mat") == 4, "{}", plainer.stderr);

    let last = refusing(modules);
    assert_eq!(last.stdout, "loaded right failed right right\n");
    assert!(last.stderr.contains("did not build: zeModuleCreate failed"), "{}", last.stderr);
}

#[test]
fn where_no_kernel_builds_a_model_on_the_cpu_still_answers_a_long_prompt() {
    let cache = tempfile::tempdir().unwrap();
    let text = fs::read_to_string(format!("{ROOT}/tests/hosts/text.txt")).unwrap();
    let prompt = format!("{}\n\nThe capital of France is", text.chars().take(400).collect::<String>());
    let completion = |layers| {
        Run::on("sim:bmg", DEBIAN)
            .with(["ZE_SIM_QUIRKS=no-compiler", &format!("SYCL_CACHE_DIR={}", cache.path().display())])
            .with(["llama-completion", "-m", &model("smol-q8_0.gguf"), "-ngl", layers, "-p", &prompt])
            .with("-no-cnv --temp 0 -n 2 -c 256".split(' '))
    };
    let outcome = completion("0").succeeds();
    assert!(outcome.stdout.contains("France is Paris"), "{}", outcome.stdout);
    let warnings = outcome.logged("ggml-sycl: ");
    assert!(
        matches!(warnings[..], [one] if one.contains("(-ngl 0) will run: the kernel self_check did not build")),
        "{warnings:?}"
    );
    assert!(completion("99").exits_with_an_error().contains("DEPENDENCY_UNAVAILABLE"));
}

#[test]
fn the_library_is_unloaded_and_loaded_again_and_left_with_work_in_flight() {
    let toy = Toy::build();
    assert_eq!(toy.life("again", "sim:dg2,bmg", &[]).succeeds().stdout, Toy::ALL_RIGHT.repeat(3));
    // A device that has failed is whole again once it has been closed.
    let lives = toy.life("again", "sim:bmg", &[&late(&toy, "memory"), GOING_ON]).succeeds().stdout;
    assert!(lives.ends_with(&format!(" failed\n{}", Toy::ALL_RIGHT.repeat(2))), "{lives}");
    for place in ["sim:dg2,bmg", "driver:bmg"] {
        let (status, outcome) = toy.life("abandon", place, &[]).ends();
        assert_eq!((status, outcome.stdout.as_str(), outcome.count("violations")), (0, "in flight\n", 0), "{place}");
    }
}

#[test]
fn contexts_on_other_threads_share_weights_that_keep_changing_their_layout() {
    let toy = Toy::build();
    for place in ["sim:bmg", "sim:dg2,bmg"] {
        let outcome = toy.life("threads", place, &[]).succeeds();
        assert!(outcome.stdout == "passed\n" && outcome.count("kernel.reorder") > 80, "{:?}", outcome.counts);
    }
}

#[test]
fn four_backends_on_one_device_pass_a_sample_of_ops_at_once() {
    let outcome = Run::on("sim:bmg", NEWEST)
        .with(["test-backend-ops", "-j", "4", "-b", "SYCL0", "-o", "MUL_MAT,GET_ROWS,RMS_NORM"])
        .with(["-p", "^type(_a)?=q8_0,(type_b=f32,m=16,n=[1-3],|n=256)|^type=f32,ne=.64,5,4,3.,v=0"])
        .succeeds();
    let passed = outcome.stdout.matches("OK\x1b").count() as u64;
    println!("{passed} cases passed");
    assert!(passed >= 20 && outcome.count("launches") >= passed && outcome.count("kernel.reorder") > 0);
}

#[test]
fn the_loaders_validation_layer_finds_nothing_on_intels_driver() {
    let checks =
        ["ZE_ENABLE_VALIDATION_LAYER=1", "ZE_ENABLE_PARAMETER_VALIDATION=1", "ZEL_ENABLE_BASIC_LEAK_CHECKER=1"];
    let outcome = Run::on("driver:bmg", DEBIAN)
        .with(checks)
        .with(["llama-bench", "-v", "-m", &model("smol-q4_k_m.gguf"), "-p", "64", "-n", "4", "-r", "1"])
        .succeeds();
    let all = format!("{}{}", outcome.stdout, outcome.stderr);
    let (log, balance) = all.split_once("Check balance of create/destroy calls").expect("the layer was loaded");
    assert_eq!(lines_after(log, "ZE_RESULT_"), [""; 0]);
    // The layer does not count `zeContextCreateEx`, and so sees one context too few.
    assert_eq!(lines_after(balance, "LEAK = "), ["-1"], "{balance}");
}
