//! Memory at its limits. `ctest/memory.c` describes its tasks.

use crate::small_models::SmallModel;
use harness::{
    DEBIAN, NEWEST, Outcome, Run, c_program, first_number, in_checkout, is_long, model, on, program, python,
};
use std::fs;

fn memory(place: &str, settings: &str, task: [&str; 2]) -> Outcome {
    on(place, NEWEST).with(settings.split_whitespace()).with([c_program("memory", NEWEST, &[])]).with(task).succeeds()
}

#[test]
fn a_full_device_reorders_through_the_host_or_not_at_all() {
    let (through_host, skipped, scratch_on_host) =
        ("are reordered through host memory", "they stay plain", "scratch lies in host memory");
    // The first pinned allocation is that of the start-up check, which must succeed.
    let no_host_memory = "ZE_SIM_FAIL=zeMemAllocHost:2+:memory";
    for (settings, kibibytes_left, is_reordered, warnings) in [
        ("", "32768", true, &[][..]),
        ("", "4096", true, &[through_host]),
        ("GGML_SYCL_ENABLE_VMM=0 ZE_SIM_QUIRKS=spills", "4096", true, &[through_host]),
        (no_host_memory, "4096", false, &[skipped]),
        ("", "64", true, &[through_host, scratch_on_host]),
    ] {
        let settings = format!("ZE_SIM_MEMORY_MIB=256 {settings}");
        let outcome = memory("sim:bmg", &settings, ["full", kibibytes_left]);
        assert_eq!(outcome.stdout, "passed\n");
        assert_eq!(outcome.sim().launches_of("reorder") >= 3, is_reordered, "{settings}");
        assert_eq!(outcome.sim().launches_of("mul_mat_vec_q"), 2);
        for warning in [skipped, scratch_on_host, through_host] {
            // The program ends by filling the device and restoring the weights, which goes through the host even
            // where reordering did not.
            if warnings.is_empty() && warning == through_host {
                continue;
            }
            let expected = usize::from(warnings.contains(&warning));
            assert_eq!(outcome.log().messages_with(warning).len(), expected, "{settings}: {warning}");
        }
    }
}

#[test]
fn a_tensor_beyond_4_gib_works_on_both_sides_of_the_boundary() {
    let outcome = memory("sim:dg2", "", ["huge", "0"]);
    assert_eq!(outcome.stdout, "passed\n");
    assert!(outcome.sim().launches_of("elementwise") > 0 && outcome.sim().launches_of("get_rows") > 0);
    assert_eq!(outcome.sim().calls("zeCommandListAppendMemoryFill"), 9, "pieces of 512 MiB");
}

#[test]
fn long_copies_and_fills_go_in_pieces_far_below_2_gib() {
    let outcome = memory("sim:bmg", "", ["move", "513"]);
    assert_eq!(outcome.stdout, "passed\n");
    assert_eq!(outcome.sim().get("bytes.largest_transfer"), 512 << 20);
    for direction in ["to_device", "on_device", "to_host"] {
        assert!(outcome.sim().get(&format!("bytes.{direction}")) >= 513 << 20, "{:?}", outcome.counters);
    }
}

#[test]
fn a_blocking_write_of_pinned_memory_is_not_staged_and_has_read_it_when_it_returns() {
    for (settings, largest_mebibytes) in [("", 20), ("GGML_SYCL_ENABLE_HOST_PINNED_MEM=0", 8)] {
        let outcome = memory("sim:bmg", settings, ["set", "20"]);
        assert_eq!(outcome.stdout, "passed\n");
        assert_eq!(outcome.sim().get("bytes.largest_transfer"), largest_mebibytes << 20);
    }
}

#[test]
fn what_a_driver_would_spill_is_refused_however_free_memory_is_told() {
    let (refused, spilled) = ("256 refused\n", "256 0\n");
    for (settings, mebibytes, expected) in [
        ("ZE_SIM_QUIRKS=spills", "200", "256 56\n"),
        ("ZE_SIM_QUIRKS=spills", "300", refused),
        ("ZE_SIM_QUIRKS=spills GGML_SYCL_BMG_VRAM_CHECK=off", "300", spilled),
        ("ZE_SIM_QUIRKS=spills ZE_SIM_API_VERSION=1.14", "300", refused),
        ("ZE_SIM_QUIRKS=spills ZE_SIM_API_VERSION=1.5 ZES_ENABLE_SYSMAN=1", "300", refused),
        ("ZE_SIM_QUIRKS=spills ZE_SIM_API_VERSION=1.14 ZE_SIM_FAIL=zesMemoryGetState:1+:unsupported", "300", refused),
        ("ZE_SIM_QUIRKS=spills,no-memory-modules ZE_SIM_API_VERSION=1.14", "300", refused),
        ("ZE_SIM_QUIRKS=spills,no-memory-modules ZE_SIM_API_VERSION=1.14", "200", "256 56\n"),
        ("ZE_SIM_QUIRKS=all-free", "200", "256 56\n"),
        ("ZE_SIM_QUIRKS=all-free", "300", refused),
        ("ZE_SIM_QUIRKS=small-allocations", "200", "256 56\n"),
    ] {
        let outcome = memory("sim:bmg", &format!("ZE_SIM_MEMORY_MIB=256 {settings}"), ["ask", mebibytes]);
        assert_eq!(outcome.stdout, expected, "{settings}, {mebibytes} MiB\n{}", outcome.stderr);
        for words in ["cannot allocate", "offload fewer layers with -ngl, or shorten the context with -c"] {
            assert_eq!(outcome.log().says(words), expected == refused);
        }
    }
}

