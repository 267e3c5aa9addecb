//! Generated files are as their generators would write them today.

use harness::{HOSTS, Run, c_program, in_checkout, on};
use std::{env, fs};

#[test]
fn the_header_is_what_cbindgen_writes() {
    let config = cbindgen::Config::from_root_or_default(in_checkout(""));
    let bindings = cbindgen::Builder::new().with_config(config).with_src(in_checkout("src/lib.rs")).generate().unwrap();
    let path = in_checkout("include/ggml-sycl.h");
    if env::var_os("UPDATE_GENERATED").is_some() {
        bindings.write_to_file(&path);
    }
    let mut written = Vec::new();
    bindings.write(&mut written);
    assert!(fs::read(path).unwrap() == written, "run `UPDATE_GENERATED=1 scripts/test header`");
}

#[test]
fn the_codebooks_are_every_hosts() {
    for host in HOSTS {
        let program = c_program("codebooks", host, &[]);
        let names = on("host", host).with([&program]).succeeds().stdout;
        assert_eq!(names.lines().count(), 7);
        for name in names.lines() {
            let ours = fs::read_to_string(in_checkout(&format!("spirv/quant/tables/{name}.h"))).unwrap();
            assert!(on("host", host).with([&program, name]).succeeds().stdout == ours, "{name}, ggml {host}");
        }
    }
}
