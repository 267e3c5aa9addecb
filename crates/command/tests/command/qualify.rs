//! `scripts/qualify` on the simulated driver, sound and broken.

use crate::support::*;
use harness::{Run, assert_has, in_checkout, in_lab, newest_host, script, shared_library};
use std::fs;
use std::process::Command;

const PERSON: &str = "ada-lovelace";

fn qualify(prepare: impl FnOnce(&mut Command) -> &mut Command, exit_code: i32) -> String {
    let report = tempfile::NamedTempFile::new().unwrap();
    let mut command = script("qualify");
    command.args(["--no-setup", "--quick", "--place", "sim:bmg", "--output"]).arg(report.path());
    let progress = prepare(command.env("LOGNAME", PERSON)).exits_with(exit_code);
    assert_has(&progress, "==> Self-checks");

    let text = fs::read_to_string(report.path()).unwrap();
    let folders = [in_checkout(""), in_lab(""), std::env::temp_dir().join("")].map(|path| path.display().to_string());
    for private in folders.iter().map(String::as_str).chain([PERSON, "my llama"]) {
        assert!(!text.contains(private), "{private} is in:\n{text}");
    }
    text
}

#[track_caller]
fn assert_has_all(report: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert_has(report, part));
}

#[test]
fn a_sound_device_passes_beside_a_hosts_own_backend_that_crashes() {
    let host = Host::linked();
    copy_into(&host.folder, &newest_host().join("llama-bench"));
    let before = snapshot(&host.root);
    let private = format!("/home/{PERSON}/for {PERSON}");
    let report = qualify(|run| run.args(["--ops", "add, sqr", "--host"]).arg(&host.root).env("ZE_NOTE", private), 0);
    assert_has_all(
        &report,
        &[
            "qualification: passed",
            "which is no Intel GPU",
            "| self-check | ok |",
            "Of the 4 chosen: 4 passed",
            "| Perplexity on SYCL0 | passed |",
            "| The host's SYCL0: Stand-in | failed | failed |",
        ],
    );
    for backend in ["| This library, SYCL0: Simulated", "| The host's CPU backend"] {
        assert!(report.lines().any(|row| row.starts_with(backend) && row.matches('±').count() == 2), "{report}");
    }
    assert_eq!(snapshot(&host.root), before);
}

#[test]
fn wrong_results_are_reported() {
    // A wrong matmul is replaced, so it takes the norms to spoil the perplexity.
    let wrong = "elementwise,norm,norm_resident,mul_mat_xmx";
    let report = qualify(|run| run.args(["--ops", "SQR,SUM_ROWS"]).env("ZE_SIM_WRONG_KERNEL", wrong), 1);
    assert_has_all(
        &report,
        &[
            "qualification: **FAILED**",
            "| Self-checks | **FAILED** |",
            "the matrix units stay off",
            "| SQR | 0 | 2 | 0 | 0 |",
            "2 passed",
            "| Perplexity on SYCL0 | **FAILED** |",
        ],
    );
}

#[test]
fn a_crash_costs_one_case_or_step() {
    let tools = tempfile::tempdir().unwrap();
    let crasher = tools.path().join("crash.so");
    shared_library(&crasher, &fs::read_to_string(in_checkout("ctest/crash.c")).unwrap());
    let report = qualify(|run| run.args(["--ops", "ABS,SQR,SUM_ROWS"]).env("LD_PRELOAD", &crasher), 1);
    assert_has_all(&report, &["| SQR | 0 | 0 | 2 | 0 |", "4 passed", "It crashed (Segmentation fault)"]);
    assert_has_all(&report, &["| Perplexity on SYCL0 | **FAILED** |", "| Speed of model 1 | **FAILED** |"]);
}

#[test]
fn invalid_options_are_named_and_cost_no_earlier_report() {
    let report = tempfile::NamedTempFile::new().unwrap();
    write(report.path(), "earlier");
    for (option, code, cause) in
        [("--place", 1, "unknown place"), ("--model", 2, "not a file"), ("--host", 2, "no llama-bench")]
    {
        let mut command = script("qualify");
        command.args(["--no-setup", option, "nowhere", "--output"]).arg(report.path());
        assert_has(&command.exits_with(code), cause);
    }
    assert_eq!(fs::read(report.path()).unwrap(), b"earlier");
}

#[test]
fn without_a_device_the_report_gives_the_cause() {
    let report = qualify(|run| run.env("ONEAPI_DEVICE_SELECTOR", "level_zero:7"), 1);
    assert_has_all(&report, &["| Self-checks | **FAILED** |", "level_zero:7 leaves no device"]);
}
