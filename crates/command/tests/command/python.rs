//! Python's packages and the hook.

use crate::support::*;
use harness::{Run, assert_has, in_checkout, in_lab, library, newest_host, program};
use std::fs;
use std::path::Path;
use std::process::Command;

/// Adds the little of pywhispercpp that concerns us: a module, and a ggml that is renamed as auditwheel does it.
fn add_pywhispercpp(host: &Host) {
    let packages = host.site_packages();
    let folder = packages.join("pywhispercpp.libs");
    fs::create_dir_all(&folder).unwrap();
    let libraries = [
        (in_lab("linked-cpu/libggml.so.1.0.0"), "libggml.so.1", "libggml-0123abcd.so.1.0.0"),
        (newest_host().join("libggml-base.so.1"), "libggml-base.so.1", "libggml-base-4567cdef.so.1.0.0"),
        (newest_host().join("libggml-cpu.so"), "libggml-cpu.so", "libggml-cpu-89abcdef.so"),
    ];
    let patch = |file: &Path, change: &[&str]| program("patchelf").args(change).arg(file).exits_with(0);
    for (source, _, name) in &libraries {
        let copy = folder.join(name);
        fs::copy(source, &copy).unwrap();
        patch(&copy, &["--set-soname", name]);
        patch(&copy, &["--set-rpath", "$ORIGIN"]);
        for (_, old, new) in &libraries {
            patch(&copy, &["--replace-needed", old, new]);
        }
    }
    let mut compile = program("cc");
    compile.args(["-shared", "-fPIC", "-Wl,--no-as-needed,-rpath,$ORIGIN/pywhispercpp.libs"]);
    compile.arg(in_checkout("ctest/empty_module.c")).arg(folder.join(libraries[0].2));
    compile.arg("-o").arg(packages.join("_pywhispercpp.so")).exits_with(0);
}

fn python(host: &Host, code: &str) -> Command {
    unaided("sim:bmg", host.root.join("bin/python3")).with(["-c", code])
}

/// A Python function that allocates on the SYCL0 of a ggml, and gives the address of that device.
const USE_SYCL0: &str = "
def use_sycl0(ggml):
    from ctypes import c_size_t, c_void_p
    def call(name, *arguments):
        function = getattr(ggml, 'ggml_backend_' + name)
        function.restype = c_void_p
        return c_void_p(function(*arguments))
    device = call('dev_by_name', b'SYCL0')
    assert device
    buffer = call('buft_alloc_buffer', call('dev_buffer_type', device), c_size_t(4096))
    assert call('buffer_get_size', buffer).value == 4096
    call('buffer_free', buffer)
    return device.value
";

#[test]
fn a_ggml_that_auditwheel_has_renamed_is_served() {
    let host = Host::environment("pywhispercpp.libs", &[]);
    add_pywhispercpp(&host);
    let before = snapshot(&host.root);
    let output = ggml_sycl("install", &host.root).exits_with(0);
    ["Found pywhispercpp of", "with ggml 1.0", SIMULATED].iter().for_each(|part| assert_has(&output, part));
    ggml_sycl("uninstall", &host.root).exits_with(0);
    assert_eq!(snapshot(&host.root), before);
}

#[test]
fn two_packages_with_a_ggml_each_get_a_device_each() {
    let host = Host::python();
    add_pywhispercpp(&host);
    ggml_sycl("install", &host.root).arg("--no-check").exits_with(0);
    for imports in ["llama_cpp, _pywhispercpp", "_pywhispercpp, llama_cpp"] {
        let handles = "llama_cpp.llama_cpp._lib, ctypes.CDLL(_pywhispercpp.__file__)";
        let code =
            format!("{USE_SYCL0}import ctypes, {imports}\nprint(len(set(map(use_sycl0, [{handles}]))), 'devices')");
        assert_has(&python(&host, &code).exits_with(0), "2 devices");
    }
}

#[test]
fn the_hook_imports_nothing_until_a_host_is_imported() {
    let host = Host::python();
    // Python itself imports a codec to read any such file.
    write(host.site_packages().join("other.pth"), "");
    let modules = || python(&host, "import json, sys; print(sorted(sys.modules))").exits_with(0);
    let before = modules();
    ggml_sycl("install", &host.root).arg("--no-check").exits_with(0);
    assert_eq!(modules(), before);
    assert_has(&python(&host, "import llama_cpp, sys; print(sorted(sys.modules))").exits_with(0), "'ggml_sycl'");
}

#[test]
fn install_leaves_the_wheels_files_to_pip() {
    let host = Host::python();
    let (package, source) = (host.site_packages().join("libggml_sycl"), in_checkout("crates/command/python"));
    ggml_sycl("install", &host.root).arg("--no-check").exits_with(0);
    write(package.join("__init__.py"), fs::read(source.join("hook.py")).unwrap());
    let line = fs::read_to_string(source.join("hook.pth")).unwrap().replace("\"ggml_sycl\"", "\"libggml_sycl\"");
    write(package.with_extension("pth"), line);
    fs::copy(library(), package.join("libggml-sycl.so")).unwrap();

    let before = snapshot(&package);
    let output = ggml_sycl("install", &host.root).exits_with(0);
    ["only pip changes that", SIMULATED].iter().for_each(|part| assert_has(&output, part));
    assert_eq!(snapshot(&package), before);
    // The earlier installation, which the wheel supersedes, is gone.
    assert_has(&ggml_sycl("uninstall", &host.root).exits_with(0), "nothing");
    assert!(!host.site_packages().join("ggml_sycl.pth").exists());
}

#[test]
fn what_the_first_release_installed_is_upgraded_or_uninstalled() {
    let host = Host::python();
    let (before, packages) = (snapshot(&host.root), host.site_packages());
    for upgrade in [false, true] {
        program("cp").arg("-rT").arg(in_checkout("tests/stored/python-installation")).arg(packages).exits_with(0);
        write(packages.join("ggml_sycl/libggml-sycl.so"), "our library");
        python(&host, "import sys; assert 'ggml_sycl' in sys.modules")
            .env_remove("PYTHONDONTWRITEBYTECODE")
            .exits_with(0);
        if upgrade {
            assert_has(&ggml_sycl("install", &host.root).exits_with(0), SIMULATED);
            python(&host, "import sys; assert 'ggml_sycl' not in sys.modules").exits_with(0);
        }
        assert_has(&ggml_sycl("uninstall", &host.root).exits_with(0), "Restored");
        assert_eq!(snapshot(&host.root), before);
    }
}

#[test]
fn uninstall_works_after_the_host_has_been_removed() {
    let host = Host::python();
    let packages = host.site_packages();
    ggml_sycl("install", &host.root).exits_with(0);
    fs::remove_dir_all(packages.join("llama_cpp")).unwrap();
    assert_has(&ggml_sycl("uninstall", &host.root).exits_with(1), "name the folder that holds");
    ggml_sycl("uninstall", packages).exits_with(0);
    assert_eq!(snapshot(packages), [].into());
}
