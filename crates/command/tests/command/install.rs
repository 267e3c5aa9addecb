//! `install` and `uninstall`, and the library beside other backends.

use crate::support::*;
use harness::{NEWEST, Run, assert_has, in_checkout, library, on, program, shared_library};
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;

fn complete(host: &Host) -> Command {
    unaided("sim:bmg", host.program()).with(completion())
}

#[track_caller]
fn assert_runs_on_ours(completion: &mut Command) {
    let log = completion.exits_with(0);
    ["Paris", "offloaded 31/31 layers", "SYCL0 model buffer size"].iter().for_each(|part| assert_has(&log, part));
}

#[test]
fn each_kind_of_host_lists_sycl0_and_is_restored() {
    for host in [Host::scanning(), Host::linked(), Host::python(), Host::ollama()] {
        let before = snapshot(&host.root);
        // The second time is an upgrade, which must not keep our own file as the original.
        for _ in 0..2 {
            assert_has(&ggml_sycl("install", &host.root).exits_with(0), SIMULATED);
        }
        ggml_sycl("uninstall", &host.root).exits_with(0);
        assert_eq!(snapshot(&host.root), before);
        assert_has(&ggml_sycl("uninstall", &host.root).exits_with(0), "nothing");
    }
}

#[test]
fn a_host_is_found_however_it_is_named() {
    let host = Host::scanning();
    let link = host.root.join("shortcut");
    std::os::unix::fs::symlink(host.program(), &link).unwrap();
    let path = format!("{}:/usr/bin:/bin", host.folder.display());
    for name in [Some("."), Some("build/bin/"), Some("build/../shortcut"), Some("llama-completion"), None] {
        let run = |subcommand| {
            let mut command = program(COMMAND);
            command.arg(subcommand).args(name).args((subcommand == "install").then_some("--no-check"));
            command.current_dir(&host.root).env("PATH", &path).exits_with(0)
        };
        run("install");
        assert!(host.folder.join("libggml-sycl.so").exists(), "{name:?}");
        run("uninstall");
        assert!(!host.folder.join("libggml-sycl.so").exists(), "{name:?}");
    }

    let other = Host::scanning();
    let both = format!("{}:{path}", other.folder.display());
    let refusal = program(COMMAND).arg("install").env("PATH", both).exits_with(1);
    assert_has(&refusal, format!("ggml-sycl install {}", other.program().display()));
}

#[test]
fn a_linked_host_runs_a_model_after_only_the_file_is_swapped() {
    let host = Host::linked();
    assert_has(&host.list_devices().exits_with(0), "SYCL0: Stand-in");
    fs::copy(library(), host.folder.join("libggml-sycl.so.1.0.0")).unwrap();
    assert_lists_only_ours(&mut host.list_devices());

    assert_runs_on_ours(&mut complete(&host));
}

#[test]
fn people_are_told_when_a_host_needs_the_device_named() {
    let host = Host::with_cpu_linked();
    let advice = "export LLAMA_ARG_DEVICE=SYCL0";
    assert_has(&ggml_sycl("install", &host.root).exits_with(0), advice);
    assert_has(&ggml_sycl("doctor", &host.root).exits_with(0), advice);
    assert!(!complete(&host).exits_with(0).contains("SYCL0"), "the advice is not needed");

    assert_runs_on_ours(complete(&host).env("LLAMA_ARG_DEVICE", "SYCL0"));
    assert_has(&ggml_sycl("doctor", &host.root).env("LLAMA_ARG_DEVICE", "SYCL0").exits_with(0), "ok      Host");
    assert!(!ggml_sycl("install", &Host::linked().root).exits_with(0).contains(advice));
}

#[test]
fn beside_another_sycl_backend_the_library_names_the_file_to_replace() {
    let host = Host::linked();
    fs::remove_file(host.folder.join("libggml-sycl.so")).unwrap();
    fs::copy(library(), host.folder.join("libggml-sycl.so")).unwrap();
    let listing = unaided("sim:bmg", host.add_llama_bench()).arg("--list-devices").exits_with(0);
    assert!(matches!(devices(&listing)[..], [only] if only.starts_with("SYCL0: Stand-in")), "{listing}");
    let advice = format!("replace {}", host.folder.join("libggml-sycl.so.1.0.0").display());
    assert_eq!(listing.matches(&advice).count(), 1, "{listing}");

    ggml_sycl("install", &host.root).exits_with(0);
    assert_lists_only_ours(&mut host.list_devices());
}

#[test]
fn a_linked_host_is_mended_when_upstreams_library_is_gone() {
    let host = Host::linked();
    fs::remove_file(host.folder.join("libggml-sycl.so.1.0.0")).unwrap();
    let before = snapshot(&host.root);
    ggml_sycl("install", &host.root).exits_with(0);
    assert_lists_only_ours(&mut host.list_devices());
    ggml_sycl("uninstall", &host.root).exits_with(0);
    assert_eq!(snapshot(&host.root), before);
}

