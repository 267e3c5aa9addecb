//! What releases have offered. Lines are added here, and never removed. The symbols are in `tests/hosts/abi.rs`.

use crate::support::*;
use harness::{Run, assert_has, program, script};
use serde_json::Value;

/// The flags that take a switch or a number.
const FLAGS: [&str; 23] = [
    "GGML_OP_OFFLOAD_MIN_BATCH",
    "GGML_SYCL_BMG_VRAM_CHECK",
    "GGML_SYCL_DEBUG",
    "GGML_SYCL_DEV2DEV_MEMCPY",
    "GGML_SYCL_DISABLE_GRAPH",
    "GGML_SYCL_DISABLE_OPT",
    "GGML_SYCL_ENABLE_FLASH_ATTN",
    "GGML_SYCL_ENABLE_FUSION",
    "GGML_SYCL_ENABLE_GRAPH",
    "GGML_SYCL_ENABLE_HOST_PINNED_MEM",
    "GGML_SYCL_ENABLE_OPT",
    "GGML_SYCL_ENABLE_VMM",
    "GGML_SYCL_ENABLE_XMX",
    "GGML_SYCL_EXIT_ON_DEVICE_LOSS",
    "GGML_SYCL_HOST_PINNED_MEM_2G",
    "GGML_SYCL_MAP_WEIGHTS",
    "GGML_SYCL_MEMTRACE",
    "GGML_SYCL_MEMTRACE_STEP",
    "GGML_SYCL_NO_PINNED",
    "GGML_SYCL_SELF_CHECK",
    "GGML_SYCL_TIMEOUT",
    "GGML_SYCL_TUNE",
    "GGML_SYCL_UPLOAD_STAGING_SLOTS",
];

/// Upstream's flags that have no effect here, without their prefix `GGML_SYCL_`.
const TOLERATED: &str = "\
    DEVICE DEVICE_ARCH DEV_DEBUG DISABLE_DNN DNN DYNAMIC_PRECISION DYNAMIC_REQUIRED_PRECISION ENABLE_DNN \
    ENABLE_ESIMD ENABLE_LEVEL_ZERO ENABLE_MKL_FA ENABLE_XMX_ESIMD F16 FA_DPAS FA_ONEDNN FA_ONEDNN_MAX_KV GET_MEM_API \
    GRAPH GRAPH_EVICTION_TIMEOUT HOST_MEM_FALLBACK MKL_FA_DEBUG MKL_FA_DIAG MKL_FA_Q_TILE MMID_ESIMD MMID_SCHED \
    MMVQ_WIDE PRIORITIZE_DMMV SPARSE_FA SPARSE_FA_DEBUG SPARSE_FA_MARGIN SUPPORT_LEVEL_ZERO SUPPORT_LEVEL_ZERO_API \
    TARGET USE_ASYNC_MEM_OP USE_LEVEL_ZERO_API USM_SYSTEM XMX_GATHER_SHAPES XMX_GATHER_TYPES XMX_GLU_MAX_COLS \
    XMX_MAX_COLS";

const COMMANDS: [(&str, &[&str]); 7] = [
    ("install", &["[PATH]", "--library", "--no-check"]),
    ("uninstall", &["[PATH]"]),
    ("run", &["<PROGRAM>...", "--library"]),
    ("doctor", &["[PATH]", "--library", "--json"]),
    ("devices", &["--library", "--json"]),
    ("qualify", &["[HOST]", "--model", "--quick", "--ops", "--seconds", "--output"]),
    ("tune", &["<HOST>", "--model", "--batches", "--device"]),
];

const SCRIPTS: [(&str, &[&str]); 12] = [
    ("bench", &["pack", "run", "model", "--models", "--prompt", "--generate", "--depth", "--flash-attn"]),
    ("demo", &["[PROMPT]"]),
    ("host-cc", &["OUTPUT"]),
    ("kernel-report", &["CHIP"]),
    ("lint", &["--fix"]),
    ("matrix", &["[ROW...]"]),
    ("on", &["cpu", "sim:CHIP", "driver:CHIP", "gpu:sid", "host"]),
    ("ops", &["suite", "support"]),
    ("package", &["usage"]),
    ("qualify", &["--model", "--host", "--quick", "--ops", "--place", "--output", "--no-setup"]),
    ("setup", &["tools", "linters", "cpu-device", "sid", "xeshim", "host-0.15", "host-1.0", "models", "all"]),
    ("test", &["--long", "--op"]),
];

/// Only a flag that is still read complains about an invalid value.
#[test]
fn every_flag_is_still_read() {
    let log = unaided("sim:bmg", COMMAND).arg("devices").envs(FLAGS.map(|name| (name, "purple"))).exits_with(0);
    FLAGS.iter().for_each(|name| assert_has(&log, format!("{name}=\"purple\" is ignored: it should be")));
}

#[test]
fn upstreams_other_flags_are_still_known() {
    let names = TOLERATED.split(' ').chain(["MISSPELLED"]).map(|name| (format!("GGML_SYCL_{name}"), "1"));
    let log = unaided("sim:bmg", COMMAND).arg("devices").envs(names).exits_with(0);
    assert_eq!(log.matches("is not a known variable").count(), 1, "{log}");
}

#[test]
fn the_flags_that_take_text_still_act() {
    let folder = tempfile::tempdir().unwrap();
    let doctor = |name: &str| {
        let mut command = unaided("sim:bmg,lnl", COMMAND);
        command.arg("doctor").env("ONEAPI_DEVICE_SELECTOR", "level_zero:1").env("GGML_SYCL_PROFILE", "0");
        command.env_remove("SYCL_CACHE_DIR").env(name, folder.path().join(name)).exits_with(0)
    };
    for name in ["SYCL_CACHE_DIR", "XDG_CACHE_HOME"] {
        let text = doctor(name);
        ["SYCL0, Simulated Lunar Lake", "all understood"].iter().for_each(|part| assert_has(&text, part));
        assert!(!snapshot(&folder.path().join(name).join("ggml-sycl")).is_empty());
    }
}

#[test]
fn every_command_and_option_is_still_there() {
    for (name, words) in COMMANDS {
        let help = program(COMMAND).args([name, "--help"]).exits_with(0);
        words.iter().for_each(|word| assert_has(&help, word));
    }
    for (name, words) in SCRIPTS {
        let help = script(name).arg("--help").exits_with(0);
        words.iter().for_each(|word| assert_has(&help, word));
    }
}

#[test]
fn the_json_keeps_its_fields() {
    let json =
        |name| serde_json::from_str::<Value>(&unaided("sim:bmg", COMMAND).args([name, "--json"]).outcome().stdout);
    let (doctor, devices) = (json("doctor").unwrap(), json("devices").unwrap());
    for (object, fields) in [
        (&doctor, "healthy findings devices"),
        (&doctor["findings"][0], "link verdict detail cure"),
        (&devices[0], "name description kind pci_address driver memory cores fast_paths failure matrix_failure"),
    ] {
        fields.split(' ').for_each(|field| assert!(object.get(field).is_some(), "no {field} in {object}"));
    }
}
