//! Each of the emulator's checks finds a fault in a kernel that Intel's compiler built, and passes the kernel without it.

use harness::{DEBIAN, Run, assert_has, in_checkout, in_lab, made_once, on, program};
use std::os::unix::fs::symlink;
use std::process::Command;

/// The kernels of `ctest/planted/faults.cl`, each with words of its error and of the instruction that it names.
const FAULTS: [(&str, &str, &str); 16] = [
    ("load_beyond", "outside every allocation", "load.ugm"),
    ("store_beyond", "outside every allocation", "store.ugm"),
    ("store_before", "is outside", "store.ugm"),
    ("store_a_page_beyond", "outside every allocation", "store.ugm"),
    ("prefetch_beyond", "outside every allocation", "rd:0; load.ugm"),
    ("slm_beyond", "outside the 1024 bytes of SLM", "store.slm"),
    ("misaligned_vector", "not aligned to 4 bytes", "store.ugm.d32x4"),
    ("misaligned_block", "not aligned to 4 bytes", "load.ugm.d32x16t"),
    ("read_races_with_write", "a race in SLM: another thread read", "store.slm"),
    ("writes_race", "a race in SLM: another thread wrote", "store.slm"),
    ("atomic_races_with_read", "a race in SLM: another thread read", "atomic_"),
    ("ends_before_barrier", "not all threads reach this barrier: thread 3 has ended", "sync.bar"),
    ("unknown_register", "is not emulated", "tm0"),
    ("block_2d_misaligned", "the base is aligned to 64 bytes", "load_block2d"),
    ("block_2d_too_narrow", "the matrix is 64 bytes to 16 MiB wide", "load_block2d"),
    ("block_2d_beyond", "outside every allocation", "load_block2d"),
];

fn launcher() -> String {
    made_once("planted/launch", |path| {
        // The other headers of sid belong to its C library.
        let headers = tempfile::tempdir().unwrap();
        symlink(in_lab("sid/usr/include/level_zero"), headers.path().join("level_zero")).unwrap();
        let mut compile =
            program("cc").with(["-Wall", "-Wextra", "-Werror", "-Wl,--allow-shlib-undefined", "-o", path]);
        compile.arg("-isystem").arg(headers.path()).arg(in_checkout("ctest/planted/launch.c"));
        compile.arg(in_lab("sid-links/gpu/libze_loader.so")).succeeds();
    })
}

fn launch(chip: &str, device: &str, wrong: bool) -> Command {
    let binary = made_once(&format!("planted/{chip}"), |path| {
        let mut compile =
            on(&format!("driver:{chip}"), DEBIAN).with(["ocloc", "compile", "-device", device, "-o", path]);
        compile.arg("-file").arg(in_checkout("ctest/planted/faults.cl")).succeeds();
    });
    on(&format!("emu:{chip}"), DEBIAN).with([launcher(), binary, u8::from(wrong).to_string()])
}

fn each_fault_is_found(chip: &str, device: &str, has_2d_blocks: bool) {
    let faults: Vec<_> = FAULTS.iter().filter(|(name, ..)| has_2d_blocks || !name.starts_with("block_2d")).collect();
    let right = launch(chip, device, false).with(faults.iter().map(|(name, ..)| name)).succeeds();
    assert_eq!(right.emulated().launches().len(), faults.len());
    assert_has(&right.stdout, "read_races_with_write 0x3f\nwrites_race 0x1\natomic_races_with_read 0x40\n");

    for (name, error, instruction) in faults {
        let text = launch(chip, device, true).with([name]).exits_with(70);
        assert_has(&text, format!("xe-emulator: kernel {name}, in group [0, 0, 0], thread "));
        assert_has(&text, error);
        assert_has(&text, instruction);
    }

    let new = launch(chip, device, false).with(["new_memory", "new_slm"]).succeeds();
    assert_eq!(new.stdout, "new_memory 0x7fff7fff\nnew_slm 0x7fff7fff\n");
}

#[test]
fn each_fault_is_found_on_xe2() {
    each_fault_is_found("bmg", "bmg-g21", true);
}

#[test]
fn each_fault_is_found_on_arc_a() {
    each_fault_is_found("dg2", "acm-g10", false);
}

#[test]
fn each_fault_is_found_on_meteor_lake() {
    each_fault_is_found("mtl", "mtl-h", false);
}
