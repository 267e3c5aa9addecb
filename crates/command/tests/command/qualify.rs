//! `ggml-sycl qualify` and `scripts/qualify` on the simulated driver, sound and broken.

use crate::support::*;
use harness::{
    NEWEST, Run, assert_has, c_program, in_checkout, in_lab, library, made_once, model, newest_host, on, script,
    shared_library,
};
use serde_json::Value;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::LazyLock;

const PERSON: &str = "ada-lovelace";

/// The first test to need this has the kernels compiled, and the others wait rather than do the same.
static SOUND_RUN: LazyLock<Reports> = LazyLock::new(|| Reports::of(&mut qualify("sim:bmg"), Some(0)));

struct Reports {
    printed: String,
    markdown: String,
    json: Value,
}

impl Reports {
    /// No exit code stands for a signal.
    #[track_caller]
    fn of(command: &mut Command, exit_code: Option<i32>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        command.args(["--quick", "--seconds", "0", "--output"]).arg(folder.path().join("report.md"));
        command.env("LOGNAME", PERSON).env("ZE_NOTE", format!("/home/{PERSON}/for {PERSON}"));
        // The CPU backend's threads spin while they wait for each other, which takes minutes on a loaded machine.
        let outcome = command.env("OMP_THREAD_LIMIT", "1").outcome();
        assert_eq!(outcome.status.code(), exit_code, "{}", outcome.text());

        let [markdown, json] =
            ["report.md", "report.json"].map(|name| fs::read_to_string(folder.path().join(name)).unwrap());
        let folders =
            [in_checkout(""), in_lab(""), std::env::temp_dir().join("")].map(|path| path.display().to_string());
        for private in folders.iter().map(String::as_str).chain([PERSON, "my llama", ".gguf"]) {
            assert!(!markdown.contains(private) && !json.contains(private), "{private} is in:\n{json}");
        }
        Self { printed: outcome.text(), markdown, json: serde_json::from_str(&json).unwrap() }
    }

    #[track_caller]
    fn step(&self, title: &str, outcome: &str) -> &Value {
        let step = self.json["steps"].as_array().unwrap().iter().find(|step| step["title"] == title);
        assert!(step.is_some_and(|step| step["outcome"] == outcome), "{title} is not {outcome}:\n{}", self.markdown);
        step.unwrap()
    }

    /// The person must get to read it too.
    #[track_caller]
    fn cause(&self, title: &str, outcome: &str) -> &str {
        let cause = self.step(title, outcome)["cause"].as_str().unwrap();
        assert_has(&self.markdown, cause);
        assert!(self.printed.contains(cause), "{}", self.printed);
        cause
    }

    #[track_caller]
    fn rows(&self, title: &str, outcome: &str) -> &[Value] {
        self.step(title, outcome)["tables"][0]["rows"].as_array().unwrap()
    }
}

fn qualify(place: &str) -> Command {
    let mut command = unaided(place, COMMAND);
    command.arg("--library").arg(library()).arg("qualify");
    command
}

fn with_kernels_compiled(command: Command) -> Command {
    LazyLock::force(&SOUND_RUN);
    command
}

fn in_script() -> Command {
    script("qualify").with(["--no-setup", "--place", "sim:bmg"])
}

fn short_model() -> String {
    made_once("qualify-smol-1-layer.gguf", |path| {
        let arguments = [&model("smol-q8_0.gguf"), path, "1", "0"];
        on("host", NEWEST).arg(c_program("shorten", NEWEST, &[])).args(arguments).succeeds();
    })
}

fn with_programs(host: Host, programs: &[&str]) -> Host {
    programs.iter().for_each(|program| copy_into(&host.folder, &newest_host().join(program)));
    host
}

fn is_positive(figure: &Value) -> bool {
    figure.as_f64().is_some_and(|figure| figure > 0.0)
}

/// Those that the trials launch, and reordering, which comes before them.
fn kernels_tried() -> Vec<&'static str> {
    let trials = SOUND_RUN.rows("Kernels on SYCL0", "passed");
    let mut kernels: Vec<_> = trials.iter().flat_map(|trial| trial[1].as_str().unwrap().split(", ")).collect();
    kernels.push("reorder");
    kernels.sort_unstable();
    kernels.dedup();
    kernels
}

#[track_caller]
fn assert_is_named_when_wrong(kernel: &str) {
    let reports = Reports::of(with_kernels_compiled(qualify("sim:bmg")).env("ZE_SIM_WRONG_KERNEL", kernel), Some(1));
    let cause = reports.cause("Kernels on SYCL0", "failed");
    let suspects: Vec<_> = cause.split(" computes wrongly").next().unwrap().split([' ', ',']).collect();
    assert!(suspects.contains(&kernel) && cause.matches("computes wrongly").count() == 1, "{kernel}: {cause}");
    assert!(cause.split(':').next().unwrap().matches(',').count() <= 2, "{kernel} is one of too many: {cause}");
}