#[test]
fn a_full_card_is_noticed_when_a_buffer_is_asked_for_and_not_at_its_first_use() {
    for (place, settings, granted) in [
        // The driver says that all is free, so only the library's own count can tell.
        ("sim:dg2", "ZE_SIM_QUIRKS=all-free,spills", "2\n"),
        // The driver's figure of free memory tells, once the first buffer is resident.
        ("sim:bmg", "ZE_SIM_QUIRKS=deferred-backing,spills ZE_SIM_TAKEN_MIB=100", "1\n"),
        // Only the failure to make the second buffer resident tells.
        ("sim:bmg", "ZE_SIM_QUIRKS=deferred-backing,all-free ZE_SIM_TAKEN_MIB=100", "1\n"),
        ("sim:lnl", "ZE_SIM_QUIRKS=spills", "4\n"),
    ] {
        let outcome = memory(place, &format!("ZE_SIM_MEMORY_MIB=256 {settings}"), ["grab", "100"]);
        assert_eq!(outcome.stdout, granted, "{place} {settings}");
    }
}

#[test]
fn a_driver_that_would_copy_4_gib_wrongly_is_not_asked_for_them() {
    // With API 1.3 the simulated driver claims to be release 23.43, and with 1.5 release 24.35.
    for (api, mebibytes, granted) in [("1.3", "4096", "0\n"), ("1.3", "4095", "4\n"), ("1.5", "4097", "3\n")] {
        let outcome = memory("sim:dg2", &format!("ZE_SIM_API_VERSION={api}"), ["grab", mebibytes]);
        assert_eq!(outcome.stdout, granted, "{mebibytes} MiB under API {api}");
        assert_eq!(outcome.log().says("need Intel's driver 24.22"), granted == "0\n");
    }
}

#[test]
fn an_integrated_gpu_has_what_the_host_has_available() {
    // The simulated device reports 1 MiB free, of a total that no machine has. The library must believe neither.
    let settings = "ZE_SIM_API_VERSION=1.14 ZE_SIM_MEMORY_MIB=100000000";
    let outcome = memory("sim:lnl", settings, ["ask", "8"]);
    let total = first_number(&fs::read_to_string("/proc/meminfo").unwrap()) / 1024.0;
    assert!((100.0..total).contains(&first_number(&outcome.stdout)) && !outcome.stdout.contains("refused"));
}

#[test]
fn an_integrated_gpu_computes_on_the_mapped_file_or_else_on_a_copy() {
    let model = SmallModel::new(0);
    let mapping = || on("sim:lnl", DEBIAN).with(["GGML_SYCL_MAP_WEIGHTS=yes"]);
    let in_place = model.matches_the_cpu(mapping(), "");
    assert!(in_place.sim().launches() > 100 && in_place.sim().launches_of("reorder") == 0);
    assert!(in_place.sim().get("bytes.to_device") < 2 << 20, "{:?}", in_place.counters);

    let copied = model.matches_the_cpu(mapping().with(["ZE_SIM_FAIL=zeContextMakeMemoryResident:1+:memory"]), "");
    assert!(copied.log().says("mapped weights are copied after all") && copied.sim().launches_of("reorder") > 0);
}

/// The long run has the shapes of an 8B model. All layers share their scratch, so two are enough.
#[test]
fn scratch_stays_small_at_any_depth() {
    let (folder, mut file, mut depths) = (tempfile::tempdir().unwrap(), model("smol-q4_k_m.gguf"), "0,2048");
    if is_long() {
        (file, depths) = (folder.path().join("8b.gguf").display().to_string(), "0,512,4096,32768");
        let script = in_checkout("scripts/models/synthetic.py");
        program(python()).arg(script).args(["--layers", "2", "q4_k_m", &file]).succeeds();
    }
    let outcome = on("driver:bmg", DEBIAN)
        .with(["GGML_SYCL_MEMTRACE=1", "llama-bench", "-v", "-m", &file, "-d", depths])
        .with("-p 512 -n 2 -r 1 -fa on,off".split(' '))
        .succeeds();
    let peaks = outcome.log().messages_with("memory at its peak: ");
    let scratch = peaks.iter().map(|line| first_number(line.split_once("scratch").unwrap().1)).fold(0.0, f64::max);
    println!("scratch peaked at {scratch} MiB");
    assert!((10.0..256.0).contains(&scratch), "{peaks:?}");
}
