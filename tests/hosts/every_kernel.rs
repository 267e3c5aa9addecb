//! Intel's compiler builds every module of the library for every chip, and where there is an emulator each gives the
//! CPU's results.

use harness::{NEWEST, Outcome, Run, Variant, c_program, on};
use std::collections::HashSet;
use std::process::Command;
use tempfile::TempDir;

/// These kernels only serve those that use the matrix units.
const HELPERS_OF_THE_MATRIX_UNITS: [&str; 3] = ["src1_to_f16", "abs_max", "row_gains"];

/// One kernel, built for one format.
struct Module {
    /// Written as by [`Variant::module`].
    name: String,
    spirv_hash: &'static str,
    needs_matrix_units: bool,
}

/// Reads the table that `build/tables.rs` writes, which has a line for each kernel and then one for each of its modules.
fn modules() -> Vec<Module> {
    fn field(line: &'static str, name: &str) -> &'static str {
        let Some((_, rest)) = line.split_once(name) else { panic!("no {name:?} in {line:?}") };
        rest.split(',').next().unwrap().trim_start_matches("Some(").trim_matches(['"', ')'])
    }

    let mut modules = Vec::new();
    let mut kernel = "";
    for line in include_str!(concat!(env!("OUT_DIR"), "/tables.rs")).lines() {
        if line.starts_with("Description {") {
            kernel = field(line, " name: ");
        } else if line.starts_with("Module {") {
            let format = field(line, " format: ").replace("None", "float");
            let needs_matrix_units = kernel.contains("_xmx") || HELPERS_OF_THE_MATRIX_UNITS.contains(&kernel);
            modules.push(Module {
                name: format!("{kernel} {format}"),
                spirv_hash: field(line, " spirv: Packed { hash: "),
                needs_matrix_units,
            });
        }
    }
    modules
}

/// Every module that the chip can use must be among those that the runs compiled.
fn assert_reached_all(outcomes: &[Outcome], chip: &str, has_matrix_units: bool) {
    let compiled: Vec<_> = outcomes.iter().flat_map(|outcome| outcome.log().compiled()).collect();
    let names: HashSet<_> = compiled.iter().map(Variant::module).collect();

    let usable = modules().into_iter().filter(|module| has_matrix_units || !module.needs_matrix_units);
    // Xe-LP lacks the registers for these.
    let usable = usable.filter(|module| chip != "tgllp" || !module.name.starts_with("delta_net_"));
    let (built, others): (Vec<_>, Vec<_>) = usable.partition(|module| names.contains(&module.name));
    assert!(built.len() > 200);
    // Formats with the same fields have the same code for reordering, which is compiled once.
    let has_twin = |module: &Module| built.iter().any(|other| other.spirv_hash == module.spirv_hash);
    let missed: Vec<_> = others.iter().filter(|module| !has_twin(module)).map(|module| &module.name).collect();
    assert!(missed.is_empty(), "ctest/every_kernel.c does not reach {missed:?} on {chip}");
    println!("{chip}: {} modules in {} variants", built.len(), compiled.len());
}

fn run(place: &str, cache: &TempDir, setting: &str, program: &str) -> Command {
    let cache = format!("SYCL_CACHE_DIR={}", cache.path().display());
    on(place, NEWEST).with(["GGML_SYCL_DEBUG=1", &cache, setting, &c_program(program, NEWEST, &[])])
}

fn builds_every_module(chip: &str, has_matrix_units: bool) {
    let cache = TempDir::new().unwrap();
    let run = |setting| run(&format!("driver:{chip}"), &cache, setting, "every_kernel").with(["unchecked"]);
    // No kernel runs here, so the start-up check gets as far as its wrong answer.
    let check = run("GGML_SYCL_SELF_CHECK=1").fails();
    assert!(check.log().says("the start-up check computed"), "{}", check.stderr);
    let outcomes = [check, run("GGML_SYCL_ENABLE_XMX=1").succeeds(), run("GGML_SYCL_ENABLE_XMX=0").succeeds()];
    assert_reached_all(&outcomes, chip, has_matrix_units);
}

fn runs_every_module(chip: &str, has_matrix_units: bool) {
    let cache = TempDir::new().unwrap();
    let run = |setting, program| run(&format!("emu:{chip}"), &cache, setting, program).succeeds();
    let mut outcomes = vec![run("GGML_SYCL_ENABLE_XMX=0", "every_kernel"), run("GGML_SYCL_ENABLE_XMX=0", "quantizing")];
    outcomes.extend(has_matrix_units.then(|| run("GGML_SYCL_ENABLE_XMX=1", "every_kernel")));
    assert_reached_all(&outcomes, chip, has_matrix_units);

    let launches = outcomes.iter().flat_map(|outcome| outcome.emulated().launches());
    let executed: HashSet<_> = launches.map(|launch| launch.module).collect();
    assert_eq!(executed.len(), outcomes.iter().map(|outcome| outcome.log().compiled().len()).sum::<usize>());
    outcomes.iter().for_each(|outcome| crate::emulated::assert_slm_is_small(outcome.emulated()));
}

macro_rules! chips {
    ($name:ident, $test:ident, $($chip:ident: $has_matrix_units:literal),*) => {
        mod $name {
            $(#[test]
            #[ignore = "only with --long"]
            fn $chip() {
                super::$test(stringify!($chip), $has_matrix_units);
            })*
        }
    };
}

chips!(every_module_gives_the_cpus_results_on, runs_every_module, bmg: true, lnl: true, dg2: true, mtl: false);
chips!(intels_compiler_builds_every_module_for, builds_every_module, ptl: true, tgllp: false);
