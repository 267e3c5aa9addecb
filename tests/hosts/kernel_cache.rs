//! The kernel cache as a host meets it: damaged, stale, shared or impossible to write.

use harness::{DEBIAN, Outcome, Run, c_program, on};
use std::{fs, path::Path, thread};
use tempfile::TempDir;

/// The start-up check, and the program's one node.
const KERNELS: usize = 2;

fn run(folder: &Path, settings: &[&str], arguments: &[&str]) -> Outcome {
    let program = c_program("square", DEBIAN, &[]);
    let run = on("sim:bmg", DEBIAN).with(["GGML_SYCL_DEBUG=1", &format!("SYCL_CACHE_DIR={}", folder.display())]);
    let outcome = run.with(settings).with([&program]).with(arguments).succeeds();
    assert_eq!(outcome.sim().launches_of("elementwise"), 1);
    assert_eq!(outcome.log().simulator_errors(), [""; 0], "the driver was given a damaged kernel");
    outcome
}

fn compiled(folder: &Path, settings: &[&str]) -> usize {
    run(folder, settings, &[]).log().compiled().len()
}

#[test]
fn kernels_are_compiled_again_only_after_damage_or_a_new_driver() {
    let home = TempDir::new().unwrap();
    // These processes write the same files at once.
    thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(|| compiled(home.path(), &[]))));
    assert_eq!(compiled(home.path(), &[]), 0);

    let files: Vec<_> = fs::read_dir(home.path().join("ggml-sycl")).unwrap().map(|file| file.unwrap().path()).collect();
    let [mut cut, mut flipped] = [0, 1].map(|index| fs::read(&files[index]).unwrap());
    cut.truncate(cut.len() / 2);
    flipped[100] ^= 1;
    files.iter().zip([cut, flipped]).for_each(|(file, contents)| fs::write(file, contents).unwrap());
    assert_eq!([files.len(), compiled(home.path(), &[]), compiled(home.path(), &[])], [KERNELS, KERNELS, 0]);

    assert_eq!(compiled(home.path(), &["ZE_SIM_API_VERSION=1.5"]), KERNELS);
}

#[test]
fn a_cache_that_cannot_be_written_costs_one_warning() {
    let home = TempDir::new().unwrap();
    fs::write(home.path().join("file"), "").unwrap();
    // Not even root can write in /proc.
    for (folder, arguments, cause) in [
        (Path::new("/proc/sys"), &[][..], "No such file or directory"),
        (&home.path().join("file"), &[], "Not a directory"),
        (home.path(), &["1000"], "file too large"),
    ] {
        // The last case limits the size of files. By then the earlier ones have filled the simulated driver's own cache.
        let outcome = run(folder, &[], arguments);
        let warnings = outcome.log().messages_with("cannot keep compiled kernels in ");
        assert!(matches!(warnings[..], [one] if one.contains(cause) && one.contains("SYCL_CACHE_DIR")), "{warnings:?}");
    }
}
