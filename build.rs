//! Compiles the kernels in `spirv/`, writes the tables that describe them to Rust, and sets the link options.

#[path = "build/compiler.rs"]
mod compiler;
#[path = "build/modules.rs"]
mod modules;
#[path = "build/tables.rs"]
mod tables;

use std::{env, fs, path::PathBuf, thread};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn main() {
    println!("cargo::rerun-if-changed=spirv");
    println!("cargo::rerun-if-env-changed=CLANG");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libggml-sycl.so");
    // Hosts close plug-ins, while our objects and the drivers' threads live on.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");

    if let Err(error) = build_kernels() {
        error.to_string().lines().for_each(|line| println!("cargo::error={line}"));
    }
}

fn build_kernels() -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let compiler = compiler::Compiler::find()?;
    println!("cargo::rustc-env=KERNEL_CLANG={}", compiler.clang);
    let modules = modules::all()?;
    let jobs: usize = env::var("NUM_JOBS")?.parse()?;

    thread::scope(|scope| {
        let share = |job| modules.iter().skip(job).step_by(jobs).try_for_each(|module| compiler.compile(module, &out));
        let workers: Vec<_> = (0..jobs).map(|job| scope.spawn(move || share(job))).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("a kernel build panicked"))
    })?;
    Ok(fs::write(out.join("kernels.rs"), tables::generate(&modules, &out)?)?)
}
