//! The library does not disturb the host's signals, forks or exit.

use harness::{DEBIAN, Run, c_program, on};
use libc::{SIGINT, SIGSEGV, SIGTERM};
use std::os::unix::process::ExitStatusExt;
use tempfile::TempDir;

const FORKED: &str = "this process was forked after the GPU's driver had started";

/// Each case is a mode of `ctest/signals.c`, a signal, and how often the host's handler must run.
fn signals_are_the_hosts_on(place: &str, result: &str, cases: &[(&str, i32, u32)]) {
    let program = c_program("signals", DEBIAN, &["-pthread"]);
    for &(mode, signal, handled) in cases {
        let cache = TempDir::new().unwrap();
        // The kernels must be compiled anew, so Intel's own cache is off too.
        let outcome = on(place, DEBIAN)
            .with([
                "GGML_SYCL_DEBUG=1",
                "NEO_CACHE_PERSISTENT=0",
                &format!("SYCL_CACHE_DIR={}", cache.path().display()),
            ])
            .with([&program, mode, &signal.to_string()])
            .outcome();
        let case = format!("{mode} {signal}: {}\n{}", outcome.status, outcome.text());
        if mode == "default" {
            assert!(outcome.status.signal() == Some(signal) && outcome.log().messages().is_empty(), "{case}");
        } else {
            assert!(outcome.status.success() && outcome.stdout == format!("{result}, handled {handled}\n"), "{case}");
        }
    }
}

#[test]
fn intels_gpu_compiler_leaves_signals_to_the_host() {
    let cases = [
        ("default", SIGINT, 0),
        ("default", SIGTERM, 0),
        ("install", SIGINT, 1),
        ("install", SIGSEGV, 1),
        ("handle", SIGTERM, 1),
        ("ignore", SIGINT, 0),
        ("watch", SIGINT, 0),
    ];
    // The kernels are built here, and not run.
    signals_are_the_hosts_on("driver:bmg", "wrong", &cases);
}

#[test]
fn the_cpu_runtime_leaves_signals_to_the_host() {
    signals_are_the_hosts_on("cpu", "right", &[("default", SIGTERM, 0), ("install", SIGINT, 1), ("watch", SIGINT, 0)]);
}

#[test]
fn a_forked_child_works_or_is_told_why_not_and_its_parent_goes_on() {
    let program = c_program("forks", DEBIAN, &["-pthread"]);
    let going_on = Some("GGML_SYCL_EXIT_ON_DEVICE_LOSS=0");
    for place in ["cpu", "sim:bmg"] {
        for (case, setting, printed, is_told) in [
            ("write", None, "status 75\n", true),
            ("read", None, "status 75\n", true),
            ("clear", None, "status 75\n", true),
            ("read", going_on, "read -nan\nstatus 0\n", true),
            ("compute", None, "status 0\n", true),
            ("leave", None, "status 0\n", false),
            ("stuck", None, "status 7\n", false),
            ("unopened", None, "status 0\n", true),
            ("unloaded", None, "status 0\n", false),
        ] {
            let outcome = on(place, DEBIAN).with(setting).with([&program, case]).succeeds();
            let seen = (outcome.stdout.as_str(), outcome.log().says(FORKED));
            assert_eq!(seen, (printed, is_told), "{place} {case}: {}", outcome.stderr);
        }
    }
}

#[test]
fn a_host_can_exit_after_its_device_has_gone_silent() {
    let program = c_program("silent", DEBIAN, &["-rdynamic"]);
    for (setting, expected) in [
        ("GGML_SYCL_EXIT_ON_DEVICE_LOSS=0", (42, "poisoned, goodbye")),
        // A failed start-up check is an error like any other.
        ("GGML_SYCL_SELF_CHECK=1", (42, "no buffer, goodbye")),
        ("GGML_SYCL_SELF_CHECK=0", (75, "")),
    ] {
        let outcome = on("driver:bmg", DEBIAN).with(["GGML_SYCL_TIMEOUT=1", setting, &program]).outcome();
        assert_eq!((outcome.code(), outcome.stdout.as_str()), expected, "{}", outcome.stderr);
        assert!(outcome.log().says("has not answered for 1 s"), "{}", outcome.stderr);
    }
}
