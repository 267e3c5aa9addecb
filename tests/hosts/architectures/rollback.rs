//! Hybrid models whose drafts are rolled back, and whose sequences are copied and decoded together.

use super::assert_wholly_on_the_device;
use super::outputs::{assert_agree, vectors};
use harness::{NEWEST, Run, c_program, on};
use tempfile::TempDir;

fn matches_the_cpu(architecture: &str) {
    let folder = TempDir::new().unwrap();
    let folder_name = folder.path().display().to_string();
    // With the default weights, a wrong state changes the logits less than rounding does. With these it gives errors
    // of 1e-3 and more, and rounding less than 1e-7.
    let writing = ["test-llama-archs", "-a", &format!("^{architecture}$"), "-s", "1", "-d", "0.4", "-o", &folder_name];
    on("host", NEWEST).with(writing).succeeds();
    let program = c_program("rollback", NEWEST, &["-Wno-deprecated-declarations"]);

    for snapshots in ["0", "3"] {
        let command = [&program, &format!("{folder_name}/{architecture}-dense.gguf"), snapshots];
        let reference = on("host", NEWEST).with(command).succeeds();
        let outcome = on("emu:bmg", NEWEST).with(["GGML_SYCL_DEBUG=1"]).with(command).succeeds();
        assert_agree(&format!("{architecture}, {snapshots} snapshots"), &vectors(&outcome), &vectors(&reference), 1e-5);
        // Only a recurrence that writes several sequences' states to the cache itself has the last of these.
        assert_wholly_on_the_device(&outcome, &["ssm_conv_state", "recurrence", "copy_displaced_states"]);
        assert!(!outcome.log().has_launched("ssm_conv"), "a convolution did not take its state");
    }
}

#[test]
fn a_delta_net_rolls_back_and_runs_several_sequences_as_on_the_cpu() {
    matches_the_cpu("qwen35");
}

#[test]
fn mamba_rolls_back_and_runs_several_sequences_as_on_the_cpu() {
    matches_the_cpu("nemotron_h");
}
