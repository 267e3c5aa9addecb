//! Compiles the kernels in `spirv/`, generates their Rust launchers from their declarations, and sets the link options.

#[path = "build/cache.rs"]
mod cache;
#[path = "build/compiler.rs"]
mod compiler;
#[path = "build/interface.rs"]
mod interface;
#[path = "build/kernel.rs"]
mod kernel;
#[path = "build/launchers.rs"]
mod launchers;
#[path = "build/tables.rs"]
mod tables;

use cache::Cache;
use compiler::Compiler;
use kernel::Kernel;
use rayon::prelude::*;
use std::{env, fs, path::PathBuf};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const SOURCES: &str = "spirv";

fn main() {
    println!("cargo::rerun-if-changed={SOURCES}");
    println!("cargo::rerun-if-env-changed=CLANG");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libggml-sycl.so");
    // Applications close plug-ins, while our objects and the drivers' threads live on.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");

    if let Err(error) = build_kernels() {
        error.to_string().lines().for_each(|line| println!("cargo::error={line}"));
    }
}

fn build_kernels() -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let (compiler, cache) = (Compiler::new()?, Cache::beside(&out)?);
    println!("cargo::rustc-env=KERNEL_CLANG={}", compiler.clang);
    rayon::ThreadPoolBuilder::new().num_threads(env::var("NUM_JOBS")?.parse()?).build_global()?;

    let mut files: Vec<_> = glob::glob(&format!("{SOURCES}/**/*.cl"))?.collect::<std::result::Result<_, _>>()?;
    files.sort_by(|a, b| a.file_name().cmp(&b.file_name()));
    let build = |file: &PathBuf| {
        Kernel::build(file, &compiler, &cache, &out).map_err(|error| format!("{}: {error}", file.display()).into())
    };
    let kernels: Vec<Kernel> = files.par_iter().map(build).collect::<Result<_>>()?;

    fs::write(out.join("launchers.rs"), launchers::generate(&kernels)?)?;
    fs::write(out.join("tables.rs"), tables::generate(&kernels)?)?;
    Ok(())
}
