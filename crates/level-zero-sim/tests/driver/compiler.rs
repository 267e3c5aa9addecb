//! OpenCL C to SPIR-V.

use std::io::Write;
use std::process::{Command, Stdio};

/// The kernels that most tests share.
pub fn kernels() -> Vec<u8> {
    compile(include_str!("kernels.cl"))
}

pub fn compile(source: &str) -> Vec<u8> {
    // The translator reads only bitcode of its own LLVM version.
    let version = (15..=30)
        .find(|version| ["clang", "llvm-spirv"].iter().all(|tool| is_installed(&format!("{tool}-{version}"))))
        .expect("the tests need clang-N and llvm-spirv-N, for an N of 15 or more");

    let mut clang = Command::new(format!("clang-{version}"));
    clang.args("-x cl -cl-std=CL2.0 -target spir64 -O2 -emit-llvm -c - -o -".split(' '));
    if version == 15 {
        clang.args(["-Xclang", "-no-opaque-pointers"]);
    }
    let bitcode = filter(&mut clang, source.as_bytes());
    filter(Command::new(format!("llvm-spirv-{version}")).args(["--spirv-max-version=1.2", "-", "-o", "-"]), &bitcode)
}

fn is_installed(tool: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap()).any(|folder| folder.join(tool).exists())
}

fn filter(command: &mut Command, input: &[u8]) -> Vec<u8> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{command:?} failed");
    output.stdout
}