#[test]
fn without_a_host_the_kernels_are_tried_and_the_device_is_measured() {
    let reports = &*SOUND_RUN;
    for part in ["==> Kernels on SYCL0 (about ", "Verdict: right", "which is no Intel GPU", "Left out: Speed: "] {
        assert_has(&reports.printed, part);
    }
    assert!(
        reports.markdown.starts_with("# libggml-sycl qualification: passed") && reports.json["outcome"] == "passed"
    );
    assert_has(reports.json["devices"][0]["profile"].as_str().unwrap(), "Xe2");

    // A case that stopped fusing would still pass, on kernels that no model uses.
    let hot = "quantize_q8_1 mul_mat_vec_q mul_mat_vec_q_glu mul_mat_vec_q_merged mul_mat_vec_q_moe_down \
               mul_mat_vec_xmx mul_mat_xmx split_k_reduce flash_attn_vec flash_attn_xmx flash_attn_combine norm \
               norm_resident qkv_norm_rope topk_moe expert_sort recurrence delta_net_xmx";
    hot.split(' ').for_each(|kernel| assert!(kernels_tried().contains(&kernel), "no trial launches {kernel}"));

    let rates = reports.rows("Rates of SYCL0", "passed");
    let measured = [
        "reading F16 weights",
        "the driver's copy",
        "on the matrix units",
        "an in-order list, as the library",
        "a barrier command",
    ];
    assert_eq!(rates.len(), measured.len());
    for (row, what) in rates.iter().zip(measured) {
        assert!(row[0].as_str().unwrap().contains(what) && is_positive(&row[1]), "{row}");
    }
}

#[test]
fn a_wrong_kernel_is_named() {
    assert_is_named_when_wrong("qkv_norm_rope");
}

#[test]
#[ignore = "a run for each kernel"]
fn any_one_wrong_kernel_is_named() {
    kernels_tried().into_iter().for_each(assert_is_named_when_wrong);
}

#[test]
#[ignore = "a further run of the trials"]
fn a_lost_device_is_named_and_no_kernel_is_blamed() {
    let mut command = qualify("sim:bmg");
    let reports = Reports::of(command.env("ZE_SIM_FAIL", "zeCommandQueueExecuteCommandLists:2:lost"), Some(1));
    assert_has(reports.cause("Self-checks", "failed"), "the device was lost");
    assert!(!reports.printed.contains("computes wrongly"), "{}", reports.printed);
}

#[test]
#[ignore = "compiles the kernels again, with a wrong instruction"]
fn wrong_matrix_units_are_named() {
    let reports = Reports::of(qualify("sim:bmg").env("ZE_SIM_MATRIX", "wrong"), Some(1));
    assert_has(reports.cause("Self-checks", "failed"), "the matrix units of SYCL0 compute wrongly");
    assert_has(reports.cause("Kernels on SYCL0", "failed"), "_xmx");
}

/// Each rounds in its own way, and must not be taken for wrong.
#[test]
#[ignore = "compiles the kernels for three more chips"]
fn intels_machine_code_passes_on_every_kind_of_chip() {
    for place in ["emu:lnl", "emu:dg2", "emu:mtl"] {
        assert_has(&Reports::of(&mut qualify(place), Some(0)).printed, "which is no Intel GPU");
    }
}

#[test]
fn a_model_is_checked_and_timed_beside_the_backends_of_a_host_that_is_not_changed() {
    let host = with_programs(Host::linked(), &["llama-bench", "llama-perplexity"]);
    ggml_sycl("install", &host.root).exits_with(0);
    other_backend(&host.folder.join("libggml-vulkan.so"), "Vulkan");
    let before = snapshot(&host.root);
    let mut command = with_kernels_compiled(qualify("sim:bmg"));
    let reports = Reports::of(command.arg(&host.root).args(["--model", &short_model()]), Some(0));
    assert_eq!(snapshot(&host.root), before);

    assert_eq!(reports.cause("ggml's own cases", "left-out"), "the host has no test-backend-ops");
    assert!(is_positive(&reports.rows("Perplexity on SYCL0", "passed")[0][3]));
    // The stand-ins list a GPU, and crash when they are used. That is no fault of ours.
    let speeds = reports.rows("Speed", "passed");
    let timed: Vec<_> = speeds.iter().map(|row| (row[0].as_str().unwrap(), is_positive(&row[3]))).collect();
    assert_eq!(
        timed,
        [("this library's SYCL0", true), ("upstream's SYCL0", false), ("Vulkan0", false), ("the CPU", true)]
    );
    let ratio = reports.step("Speed", "passed")["tables"][1]["rows"][0][2].as_f64().unwrap();
    let expected = speeds[0][3].as_f64().unwrap() / speeds[3][3].as_f64().unwrap();
    assert!((ratio / expected - 1.0).abs() < 0.02, "{}", reports.markdown);
    for part in ["% of the bandwidth", "Ratio to the CPU: ", "No ratio to upstream's SYCL0"] {
        assert_has(&reports.printed, part);
    }
    // One layer of Q8_0, and the embeddings, which are the output's weights too.
    assert_has(&reports.markdown, "A token reads 33.8 MB");
    assert!(reports.rows("Profile on SYCL0", "passed").iter().any(|row| row[0] == "mul_mat_xmx q8_0"));
}

