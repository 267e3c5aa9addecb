//! ggml's own `test-backend-ops` through `scripts/ops`, and the checks of `ctest/` for what it leaves out.

use crate::run::{CProgram, DEBIAN, HOSTS, NEWEST, ROOT, Run, first_number, is_long, lines_after, succeed};
use std::collections::HashSet;
use std::{fs, path::Path, process::Command};
use tempfile::TempDir;

const SEED: &str = "20261225";
/// The short run leaves out cases with a size beyond this, which take the CPU device seconds each.
const LARGEST_SHORT_SIZE: &str = "1100";

fn ops_script(host: &str) -> Command {
    let mut command = Command::new(format!("{ROOT}/scripts/ops"));
    command.env("GGML_HOST", host);
    command
}

/// Runs every case, or in the short run `sample` of each op. Gives the number that passed, and the report.
fn suite(place: &str, host: &str, sample: u32, options: &[&str]) -> (u32, String) {
    let (mut command, folder) = (ops_script(host), TempDir::new().unwrap());
    command.args(["suite", place, "--seed", SEED]).args(options);
    if !is_long() {
        command.args(["--sample", &sample.to_string(), "--largest", LARGEST_SHORT_SIZE]);
        command.arg("--journal").arg(folder.path().join("journal"));
    }
    let report = succeed(&mut command).stdout;
    (first_number(report.lines().last().unwrap()) as u32, report)
}

#[test]
fn the_manual_says_which_cases_we_take_and_they_are_enough() {
    let report = succeed(ops_script(NEWEST).arg("support")).stdout;
    let share = |row| {
        let counts = lines_after(&report, row)[0].replace(',', "");
        let (all, ours) = counts.split_once('|').unwrap();
        first_number(ours) / first_number(all)
    };
    assert!(share("| That the CPU backend takes |") >= 0.99, "{report}");
    assert_eq!(share("| That upstream takes |"), 1.0, "{report}");
}

#[test]
fn the_newest_hosts_suite_passes() {
    let (passed, _) = suite("cpu", NEWEST, 4, &[]);
    assert!(passed > if is_long() { 20_000 } else { 500 }, "{passed}");
}

#[test]
fn more_of_its_products_and_attention_pass() {
    let (passed, _) = suite("cpu", NEWEST, 24, &["--only", r"(MUL_MAT|MUL_MAT_ID|FLASH_ATTN_EXT)\("]);
    assert!(passed >= 72, "{passed}");
}

#[test]
fn the_oldest_hosts_suite_passes_on_level_zero() {
    let (passed, _) = suite("sim:dg2", HOSTS[0], 1, &[]);
    assert!(passed > if is_long() { 12_000 } else { 90 }, "{passed}");
}

#[test]
fn the_cases_that_the_cpu_declines_pass_against_copies() {
    let (passed, _) = suite("cpu", NEWEST, 10, &["--beyond-cpu"]);
    assert!(passed > if is_long() { 2_000 } else { 30 }, "{passed}");
}

#[test]
fn every_op_is_right_on_the_views_that_it_takes() {
    let (_, near) = suite("cpu", NEWEST, 2, &["--views", "near"]);
    // That op has no source.
    assert_eq!(lines_after(&near, "ops that took none:"), [" ARANGE"]);
    let (passed, far) = suite("cpu", NEWEST, 1, &["--views", "far"]);
    assert!(first_number(lines_after(&far, "operands as views:")[0]) > passed.into(), "{far}");
}

#[test]
fn convolutions_pass_on_the_matrix_units() {
    // The 256 x 256 image goes in several pieces.
    let cases = r"^(ne_input=.(19,17|256,256,192)|N=2,IC=8,ID=5,IH=11).*type_kernel=f16(?!.*cwhn=1)";
    let program = ["test-backend-ops", "-b", "SYCL0", "-o", "CONV_2D,CONV_3D", "-p", cases];
    let outcome = Run::on("sim:dg2", NEWEST).with(program).succeeds();
    assert!(outcome.stdout.contains(" 5/5 tests passed"), "{}", outcome.stdout);
    assert!(outcome.count("kernel.im2col") > 20 && outcome.count("kernel.convolve") == 0);
}