#[test]
fn ldconfig_still_knows_a_swapped_library_by_upstreams_name() {
    let host = Host::linked();
    ggml_sycl("install", &host.root).exits_with(0);
    let ldconfig = || {
        // Everything that it writes stays inside the host's folder.
        program("/sbin/ldconfig").arg("-r").arg(&host.root).args(["-X", "-C", "/cache", "/build/bin"]).exits_with(0);
        program("/sbin/ldconfig").args(["-p", "-C"]).arg(host.root.join("cache")).exits_with(0)
    };
    assert_has(&ldconfig(), "libggml-sycl.so.1 (");
    fs::copy(library(), host.folder.join("libggml-sycl.so.1.0.0")).unwrap();
    assert!(!ldconfig().contains("libggml-sycl.so.1 ("), "a plain copy would do");
}

#[test]
fn behind_vulkan_people_are_told_how_to_reach_sycl0() {
    let host = Host::scanning();
    other_backend(&host.folder.join("libggml-vulkan.so"), "Vulkan");
    let ours = unaided("sim:bmg", COMMAND).args(["devices", "--json"]).outcome().stdout;
    let ours: serde_json::Value = serde_json::from_str(&ours).unwrap();
    let address = ours[0]["pci_address"].as_str().unwrap();

    let mut loaded_last = on("sim:bmg", NEWEST);
    loaded_last.arg(host.add_llama_bench()).arg("--list-devices");
    let warning = "Vulkan lists this GPU first";
    assert_has(&loaded_last.env("OTHER_BACKEND_ADDRESS", address).exits_with(0), warning);
    assert!(!loaded_last.env("OTHER_BACKEND_ADDRESS", "0000:99:00.0").exits_with(0).contains(warning));

    // Installed in the host's folder, the library loads before Vulkan.
    assert!(!ggml_sycl("install", &host.root).exits_with(0).contains("Vulkan"));
    assert!(devices(&host.list_devices().exits_with(0))[0].starts_with(SIMULATED));

    // A backend of this name loads earlier, as one that is linked in does.
    fs::rename(host.folder.join("libggml-vulkan.so"), host.folder.join("libggml-blas.so")).unwrap();
    assert_has(&ggml_sycl("install", &host.root).exits_with(0), "--device SYCL0");

    let ollama = Host::ollama();
    fs::create_dir(ollama.folder.join("vulkan")).unwrap();
    assert_has(&ggml_sycl("install", &ollama.root).exits_with(0), "OLLAMA_VULKAN=0");
}

#[test]
fn people_are_told_what_ollama_needs_and_that_it_was_not_asked() {
    let output = ggml_sycl("install", &Host::ollama().root).exits_with(0);
    ["OLLAMA_FLASH_ATTENTION=1", "look for SYCL0 in its log"].iter().for_each(|part| assert_has(&output, part));
    assert!(!output.contains("host lists"), "{output}");
}

#[test]
fn a_program_that_never_scans_is_not_said_to_list_sycl0() {
    let host = Host::with_cpu_linked();
    let program = host.add_program_that_scans_only_if_empty("sd-cli");
    let (before, advice) = (snapshot(&host.root), format!("start it with `ggml-sycl run {}`", program.display()));
    assert_has(&ggml_sycl("install", &program).exits_with(1), format!("never looks for plug-ins; {advice}"));
    assert_eq!(snapshot(&host.root), before);

    fs::copy(library(), host.folder.join("libggml-sycl.so")).unwrap();
    assert_has(&ggml_sycl("doctor", &program).exits_with(1), format!("Cure: {advice}"));
}

#[test]
fn a_program_without_a_list_of_devices_is_watched_or_said_to_be_unasked() {
    let host = Host::scanning();
    let known = host.add_program_that_scans_only_if_empty("sd-cli");
    assert_has(&ggml_sycl("install", &known).exits_with(0), format!("loads the library, which gives it {SIMULATED}"));

    let unknown = host.add_program_that_scans_only_if_empty("my-program");
    let caveat = "cannot be asked whether it loads the library";
    let output = ggml_sycl("install", &unknown).exits_with(0);
    assert!(output.contains(caveat) && !output.contains("host lists"), "{output}");
    assert_has(&ggml_sycl("doctor", &unknown).exits_with(0), caveat);
}

#[test]
fn uninstall_undoes_what_the_first_release_installed() {
    let host = Host::linked();
    let (before, file) = (snapshot(&host.root), host.folder.join("libggml-sycl.so.1.0.0"));
    fs::rename(&file, host.folder.join(".libggml-sycl.so.1.0.0.before-ggml-sycl")).unwrap();
    write(file, "our library");
    fs::copy(in_checkout("tests/stored/install-journal.json"), host.folder.join(".ggml-sycl-installed.json")).unwrap();
    // The host cannot load those bytes, so it cannot be asked where its folder is.
    ggml_sycl("uninstall", &host.folder).exits_with(0);
    assert_eq!(snapshot(&host.root), before);
}

