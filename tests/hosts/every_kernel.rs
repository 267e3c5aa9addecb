//! Intel's compiler builds every module of the library, for every chip.

use harness::{NEWEST, Run, Variant, c_program, on};
use std::collections::HashSet;
use tempfile::TempDir;

/// These kernels only serve those that use the matrix units.
const HELPERS_OF_THE_MATRIX_UNITS: [&str; 3] = ["split_k_reduce", "abs_max", "row_gains"];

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
            let is_built_per_width = field(line, " matrix_width: ") != "None";
            modules.push(Module {
                name: format!("{kernel} {format}"),
                spirv_hash: field(line, " spirv: Packed { hash: "),
                needs_matrix_units: is_built_per_width || HELPERS_OF_THE_MATRIX_UNITS.contains(&kernel),
            });
        }
    }
    modules
}

fn builds_every_module(chip: &str, has_matrix_units: bool) {
    let (program, cache) = (c_program("every_kernel", NEWEST, &[]), TempDir::new().unwrap());
    let run = |setting: &str| {
        let cache = format!("SYCL_CACHE_DIR={}", cache.path().display());
        on(&format!("driver:{chip}"), NEWEST).with(["GGML_SYCL_DEBUG=1", &cache, setting, &program])
    };
    // No kernel runs here, so the start-up check gets as far as its wrong answer.
    let check = run("GGML_SYCL_SELF_CHECK=1").fails();
    assert!(check.log().says("the start-up check computed"), "{}", check.stderr);
    let outcomes = [check, run("GGML_SYCL_ENABLE_XMX=1").succeeds(), run("GGML_SYCL_ENABLE_XMX=0").succeeds()];
    let compiled: Vec<_> = outcomes.iter().flat_map(|outcome| outcome.log().compiled()).collect();
    let names: HashSet<_> = compiled.iter().map(Variant::module).collect();

    let usable = modules().into_iter().filter(|module| has_matrix_units || !module.needs_matrix_units);
    let (built, others): (Vec<_>, Vec<_>) = usable.partition(|module| names.contains(&module.name));
    assert!(built.len() > 200);
    // Formats with the same fields have the same code for reordering, which is compiled once.
    for module in others {
        let has_twin = built.iter().any(|other| other.spirv_hash == module.spirv_hash);
        assert!(has_twin, "ctest/every_kernel.c does not reach {} on {chip}", module.name);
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
