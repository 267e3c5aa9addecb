//! What each variable does, and the logs. Those about memory, peers and failures are tested with their subjects.

use crate::small_models::Toy;
use harness::{DEBIAN, Outcome, Run, first_number, lines_after, on};
use serde_json::Value;
use std::fs;

type Observation = fn(&Outcome) -> bool;

#[test]
fn each_flag_has_its_effect_and_the_default_has_the_opposite() {
    let running: [(&str, Observation); 11] = [
        ("GGML_SYCL_DEBUG=True", |run| run.stderr.contains("[SYCL][OP]")),
        ("GGML_SYCL_SELF_CHECK='no'", |run| run.sim().launches_of("self_check") == 0),
        ("GGML_SYCL_ENABLE_OPT=\"OFF\"\r", |run| run.sim().launches_of("reorder") == 0),
        ("GGML_SYCL_DISABLE_OPT= 1 ", |run| run.sim().launches_of("reorder") == 0),
        // Without replay, each launch that was appended to a list runs just once.
        ("GGML_SYCL_DISABLE_GRAPH=yes", |run| {
            run.sim().launches() == run.sim().calls("zeCommandListAppendLaunchKernel")
        }),
        ("GGML_SYCL_ENABLE_FUSION=false", |run| run.sim().launches_of("elementwise") == 4 * 4),
        ("GGML_SYCL_ENABLE_XMX=0", |run| run.sim().launches_of("mul_mat_xmx") == 0),
        ("GGML_SYCL_ENABLE_VMM=Off", |run| run.sim().calls("zeVirtualMemMap") == 0),
        ("GGML_SYCL_UPLOAD_STAGING_SLOTS=0\r", |run| run.sim().get("bytes.pageable") > 0),
        ("GGML_SYCL_MEMTRACE=on", |run| run.stderr.matches("SYCL0 memory").count() == 1),
        ("GGML_SYCL_MEMTRACE=2", |run| run.stderr.matches("(allocated 73728 bytes of Buffers)").count() == 2),
    ];
    let listing: [(&str, Observation); 5] = [
        ("GGML_SYCL_ENABLE_FLASH_ATTN=No", |run| run.stdout.contains("attention=0")),
        ("GGML_OP_OFFLOAD_MIN_BATCH=\"8\"", |run| run.stdout.contains("offloads_8=1")),
        ("GGML_SYCL_NO_PINNED=1", |run| run.stdout.contains("pins=0")),
        ("GGML_SYCL_HOST_PINNED_MEM_2G=ON", |run| run.stdout.contains("largest_pinned=2048 ")),
        ("GGML_SYCL_MAP_WEIGHTS=1", |run| run.stdout.contains("maps=1")),
    ];
    let toy = Toy::build();
    let run = |settings: &[&str]| toy.is_right("sim:lnl", settings);
    let list = |settings: &[&str]| toy.run("list", "sim:lnl", settings).succeeds();
    for (cases, start) in [(&running[..], &run as &dyn Fn(&[&str]) -> Outcome), (&listing, &list)] {
        let default = start(&[]);
        for (setting, has_effect) in cases {
            let outcome = start(&[setting]);
            assert!(has_effect(&outcome) && !has_effect(&default), "{setting:?}: {:?}", outcome.counters);
            assert!(!outcome.log().says("is ignored"), "{}", outcome.stderr);
        }
    }
    let pinned = |settings| run(settings).sim().calls("zeMemAllocHost");
    assert_eq!(pinned(&[]) - pinned(&["GGML_SYCL_ENABLE_HOST_PINNED_MEM=0"]), 2);
    assert!(
        run(&["GGML_SYCL_MEMTRACE=1", "GGML_SYCL_MEMTRACE_STEP=4"]).log().messages_with("SYCL0 memory: ").len() >= 2
    );
}