/// The lines that `ctest/random_nodes.c` prints, one for each node.
fn drawn(place: &str, kind: &str, count: usize) -> Vec<String> {
    let program = CProgram::build("random_nodes", NEWEST, &[]);
    let outcome = Run::on(place, NEWEST).with([&program.path, SEED, &count.to_string(), kind]).succeeds();
    let passed: Vec<_> = outcome.stdout.lines().filter(|line| line.contains(": passed")).map(str::to_owned).collect();
    assert_eq!(passed.len(), count);
    passed
}

#[test]
fn products_of_drawn_shapes_strides_and_types_match_the_cpu() {
    for place in ["cpu", "sim:bmg"] {
        let products = drawn(place, "matmul", if is_long() { 600 } else { 30 });
        let has_four_dimensions_of_views = |line: &&String| !line.contains(",1]") && line.ends_with("2 views");
        assert!(products.iter().filter(has_four_dimensions_of_views).count() >= 5, "{products:#?}");
    }
}

#[test]
fn the_ops_that_the_suite_lacks_match_the_cpu() {
    drawn("cpu", "others", if is_long() { 1200 } else { 60 });
}

#[test]
fn quantizing_loses_little_more_than_on_the_host() {
    let program = CProgram::build("quantizing", NEWEST, &[]);
    assert_eq!(Run::on("cpu", NEWEST).with([&program.path]).succeeds().stdout.lines().count(), 25);
}

#[test]
#[ignore = "only with --long"]
fn large_tensors_and_long_contexts_are_right() {
    let program = CProgram::build("large", DEBIAN, &["-O2".into()]);
    assert_eq!(lines_after(&Run::on("cpu", DEBIAN).with([&program.path]).succeeds().stdout, " passed").len(), 6);
}

/// The name, as `KERNEL FORMAT`, and the code of each module that a chip with or without matrix units has a use for.
fn modules(has_matrix_units: bool) -> Vec<(String, Vec<u8>)> {
    let table = include_str!(concat!(env!("OUT_DIR"), "/kernels.rs"));
    let paths =
        lines_after(table, "include_bytes!(").into_iter().map(|rest| Path::new(rest.split('"').nth(1).unwrap()));
    let usable = paths.filter_map(|path| match path.file_stem()?.to_str()?.split('-').collect::<Vec<_>>()[..] {
        ["sum_splits" | "peak" | "row_gains", _] | [_, _, _] if !has_matrix_units => None,
        [kernel, format, ..] => Some((format!("{kernel} {format}"), fs::read(path).unwrap())),
        _ => panic!("{} is not named as modules are", path.display()),
    });
    usable.collect()
}

fn builds_every_module(chip: &str, has_matrix_units: bool) {
    let (program, cache) = (CProgram::build("every_kernel", NEWEST, &[]), TempDir::new().unwrap());
    let settings = ["GGML_SYCL_DEBUG=1".to_owned(), format!("SYCL_CACHE_DIR={}", cache.path().display())];
    let run = || Run::on(&format!("driver:{chip}"), NEWEST).with(&settings);
    // No kernel runs here, so the start-up check gets as far as its wrong answer.
    let check = run().with(["GGML_SYCL_SELF_CHECK=1", &program.path]).exits_with_an_error();
    assert!(check.contains("the start-up check computed"), "{check}");
    let graph = |xmx| run().with([&format!("GGML_SYCL_ENABLE_XMX={xmx}"), &program.path]).succeeds().stderr;
    let log = [check, graph(1), graph(0)].concat();

    let name_in = |line: &str| {
        let mut words = line.split(' ').skip(1).filter(|word| !word.contains('='));
        format!("{} {}", words.next().unwrap(), words.next().unwrap_or("float"))
    };
    let names: HashSet<_> = lines_after(&log, "ggml-sycl: compiling ").into_iter().map(name_in).collect();
    let (built, others): (Vec<_>, Vec<_>) =
        modules(has_matrix_units).into_iter().partition(|(name, _)| names.contains(name));
    assert!(built.len() > 200);
    // Formats with the same fields have the same code for reordering, which is built once.
    for (name, code) in others {
        assert!(built.iter().any(|(_, other)| *other == code), "ctest/every_kernel.c does not reach {name} on {chip}");
    }
}

macro_rules! chips {
    ($($chip:ident: $has_matrix_units:literal),*) => {
        mod intels_compiler_builds_every_module_for {
            $(#[test]
            #[ignore = "only with --long"]
            fn $chip() {
                super::builds_every_module(stringify!($chip), $has_matrix_units);
            })*
        }
    };
}

chips!(bmg: true, lnl: true, ptl: true, dg2: true, mtl: false, tgllp: false);