#[test]
fn wrong_results_fail_each_step_that_meets_them() {
    // The host has upstream's library, so this one runs in a copy of it.
    let host = with_programs(Host::linked(), &["llama-bench", "llama-perplexity", "test-backend-ops"]);
    let mut command = with_kernels_compiled(in_script());
    command.args(["--ops", "sqr, sum_rows", "--model", &short_model(), "--host"]).arg(&host.root);
    let reports = Reports::of(command.env("ZE_SIM_WRONG_KERNEL", "elementwise,flash_attn_xmx"), Some(1));
    assert!(reports.markdown.starts_with("# libggml-sycl qualification: **FAILED**"));
    assert_has(reports.cause("Self-checks", "failed"), "the matrix units of SYCL0 compute wrongly");
    assert_eq!(reports.cause("ggml's own cases on SYCL0", "failed"), "cases of SQR are wrong or crash");
    ["| SQR | 0 | 2 | 0 | 0 |", "| SUM_ROWS | 2 | 0 | 0 | 0 |"]
        .iter()
        .for_each(|row| assert_has(&reports.markdown, row));
    // Its proof has the kernel replaced, so only the library's warning shows the fault.
    assert_has(reports.cause("Perplexity on SYCL0", "failed"), "computes wrongly on this device: flash_attn_");
}

#[test]
#[ignore = "a further run of a host's programs"]
fn a_wrong_kernel_that_has_no_proof_spoils_the_perplexity() {
    let host = with_programs(Host::scanning(), &["llama-perplexity"]);
    let mut command = qualify("sim:bmg");
    command.arg(&host.root).args(["--model", &short_model()]).env("ZE_SIM_WRONG_KERNEL", "qkv_norm_rope");
    let reports = Reports::of(&mut command, Some(1));
    assert_has(reports.cause("Perplexity on SYCL0", "failed"), "the CPU");
}

#[test]
#[ignore = "a further run of a host's programs"]
fn a_crash_costs_one_case_or_step() {
    let tools = tempfile::tempdir().unwrap();
    let crasher = tools.path().join("crash.so");
    shared_library(&crasher, &fs::read_to_string(in_checkout("ctest/crash.c")).unwrap());
    let reports = Reports::of(in_script().args(["--ops", "ABS,SQR"]).env("LD_PRELOAD", &crasher), Some(1));
    ["| ABS | 2 | 0 | 0 | 0 |", "| SQR | 0 | 0 | 2 | 0 |"].iter().for_each(|row| assert_has(&reports.markdown, row));
    assert_has(reports.cause("Perplexity on SYCL0", "left-out"), "SIGSEGV");
    assert_has(reports.cause("Speed", "failed"), "SIGSEGV");
}

#[test]
fn the_reports_name_the_step_in_which_the_machine_froze() {
    let host = tempfile::tempdir().unwrap();
    let program = host.path().join("llama-bench");
    write(&program, "#!/bin/sh\nkill -KILL $PPID\n");
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    let reports = Reports::of(with_kernels_compiled(qualify("sim:bmg")).arg(&program).env("TMPDIR", host.path()), None);
    reports.step("Rates of SYCL0", "passed");
    reports.step("Loading into the host", "unfinished");
    assert!(reports.markdown.starts_with("# libggml-sycl qualification: **did not finish**"));
}

#[test]
fn invalid_options_are_named_and_cost_no_earlier_report() {
    let folder = tempfile::tempdir().unwrap();
    let [report, text, cut] = ["report.md", "text", "cut"].map(|name| folder.path().join(name).display().to_string());
    write(&report, "earlier");
    write(&text, "This is no model.");
    write(&cut, &fs::read(model("smol-q4_0.gguf")).unwrap()[..8 << 20]);
    let in_script = |option| in_script().with(["--output", &report, option, "nowhere"]);
    let direct = |words: &[&str]| qualify("sim:bmg").with(["--output", &report]).with(words);
    for (mut command, code, cause) in [
        (in_script("--place"), 1, "unknown place"),
        (in_script("--model"), 2, "not a file"),
        (in_script("--host"), 2, "no llama-bench"),
        (direct(&["nowhere"]), 1, "nowhere does not exist"),
        (direct(&["--model", "nowhere"]), 1, "nowhere is not a file"),
        (direct(&["--model", &text]), 1, "is no model in GGUF"),
        (direct(&["--model", &cut]), 1, "it is cut short"),
        (qualify("sim:bmg").with(["--output", &format!("{text}/report.md")]), 1, "cannot be written"),
    ] {
        assert_has(&command.exits_with(code), cause);
    }
    assert_eq!(fs::read(report).unwrap(), b"earlier");
}

#[test]
fn without_a_device_the_report_gives_the_cause() {
    let reports = Reports::of(in_script().env("ONEAPI_DEVICE_SELECTOR", "level_zero:7"), Some(1));
    assert_has(reports.cause("Self-checks", "failed"), "level_zero:7 leaves no device");
}