#[test]
fn the_banner_has_the_settings_in_force_the_invalid_ones_and_the_devices() {
    let settings = ["GGML_SYCL_DISABLE_OPT=1", "GGML_SYCL_ENABLE_DNN=0", "GGML_SYCL_DEBGU=1", "GGML_SYCL_TIMEOUT=soon"];
    let log = Toy::build().run("list", "sim:lnl,bmg", &settings).succeeds().stderr;
    for line in [
        "GGML_SYCL_DEBGU is not a known variable; the nearest is GGML_SYCL_DEBUG",
        "GGML_SYCL_TIMEOUT=\"soon\" is ignored",
        " GGML_SYCL_ENABLE_OPT=0",
        " GGML_SYCL_TIMEOUT=600",
        "without effect here: GGML_SYCL_ENABLE_DNN",
        "| SYCL0 | level_zero:1 | Simulated Arc B580 (bmg)   | discrete   | 20    | 12288 MiB | 12288 MiB | 0051:02:00.0 |",
    ] {
        assert!(log.contains(line), "{line}\n{log}");
    }
}

#[test]
fn the_debug_log_has_upstreams_lines_and_keeps_names_as_text() {
    let outcome = Toy::build().is_right("sim:bmg", &["GGML_SYCL_DEBUG=1"]);
    let weights = r"'up\n%s\u{1b}[2J':type=q4_0;ne=[256, 256, 1, 1];nb=[18, 144, 36864, 36864]";
    let call = lines_after(&outcome.stderr, "[SYCL][OP] call ggml_sycl_mul_mat: dst=")[0];
    assert!(
        call.contains(&format!("':type=f32;ne=[256, 20, 1, 1];nb=[4, 1024, 20480, 20480]\tsrc0={weights}\tsrc1='")),
        "{call}"
    );
    // The prompt and the first token are planned. The others are replayed.
    assert_eq!(lines_after(&outcome.stderr, "[SYCL][OP] call ggml_sycl_mul_mat done").len(), 2 * 4);
    let upload = format!("\n[SYCL] call ggml_backend_sycl_buffer_set_tensor: tensor={weights} size=36864 offset=0\n");
    assert!(outcome.stderr.contains(&upload) && !outcome.log().launches_in("mul_mat_vec_q", "q4_0").is_empty());

    let views = on("sim:bmg", DEBIAN)
        .with(["GGML_SYCL_DEBUG=1", "test-backend-ops", "-b", "SYCL0", "-o", "CONT", "-p", "type=f32,ne=.2,3,5,7."])
        .succeeds();
    assert!(lines_after(&views.stderr, "call ggml_sycl_cont: ").iter().any(|line| line.ends_with(";strided;permuted")));
}

#[test]
fn the_profile_times_every_launch_through_both_drivers() {
    let (toy, folder) = (Toy::build(), tempfile::tempdir().unwrap());
    let path = folder.path().join("a \"trace\".json");
    for place in ["sim:bmg", "cpu"] {
        let outcome = toy.is_right(place, &[&format!("GGML_SYCL_PROFILE={}", path.display())]);
        let row: Vec<_> = lines_after(&outcome.stderr, "| mul_mat_vec_q q4_0 ")[0]
            .split('|')
            .skip(1)
            .take(5)
            .map(first_number)
            .collect();
        let [calls, milliseconds, _, _, bandwidth] = row[..] else { panic!("{row:?}") };
        assert!(calls == 12.0 && milliseconds > 0.0, "{row:?}");

        let trace: Vec<Value> = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let matmuls: Vec<_> = trace.iter().filter(|event| event["name"] == "mul_mat_vec_q q4_0").collect();
        let sum = |field: fn(&Value) -> &Value| matmuls.iter().map(|event| field(event).as_f64().unwrap()).sum::<f64>();
        let (microseconds, bytes) = (sum(|event| &event["dur"]), sum(|event| &event["args"]["bytes"]));
        assert!(matmuls.len() == 12 && matmuls.is_sorted_by_key(|event| event["ts"].as_f64()));
        assert!((12.0 * 36864.0..12.0 * 40000.0).contains(&bytes), "{bytes}");
        assert!(
            (microseconds / 1e3 - milliseconds).abs() < 1e-3 && (bytes / microseconds / 1e3 - bandwidth).abs() < 0.01
        );
    }
    let unwritten = toy.is_right("sim:bmg", &["GGML_SYCL_PROFILE=/absent/trace.json"]);
    assert!(
        unwritten.stderr.contains("cannot write \"/absent/trace.json\"")
            && unwritten.stderr.contains("| mul_mat_vec_q")
    );
}
