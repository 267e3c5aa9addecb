//! What happens with Intel's real driver, and with no usable device.

use harness::{DEBIAN, Run, model, on};

fn llama_bench_ends_on(chips: [&str; 3]) {
    for chip in chips {
        let outcome = on(&format!("driver:{chip}"), DEBIAN)
            .with(["XESHIM_LOG=1", "llama-bench", "-m", &model("smol-q4_k_m.gguf")])
            .with("-p 64 -n 8 -r 1 -o jsonl".split(' '))
            .succeeds();
        assert_eq!(outcome.stdout.matches(r#""backends": "SYCL""#).count(), 2, "{chip}: {}", outcome.stdout);
        // Eleven graphs, with at least four launches in each of 30 layers.
        assert!(outcome.launches_in_the_command_stream() >= 11 * 4 * 30, "{chip}: {}", outcome.stderr);
    }
}

#[test]
fn llama_bench_ends_on_intels_driver_for_xe2_and_xe3() {
    llama_bench_ends_on(["bmg", "lnl", "ptl"]);
}

#[test]
fn llama_bench_ends_on_intels_driver_for_older_chips() {
    llama_bench_ends_on(["dg2", "mtl", "tgllp"]);
}

#[test]
fn without_a_device_the_host_answers_on_its_cpu_after_one_warning() {
    for (place, setting, cause) in [
        // The CPU runtime is installed here, and must not be taken unasked.
        ("cpu", "ONEAPI_DEVICE_SELECTOR=", "Level Zero found no Intel GPU"),
        ("cpu", "ONEAPI_DEVICE_SELECTOR=gpu", "`gpu` should look like"),
        ("sim:bmg", "ONEAPI_DEVICE_SELECTOR=level_zero:7", "level_zero:7 matches none"),
    ] {
        // Hide a real GPU, should the machine have one.
        let hidden = (place == "cpu").then_some("ZE_ENABLE_ALT_DRIVERS=/dev/null");
        let outcome = on(place, DEBIAN)
            .with(hidden)
            .with([setting, "llama-completion", "-m", &model("smol-q8_0.gguf"), "-no-cnv", "--temp", "0", "-n", "4"])
            .with(["-p", "The capital of France is"])
            .succeeds();
        assert!(outcome.stdout.contains("Paris"), "{}", outcome.stdout);
        let ours = outcome.log().messages();
        assert!(
            matches!(ours[..], [warning] if warning.starts_with("no device") && warning.contains(cause)),
            "{ours:#?}"
        );
    }
}

#[test]
fn a_device_that_computes_nothing_fails_the_start_up_check() {
    // llama.cpp's other programs log through a thread, and may exit before it has written their last lines.
    let outcome = on("driver:bmg", DEBIAN)
        .with(["GGML_SYCL_SELF_CHECK=1", "llama-bench", "-m", &model("smol-q8_0.gguf")])
        .with("-v -p 0 -n 1".split(' '))
        .fails();
    assert!(outcome.log().says("on SYCL0: the start-up check computed"), "{}", outcome.stderr);
}
