//! Provokes each cause that `doctor` knows. The kernel's side of a machine is a folder; its libraries are stubs that the
//! dynamic linker finds first.

use crate::support::*;
use harness::{NEWEST, Run, assert_has, in_checkout, in_lab, library, model, newest_host, on, program, shared_library};
use serde_json::Value;
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

const CARD: &str = "sys/bus/pci/devices/0000:03:00.0";
const NODE: &str = "dev/dri/renderD129";
const DRIVER: &str = "lib/libze_intel_gpu.so.1";
/// Preloading it makes the machine's folder stand in for `/`.
const FAKE_ROOT: &str = "libfake_root.so";

struct Machine(TempDir);

impl Machine {
    /// An Arc B580 on which nothing is wrong, except that its driver is an empty library.
    fn new() -> Self {
        let machine = Self(TempDir::new().unwrap());
        let source = format!("#define ROOT {:?}\n#include {:?}", machine.0.path(), in_checkout("ctest/fake_root.c"));
        shared_library(&machine.path(FAKE_ROOT), &source);
        machine.add_gpu(CARD, "0xe20b", "renderD129");
        machine.set("proc/sys/kernel/osrelease", "6.14.0-15-generic\n");
        machine.set("etc/os-release", "ID=ubuntu\nID_LIKE=debian\n");
        machine.set_driver("1.15.39122", "");
        shared_library(&machine.path("lib/libigc.so.2"), "");
        ["libigc.so.1", "libze_intel_gpu_legacy1.so.1"].iter().for_each(|name| machine.set(&format!("lib/{name}"), ""));
        machine
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    /// An empty library does not load, and hides the system's.
    fn set(&self, path: &str, contents: &str) {
        write(self.path(path), contents);
    }

    fn remove(&self, path: &str) {
        fs::remove_file(self.path(path)).unwrap();
    }

    fn link(&self, path: &str, target: &str) {
        fs::remove_file(self.path(path)).ok();
        symlink(target, self.path(path)).unwrap();
    }

    fn add_gpu(&self, folder: &str, id: &str, node: &str) {
        for (name, contents) in
            [("vendor", "0x8086"), ("class", "0x030000"), ("device", id), (&format!("drm/{node}"), "")]
        {
            self.set(&format!("{folder}/{name}"), &format!("{contents}\n"));
        }
        self.set_bar(folder, 16 << 30);
        self.link(&format!("{folder}/driver"), "../../bus/pci/drivers/xe");
        self.set(&format!("dev/dri/{node}"), "");
    }

    fn set_bar(&self, folder: &str, size: u64) {
        let line = |start: u64, size: u64| format!("{start:#018x} {:#018x} 0x000000000014220c\n", start + size - 1);
        self.set(
            &format!("{folder}/resource"),
            &[line(0x8000_0000, 16 << 20), line(0, 1), line(1 << 38, size)].concat(),
        );
    }

    fn set_driver(&self, version: &str, source: &str) {
        let name = format!("libze_intel_gpu.so.{version}");
        shared_library(&self.path(&format!("lib/{name}")), source);
        self.link(DRIVER, &name);
    }

    fn forbid(&self, node: &str) {
        fs::set_permissions(self.path(node), Permissions::from_mode(0o000)).unwrap();
    }

    fn command(&self, path: impl AsRef<Path>) -> Command {
        let mut command = program(path.as_ref());
        command.env("LD_PRELOAD", self.path(FAKE_ROOT)).env("LD_LIBRARY_PATH", self.path("lib"));
        command.env_remove("ONEAPI_DEVICE_SELECTOR").env("GGML_BACKEND_PATH", library());
        const CAP_DAC_OVERRIDE: libc::c_ulong = 1;
        // SAFETY: `prctl` is a plain system call. It makes root heed permissions, and fails harmlessly for others.
        unsafe { command.pre_exec(|| Ok(_ = libc::prctl(libc::PR_CAPBSET_DROP, CAP_DAC_OVERRIDE))) };
        command
    }

    fn doctor(&self) -> Command {
        let mut command = self.command(COMMAND);
        command.arg("doctor");
        command
    }
}

/// Asserts that `doctor` finds this, and gives the cause in full.
#[track_caller]
fn finds(doctor: &mut Command, verdict: &str, link: &str, cause: &str, cure: &str) -> String {
    let output = doctor.arg("--json").outcome();
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    let findings = report["findings"].as_array().unwrap();
    let is_it = |finding: &&Value| {
        let has = |key: &str, part| finding[key].as_str().is_some_and(|text| text.contains(part));
        finding["verdict"] == verdict && finding["link"] == link && has("detail", cause) && has("cure", cure)
    };
    let finding = findings.iter().find(is_it).unwrap_or_else(|| panic!("no {verdict} {link}, {cause:?}: {report:#}"));

    let broken = findings.iter().filter(|finding| finding["verdict"] == "broken").count();
    assert!(broken <= 1 && report["healthy"] == (broken == 0), "{report:#}");
    assert_eq!(output.code(), broken as i32);
    finding["detail"].as_str().unwrap().to_owned()
}

/// Also asserts that the library gives a real host the same cause, in one line.
#[track_caller]
fn breaks(fault: impl Fn(&Machine), link: &str, cause: &str, cure: &str) {
    let machine = Machine::new();
    fault(&machine);
    let cause = finds(&mut machine.doctor(), "broken", link, cause, cure);
    let log = machine.command(newest_host().join("llama-bench")).arg("--list-devices").exits_with(0);
    let ours: Vec<_> = log.lines().filter(|line| line.contains("ggml-sycl:")).collect();
    assert!(matches!(ours[..], [warning] if warning.contains(&cause) && warning.contains(cure)), "{log}");
}

#[test]
fn the_bus_and_the_kernel() {
    let driver = &format!("{CARD}/driver");
    breaks(|m| m.set(&format!("{CARD}/vendor"), "0x10de\n"), "gpu", "no Intel GPU", "firmware");
    breaks(|m| m.set(&format!("{CARD}/class"), "0x120000\n"), "gpu", "no Intel GPU", "firmware");
    breaks(|m| m.set_bar(CARD, 256 << 20), "resizable-bar", "only 256 MiB", "Above 4G Decoding");
    breaks(|m| m.remove(driver), "kernel-driver", "no kernel driver has taken Arc B (8086:e20b", "sudo modprobe xe");
    breaks(|m| m.link(driver, "vfio-pci"), "kernel-driver", "vfio-pci", "set-override 0000:03:00.0 xe");
    let old_kernel = |m: &Machine| {
        m.remove(driver);
        m.set("proc/sys/kernel/osrelease", "6.8.0-45-generic\n");
    };
    breaks(old_kernel, "kernel-driver", "Linux 6.8.0-45-generic is too old", "Linux 6.12 or later");
}

#[test]
fn the_device_node() {
    breaks(|m| m.remove(&format!("{CARD}/drm/renderD129")), "access", "no render node", "dmesg");
    breaks(|m| m.remove(NODE), "access", "/dev/dri/renderD129 cannot be opened", "udevadm");
    let not_in_the_group = |m: &Machine| {
        m.set("etc/group", &format!("video:x:4444:\nrender:x:{}:\n", m.path(NODE).metadata().unwrap().gid()));
        m.forbid(NODE);
    };
    breaks(not_in_the_group, "access", "Permission denied", "sudo usermod -aG render $USER");

    let in_container = |fault: fn(&Machine)| move |m: &Machine| _ = (m.set(".dockerenv", ""), fault(m));
    breaks(in_container(|m| m.remove(NODE)), "access", "No such file", "--device /dev/dri");
    breaks(in_container(|m| m.forbid(NODE)), "access", "Permission denied", "--group-add ");

    let wsl = |m: &Machine| m.set("proc/sys/kernel/osrelease", "6.6.87.2-microsoft-standard-WSL2\n");
    breaks(wsl, "access", "/dev/dxg cannot be opened", "in Windows");
    let wsl_without_compiler = |m: &Machine| _ = (wsl(m), m.set("dev/dxg", ""), m.set("lib/libigc.so.2", ""));
    breaks(wsl_without_compiler, "compiler", "does not load", "libigc2");
}

#[test]
fn the_loader_the_driver_and_its_compiler() {
    breaks(|m| m.set("lib/libze_loader.so.1", ""), "loader", "does not load", "sudo apt install libze1");
    breaks(|m| m.set(DRIVER, ""), "driver", "does not load", "sudo apt install libze-intel-gpu1");
    breaks(|m| m.set_driver("1.3.27642", ""), "driver", "build 27642, is too old for Arc B", "24.48 or later");
    for (release, cure) in [("ID=debian", "apt install libigc2"), ("ID=fedora", "dnf"), ("ID_LIKE=arch", "pacman")] {
        let no_compiler = |m: &Machine| _ = (m.set("etc/os-release", release), m.set("lib/libigc.so.2", ""));
        breaks(no_compiler, "compiler", "libigc.so.2", cure);
    }

    let machine = Machine::new();
    finds(&mut machine.doctor(), "broken", "driver", "lists no GPU", "newer release");
    finds(machine.doctor().env("ZE_ENABLE_ALT_DRIVERS", "/gone.so"), "broken", "driver", "/gone.so", "unset");
    machine.set_driver("1.15.39122", "__attribute__((constructor)) static void start(void) { __builtin_abort(); }");
    finds(&mut machine.doctor(), "broken", "driver", "SIGABRT", "another release");
}

#[test]
fn each_distribution_gets_advice_that_works_there() {
    let (debian_12, debian_13) = ("ID=debian\nVERSION_CODENAME=bookworm\n", "ID=debian\nVERSION_CODENAME=trixie\n");
    let from_intel = "github.com/intel/compute-runtime/releases";
    let machine = Machine::new();
    let cure = |release: &str, link, cause| {
        machine.set("etc/os-release", release);
        finds(&mut machine.doctor(), "broken", link, cause, "");
        let text = machine.doctor().exits_with(1);
        text.split_once("Cure: ").unwrap().1.to_owned()
    };
    let avoids_apt = |link, cause| {
        let [old, new] = [debian_12, debian_13].map(|release| cure(release, link, cause));
        // No release that knows an Arc B installs on Debian 12.
        assert!(old.contains("container") && !old.contains(from_intel) && new.contains(from_intel), "{old}{new}");
        assert!(!old.contains("apt") && !new.contains("apt"), "{old}{new}");
    };
    machine.set("lib/libigc.so.2", "");
    avoids_apt("compiler", "does not load");
    machine.set_driver("1.3.27642", "");
    avoids_apt("driver", "too old for Arc B");
    assert_has(&cure("ID=linuxmint\nID_LIKE=\"ubuntu debian\"", "driver", "too old"), "ppa:");
    assert!(!cure("ID=fedora", "driver", "too old").contains("apt"));
    machine.set(DRIVER, "");
    avoids_apt("driver", "does not load");
    assert_has(&cure("ID=debian\nVERSION_CODENAME=forky", "driver", "does not load"), "apt install libze-intel-gpu1");
}

/// Intel's driver 26.27 under the file name of Debian 12's, so that it lists a GPU.
#[test]
fn debian_12s_driver_is_refused_for_its_age_although_it_lists_the_gpu() {
    let machine = Machine::new();
    machine.set(&format!("{CARD}/device"), "0x9a49\n");
    machine.set("etc/os-release", "ID=debian\nVERSION_CODENAME=bookworm\n");
    let driver = machine.path("libze_intel_gpu.so.1.3.24595");
    fs::copy(in_lab("sid-links/gpu/libze_intel_gpu.so.1"), &driver).unwrap();
    let with_it = |program: &Path| {
        let mut command = on("driver:tgllp", NEWEST);
        command.arg(format!("ZE_ENABLE_ALT_DRIVERS={}", driver.display())).arg(program);
        command.env("LD_PRELOAD", machine.path(FAKE_ROOT));
        command
    };
    let cause = "build 24595, is too old to compile this library's kernels";
    finds(with_it(COMMAND.as_ref()).arg("doctor"), "broken", "driver", cause, "files of release 24.35");
    let log = with_it(&newest_host().join("llama-bench")).arg("--list-devices").exits_with(0);
    assert!(log.contains(cause) && !log.contains("SYCL0"), "{log}");
}

#[test]
fn each_chip_gets_its_own_kernel_driver_and_release() {
    let machine = Machine::new();
    let with = |id: &str| {
        machine.set(&format!("{CARD}/device"), id);
        machine.doctor()
    };
    machine.set_driver("1.6.31907", "");
    for (id, name, release) in [
        ("0xe211", "Arc Pro B60", "25.18"),
        ("0xe223", "Arc Pro B65 or B70", "25.27"),
        ("0xfd80", "Wildcat Lake", "25.27"),
        ("0xd741", "Nova Lake S", "26.01"),
        ("0xd750", "Nova Lake P", "26.18"),
        ("0x674c", "Crescent Island", "26.01"),
    ] {
        finds(&mut with(id), "broken", "driver", &format!("too old for {name}"), release);
    }
    finds(&mut with("0x3e92"), "broken", "driver", "has dropped HD, UHD or Iris", "legacy1");

    machine.remove(&format!("{CARD}/driver"));
    for (id, name) in [("0x4905", "DG1"), ("0x1912", "6th to 10th"), ("0x8a52", "6th to 10th"), ("0x0bd5", "Max")] {
        finds(&mut with(id), "broken", "kernel-driver", name, "modprobe i915;");
    }
    finds(&mut with("0x0001"), "broken", "kernel-driver", "an Intel GPU", "modprobe -a i915 xe;");
}

#[test]
fn only_a_card_needs_resizable_bar() {
    let machine = Machine::new();
    machine.set_bar(CARD, 256 << 20);
    let is_blamed = || machine.doctor().exits_with(1).contains("Resizable BAR is off");
    assert!(is_blamed());
    machine.link(&format!("{CARD}/physfn"), "../0000:02:00.0");
    assert!(!is_blamed(), "a virtual function");
    machine.remove(&format!("{CARD}/physfn"));
    machine.set(&format!("{CARD}/device"), "0xa7a0\n");
    assert!(!is_blamed(), "integrated graphics that were passed through");
}

#[test]
fn i915_is_blamed_only_for_a_much_shorter_limit_than_its_default() {
    let machine = Machine::new();
    let is_blamed = |limit| {
        machine.set("sys/module/i915/parameters/request_timeout_ms", limit);
        machine.doctor().exits_with(1).contains("i915 cancels")
    };
    assert!(!is_blamed("2000\n"), "the card is on xe");
    machine.link(&format!("{CARD}/driver"), "i915");
    assert_eq!(["20000\n", "0\n", "2000\n"].map(is_blamed), [false, false, true]);
    finds(&mut machine.doctor(), "warning", "kernel-driver", "2000 ms", "i915.request_timeout_ms=20000");
}

#[test]
fn intels_driver_without_its_compiler_is_refused_before_it_can_abort() {
    let host = Host::scanning();
    // The dynamic linker searches the program's folder first.
    ["libigc.so.1", "libigc.so.2"].iter().for_each(|name| write(host.folder.join(name), ""));
    // The driver also looks for its compiler beside itself, so it is copied elsewhere.
    let driver = host.root.join("libze_intel_gpu.so.1.15.39122");
    fs::copy(in_lab("sid-links/gpu/libze_intel_gpu.so.1"), &driver).unwrap();

    let mut run = on("driver:bmg", NEWEST);
    run.args(["GGML_SYCL_SELF_CHECK=0", &format!("ZE_ENABLE_ALT_DRIVERS={}", driver.display())]);
    run.arg(host.program()).arg("-m").arg(model("smol-q8_0.gguf")).args(["-no-cnv", "--temp", "0", "-n", "4"]);
    let log = run.args(["-c", "256", "-p", "The capital of France is"]).exits_with(0);
    ["Paris", "the driver's compiler does not load"].iter().for_each(|part| assert_has(&log, part));
}

#[test]
fn one_gpus_fault_is_a_warning_while_another_may_work() {
    let machine = Machine::new();
    machine.add_gpu("sys/bus/pci/devices/0000:00:02.0", "0xa7a0", "renderD128");
    machine.remove(&format!("{CARD}/driver"));
    let cause = finds(&mut machine.doctor(), "warning", "kernel-driver", "Arc B", "modprobe");

    let with_a_device = |program: &Path| {
        let mut command = on("sim:lnl", NEWEST);
        command.arg(program).env("LD_PRELOAD", machine.path(FAKE_ROOT));
        command
    };
    assert_has(&with_a_device(COMMAND.as_ref()).arg("doctor").exits_with(0), &cause);
    let log = with_a_device(&newest_host().join("llama-bench")).arg("--list-devices").exits_with(0);
    assert_has(&log, format!("a card is left out: {cause}"));

    machine.link(&format!("{CARD}/driver"), "i915");
    machine.set_bar(CARD, 256 << 20);
    finds(&mut machine.doctor(), "warning", "resizable-bar", "only 256 MiB", "Above 4G Decoding");
}

#[test]
fn the_host() {
    let host = Host::scanning();
    let doctor = || ggml_sycl("doctor", &host.root);
    finds(
        &mut ggml_sycl("doctor", host.root.join("build/nothing")),
        "broken",
        "host",
        "does not exist",
        "doctor PROGRAM",
    );
    finds(&mut doctor(), "broken", "host", "does not list SYCL0", "ggml-sycl install /");
    other_backend(&host.folder.join("libggml-sycl.so"), "SYCL");
    finds(&mut doctor(), "warning", "host", "upstream's library", "ggml-sycl install /");

    ggml_sycl("install", &host.root).exits_with(0);
    let text = doctor().exits_with(0);
    ["ok      Host", "ok      Flags", "ok      Self-check", "No link is broken"]
        .iter()
        .for_each(|line| assert_has(&text, line));

    other_backend(&host.folder.join("libggml-blas.so"), "Vulkan");
    finds(&mut doctor(), "warning", "host", "Vulkan device first", "--device SYCL0");
    fs::remove_file(host.folder.join("libllama-common.so.1")).unwrap();
    finds(&mut doctor(), "broken", "host", "does not start", "reinstall the host");
    strange_ggml(&host.folder.join("libggml-base.so.1.0.0"), [9, 14, 17, 15], "\"2.0.0\"");
    finds(&mut doctor(), "broken", "host", "layout is unknown", "a host that this library fits");

    let linked = Host::linked();
    fs::remove_file(linked.folder.join("libggml-sycl.so.1.0.0")).unwrap();
    finds(&mut ggml_sycl("doctor", &linked.root), "broken", "host", "does not start", "ggml-sycl install /");
}

#[test]
fn the_library_the_flags_and_the_self_check() {
    let doctor = |name, value| {
        let mut command = unaided("sim:bmg", COMMAND);
        command.arg("doctor").env(name, value);
        command
    };
    finds(&mut doctor("GGML_SYCL_ENABLE_OPT", "maybe"), "warning", "flags", "GGML_SYCL_ENABLE_OPT", "correct it");
    let selector = "ONEAPI_DEVICE_SELECTOR";
    finds(&mut doctor(selector, "level_zero:7"), "broken", "flags", "level_zero:7 leaves no device", "unset ONEAPI");

    for chip in ["sim:bmg", "sim:dg2"] {
        assert_has(&unaided(chip, COMMAND).args(["doctor", "--json"]).exits_with(0), "matrix units (XMX");
    }
    let mut wrong_matrices = doctor("ZE_SIM_WRONG_KERNEL", "flash_attn_xmx");
    finds(&mut wrong_matrices, "warning", "self-check", "matrix units stay off", "another release");
    assert!(!wrong_matrices.exits_with(0).contains("matrix units (XMX"));

    // No kernel runs on this driver.
    let mut computes_nothing = on("driver:bmg", NEWEST);
    computes_nothing.args([COMMAND, "doctor", "--library"]).arg(library());
    finds(&mut computes_nothing, "broken", "self-check", "the start-up check computed", "another release");

    let machine = Machine::new();
    let stub = machine.path("libggml-sycl.so");
    finds(machine.doctor().arg("--library").arg(&stub), "broken", "host", "No such file", "--library");
    shared_library(&stub, "void ggml_backend_sycl_report(void) { __builtin_abort(); }");
    finds(machine.doctor().arg("--library").arg(&stub), "broken", "self-check", "SIGABRT", "another release");
}

#[test]
fn turning_flash_attention_off_is_no_fault_of_the_matrix_units() {
    let json =
        unaided("sim:bmg", COMMAND).args(["doctor", "--json"]).env("GGML_SYCL_ENABLE_FLASH_ATTN", "0").exits_with(0);
    assert!(json.contains("matrix units (XMX") && json.contains(r#""matrix_failure": null"#), "{json}");
}

/// Each run of `doctor` builds the start-up check, unless the cache has it.
#[test]
fn kernels_are_compiled_again_for_another_compiler_driver_or_build_option() {
    let (folder, cache) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let copy = |file: &Path| {
        let copy = folder.path().join(file.file_name().unwrap());
        fs::copy(file, &copy).unwrap();
        copy
    };
    // The dynamic linker searches the program's folder first.
    let (command, library) = (copy(COMMAND.as_ref()), copy(&library()));
    let [compiler, driver] =
        ["libigc.so.2", "libze_intel_gpu.so.1"].map(|name| copy(&in_lab("sid-links/gpu").join(name)));
    let kernels = || {
        let mut run = on("driver:bmg", NEWEST);
        run.arg(format!("ZE_ENABLE_ALT_DRIVERS={}", driver.display())).arg(&command);
        run.args(["doctor", "--library"]).arg(&library);
        assert_has(&run.env("SYCL_CACHE_DIR", cache.path()).exits_with(1), "the start-up check computed");
        fs::read_dir(cache.path().join("ggml-sycl")).unwrap().count()
    };
    assert_eq!([kernels(), kernels()], [1, 1]);
    for (file, expected) in [(&compiler, 2), (&driver, 3)] {
        fs::File::options().append(true).open(file).unwrap().write_all(b"a hotfix").unwrap();
        assert_eq!(kernels(), expected, "{file:?}");
    }

    let (mut bytes, option) = (fs::read(&library).unwrap(), b"-ze-opt-greater-than-4GB-buffer-required\0");
    let start = bytes.windows(option.len()).position(|window| window == option).unwrap();
    bytes[start..][..option.len() - 1].fill(b' ');
    fs::write(&library, bytes).unwrap();
    assert_eq!(kernels(), 4);
}

#[test]
fn devices_shows_each_gpus_fast_paths() {
    let listing = unaided("sim:mtl,bmg,dg2", COMMAND).arg("devices").env("GGML_SYCL_ENABLE_FUSION", "0").exits_with(0);
    let paths: Vec<_> = listing.lines().filter(|line| line.contains("Fast paths")).collect();
    assert!(paths[0].contains("XMX, 16 wide") && paths[1].contains("XMX, 8 wide") && !paths[2].contains("XMX"));
    assert!(listing.contains("replay") && !listing.contains("fusion"), "{listing}");
    assert_has(&Machine::new().command(COMMAND).arg("devices").exits_with(1), "there is no device");
}

#[test]
fn devices_shows_free_memory() {
    let listing = unaided("sim:bmg", COMMAND).arg("devices").env("ZE_SIM_TAKEN_MIB", "1000").exits_with(0);
    assert_has(&listing, "12288 MiB, 11288 MiB free");
}

#[test]
fn devices_shows_the_release_of_intels_driver_as_its_package_has_it() {
    let packages = fs::read_to_string(harness::in_lab("sid/var/lib/dpkg/status")).unwrap();
    let package = packages.split_once("Package: libze-intel-gpu1\n").unwrap().1;
    let version = package.lines().find_map(|line| line.strip_prefix("Version: ")).unwrap();
    let [year, week, build, ..] = version.split(['.', '-']).collect::<Vec<_>>()[..] else { panic!("{version}") };
    let listing = on("driver:bmg", NEWEST).args([COMMAND, "devices", "--library"]).arg(library()).exits_with(0);
    assert_has(&listing, format!("Driver:     {year}.{week} (build {build}), Level Zero 1."));
}
