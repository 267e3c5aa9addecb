//! OpenCL C to SPIR-V.

use std::io::Write;
use std::process::{Command, Stdio};

/// The kernels that most tests share.
pub fn kernels() -> Vec<u8> {
    compile(include_str!("kernels.cl"))
}

pub fn compile(source: &str) -> Vec<u8> {
    // Without it, llvm-spirv 19 refuses the integer dot product, and clang 22 turns it into a plain multiplication.
    const EXTENSIONS: &str = "--spirv-ext=+SPV_KHR_integer_dot_product";

    // The translator reads only bitcode of its own LLVM version. From 22 on, clang needs none.
    let has_translator = |version| is_installed(&format!("llvm-spirv-{version}"));
    let version = (15..=30)
        .find(|&version| is_installed(&format!("clang-{version}")) && (version >= 22 || has_translator(version)))
        .expect("the tests need clang-N for an N of 15 or more and, before 22, llvm-spirv-N");

    let mut clang = Command::new(format!("clang-{version}"));
    clang.args("-x cl -cl-std=CL2.0 -O2 -c - -o -".split(' '));
    if !has_translator(version) {
        clang.args(["-target", "spirv64v1.2", "-fintegrated-objemitter", "-mllvm", EXTENSIONS]);
        return filter(&mut clang, source.as_bytes());
    }
    if version == 15 {
        clang.args(["-Xclang", "-no-opaque-pointers"]);
    }
    let bitcode = filter(clang.args(["-target", "spir64", "-emit-llvm"]), source.as_bytes());
    let mut translator = Command::new(format!("llvm-spirv-{version}"));
    filter(translator.args(["--spirv-max-version=1.2", EXTENSIONS, "-", "-o", "-"]), &bitcode)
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
