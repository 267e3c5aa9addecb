//! Python's packages and the hook.

use crate::support::*;
use harness::{Run, assert_has};
use std::fs;

#[test]
fn uninstall_works_after_the_host_has_been_removed() {
    let host = Host::python();
    let packages = host.folder.ancestors().nth(2).unwrap();
    ggml_sycl("install", &host.root).exits_with(0);
    fs::remove_dir_all(packages.join("llama_cpp")).unwrap();
    assert_has(&ggml_sycl("uninstall", &host.root).exits_with(1), "name the folder that holds");
    ggml_sycl("uninstall", packages).exits_with(0);
    assert_eq!(snapshot(packages), [].into());
}
