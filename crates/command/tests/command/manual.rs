//! The manual pages and the completions that the `.deb` has.

use crate::support::COMMAND;
use harness::{Run, assert_has, program};
use std::fs;

#[test]
fn each_command_has_a_page_and_bash_completes_its_options() {
    let share = tempfile::tempdir().unwrap();
    program(COMMAND).arg("write-manual").arg(share.path()).succeeds();
    let read = |file: &str| fs::read_to_string(share.path().join(file)).unwrap();
    assert_has(&read("man/man1/ggml-sycl.1"), r"ggml\-sycl\-qualify(1)");
    assert_has(&read("man/man1/ggml-sycl-qualify.1"), r"\-\-quick");
    assert!(!share.path().join("man/man1/ggml-sycl-write-manual.1").exists());
    assert_has(&read("zsh/vendor-completions/_ggml-sycl"), "--batches");
    assert_has(&read("fish/vendor_completions.d/ggml-sycl.fish"), "batches");

    let complete = r#"source "$0"; COMP_WORDS=(ggml-sycl qualify --qu) COMP_CWORD=2
        $(complete -p ggml-sycl | grep -o '_ggml[^ ]*') ggml-sycl --qu qualify; echo "${COMPREPLY[*]}""#;
    let script = share.path().join("bash-completion/completions/ggml-sycl");
    assert_eq!(program("bash").args(["-c", complete]).arg(script).succeeds().stdout, "--quick\n");
}
