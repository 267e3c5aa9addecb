//! `run`, with hosts that look for plug-ins and hosts that do not.

use crate::support::*;
use harness::{Run, assert_has, library, program};
use std::ffi::OsStr;
use std::fs;
use std::process::Command;

fn run(program: impl AsRef<OsStr>) -> Command {
    ggml_sycl("run", program)
}

#[test]
fn a_host_that_never_scans_runs_its_model_on_the_device() {
    let host = Host::with_cpu_linked();
    let before = snapshot(&host.root);
    let outcome = run(host.program()).with(completion()).succeeds();
    assert_has(&outcome.stdout, "Paris");
    outcome.assert_ran_smollm2_on_the_device();
    assert_eq!(snapshot(&host.root), before);
}

#[test]
fn there_is_one_sycl0_with_or_without_an_installed_copy() {
    for host in [Host::scanning(), Host::with_cpu_linked()] {
        let bench = host.add_llama_bench();
        assert_lists_only_ours(run(&bench).arg("--list-devices"));
        ggml_sycl("install", &host.root).arg("--no-check").exits_with(0);
        assert_lists_only_ours(run(&bench).arg("--list-devices"));
    }
}

#[test]
fn a_host_that_is_linked_against_upstream_needs_install_first() {
    let host = Host::linked();
    assert_has(&run(host.program()).exits_with(1), "replace that with `ggml-sycl install");
    ggml_sycl("install", &host.root).arg("--no-check").exits_with(0);
    assert_lists_only_ours(run(host.program()).arg("--list-devices"));
}

#[test]
fn the_hosts_own_backends_load_and_vulkan_comes_after_sycl() {
    let host = Host::scanning();
    other_backend(&host.folder.join("libggml-vulkan.so"), "Vulkan");
    let lister = host.add_program_that_scans_only_if_empty("lister");
    let names = run(lister).outcome().stdout;
    assert_eq!(names.lines().collect::<Vec<_>>(), ["CPU", "SYCL0", "Vulkan0"]);
}

#[test]
fn a_script_is_served_from_a_library_whose_path_has_separators() {
    let host = Host::with_cpu_linked();
    let (lister, copy) = (host.add_program_that_scans_only_if_empty("lister"), host.root.join("a: library.so"));
    fs::copy(library(), &copy).unwrap();
    // Python closes the descriptors of the programs that it starts.
    let script = "import subprocess, sys; subprocess.run(sys.argv[1]); sys.exit(42)";
    let mut command = run("--library");
    let output = command.arg(copy).args(["python3", "-c", script]).arg(lister).exits_with(42);
    assert_has(&output, "CPU\nSYCL0\n");
}

#[test]
fn what_cannot_be_served_is_named() {
    assert_has(&run("/bin/true").exits_with(0), "is not linked against a shared ggml");
    assert_has(&run("no-such-program").exits_with(1), "no-such-program is not on PATH");
    assert_has(&run("/no/such/program").exits_with(1), "cannot run /no/such/program");
    let not_ours = ["run", "--library", "/bin/true", "/bin/true"];
    assert_has(&program(COMMAND).args(not_ours).exits_with(1), "/bin/true");
}
