//! The exported symbols, and the library as a linked host uses it.

use harness::{HOSTS, Run, c_program, library, on, program};
use std::os::unix::fs::symlink;

#[test]
fn upstreams_symbols_and_the_commands_are_exported() {
    let listing = program("nm").args(["--dynamic", "--defined-only", "--just-symbols"]).arg(library()).succeeds();
    let expected = [
        "init",
        "is_sycl",
        "sycl_buffer_type",
        "sycl_comm_allreduce_tensor",
        "sycl_comm_free",
        "sycl_comm_init",
        "sycl_examine",
        "sycl_get_device_count",
        "sycl_get_device_description",
        "sycl_get_device_memory",
        "sycl_get_gpu_list",
        "sycl_host_buffer_type",
        "sycl_init",
        "sycl_print_sycl_devices",
        "sycl_reg",
        "sycl_report",
        "sycl_split_buffer_type",
    ];
    assert_eq!(listing.stdout.lines().collect::<Vec<_>>(), expected.map(|name| format!("ggml_backend_{name}")));
}

#[test]
fn the_library_links_to_no_ggml_and_no_driver() {
    let dynamic = program("readelf").arg("--dynamic").arg(library()).succeeds().stdout;
    assert!(dynamic.contains("[libggml-sycl.so]") && dynamic.contains("NODELETE"), "{dynamic}");
    for needed in dynamic.lines().filter(|line| line.contains("(NEEDED)")) {
        assert!(["libc.", "libm.", "libgcc_s.", "ld-linux"].iter().any(|name| needed.contains(name)), "{needed}");
    }
}

#[test]
fn a_linked_host_can_use_every_function_and_slot() {
    let folder = tempfile::tempdir().unwrap();
    symlink(library(), folder.path().join("libggml-sycl.so")).unwrap();
    let flags =
        ["-L{}", "-Wl,-rpath,{}", "-lggml-sycl"].map(|flag| flag.replace("{}", folder.path().to_str().unwrap()));
    // The old driver has no in-order lists, so barriers must do the ordering.
    for (host, driver) in HOSTS.into_iter().zip(["1.5", "1.15", "1.15"]) {
        let program = c_program("api", host, &flags.each_ref().map(String::as_str));
        let outcome = on("sim:lnl,dg2", host).with([&format!("ZE_SIM_API_VERSION={driver}"), &program]).succeeds();
        assert_eq!(outcome.stdout, "passed\n");
        assert!(outcome.sim().launches_on(0) > 0 && outcome.sim().launches_on(1) > 0);
        assert!(outcome.sim().launches_of("cpy") >= 8, "the 2D slots did not run");
        for reason in ["there is no device 2", "a parameter is unknown", "outside this device's buffers"] {
            assert!(outcome.log().says(reason), "{}", outcome.stderr);
        }
    }
}