#[test]
fn hosts_that_cannot_be_served_are_refused_untouched() {
    let host = Host::ollama();
    let refused = |path: &Path, way_out: &str| {
        let before = snapshot(&host.root);
        assert_has(&ggml_sycl("install", path).exits_with(1), way_out);
        assert_eq!(snapshot(&host.root), before);
    };
    let base = host.folder.join("libggml-base.so.1.0.0");
    strange_ggml(&base, [7, 9, 18, 16], "0");
    refused(&host.root, "upgrade ollama");
    refused(&host.program(), "layout is unknown, as that of a newer release or of a patched one");
    strange_ggml(&base, [6, 9, 15, 15], "\"0.0.6441\"");
    refused(&host.program(), "ggml 0.0.6441 is too old");
    shared_library(&base, "");
    refused(&host.program(), "so the host runs without SYCL; this library fits");

    fs::copy("/bin/true", host.root.join("llama-cli")).unwrap();
    refused(&host.root.join("llama-cli"), "-DBUILD_SHARED_LIBS=ON");
    refused(&host.root.join("lib/nothing"), "does not exist");
    fs::create_dir(host.root.join("empty")).unwrap();
    refused(&host.root.join("empty"), "name the host's program");
}

#[test]
fn a_host_that_does_not_load_the_library_is_put_back() {
    let host = Host::scanning();
    // This program links ggml, but never scans for backends.
    fs::copy("/bin/true", host.program()).unwrap();
    for change in [["--add-needed", "libggml-base.so.1"], ["--set-rpath", "$ORIGIN"]] {
        program("patchelf").args(change).arg(host.program()).exits_with(0);
    }
    let before = snapshot(&host.root);
    assert_has(&ggml_sycl("install", &host.root).exits_with(1), "does not load");
    assert_eq!(snapshot(&host.root), before);
}

#[test]
fn without_a_device_the_library_stays_and_the_cause_is_given() {
    for host in [Host::scanning(), Host::python(), Host::ollama()] {
        let mut install = ggml_sycl("install", &host.root);
        assert_has(&install.env("ONEAPI_DEVICE_SELECTOR", "level_zero:7").exits_with(3), "level_zero:7 matches none");
        assert_has(&ggml_sycl("uninstall", &host.root).exits_with(0), "Restored");
    }
}

#[test]
fn without_a_device_the_library_stays_even_if_the_host_drops_its_warning() {
    let host = Host::scanning();
    let mut install = ggml_sycl("install", &host.root);
    install.env("ONEAPI_DEVICE_SELECTOR", "level_zero:7").env("LLAMA_ARG_LOG_VERBOSITY", "0");
    assert_has(&install.exits_with(3), "level_zero:7 matches none");
}

#[test]
fn uninstall_follows_a_moved_host_and_spares_an_upgraded_one() {
    let host = Host::linked();
    let before = snapshot(&host.root);
    ggml_sycl("install", &host.root).exits_with(0);
    let moved = host.root.with_file_name("moved");
    fs::rename(&host.root, &moved).unwrap();
    ggml_sycl("uninstall", &moved).exits_with(0);
    fs::rename(&moved, &host.root).unwrap();
    assert_eq!(snapshot(&host.root), before);

    ggml_sycl("install", &host.root).exits_with(0);
    let file = host.folder.join("libggml-sycl.so.1.0.0");
    other_backend(&file, "Newer");
    let newer = fs::read(&file).unwrap();
    assert_has(&ggml_sycl("uninstall", &host.root).exits_with(0), "has changed since");
    assert!(fs::read(file).unwrap() == newer);
}

#[test]
fn uninstall_restores_a_host_wherever_a_change_was_interrupted() {
    let tools = tempfile::tempdir().unwrap();
    let interrupter = tools.path().join("interrupt.so");
    shared_library(&interrupter, &fs::read_to_string(in_checkout("ctest/interrupt.c")).unwrap());

    let (scanning, linked) = (Host::scanning(), Host::linked());
    other_backend(&scanning.folder.join("libggml-sycl.so"), "SYCL");
    other_backend(&linked.folder.join("libggml-sycl-f16.so"), "SYCL");
    for host in [scanning, linked, Host::python()] {
        let before = snapshot(&host.root);
        let command = |words: &[&str]| {
            let mut command = program(COMMAND);
            command.args(words).arg(&host.root).env("ONEAPI_DEVICE_SELECTOR", "cuda:*");
            command
        };
        // Installing over an installation starts by uninstalling, so this interrupts both.
        let interrupted = (1..).take_while(|step| {
            command(&["install", "--no-check"]).exits_with(0);
            let mut again = command(&["install", "--no-check"]);
            let status = again.env("LD_PRELOAD", &interrupter).env("INTERRUPT_AT", step.to_string()).outcome().status;
            command(&["uninstall"]).exits_with(0);
            assert_eq!(snapshot(&host.root), before, "interrupted at change {step}");
            status.signal().is_some()
        });
        assert!(interrupted.count() >= 7);
    }
}
