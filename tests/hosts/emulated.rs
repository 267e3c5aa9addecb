//! What Intel's compiler makes of the kernels gives the CPU's results, on the emulator under Intel's driver.

use harness::{Emulated, NEWEST, Run, assert_has, is_long, model, on, op_suite};

/// Beyond 32 KiB, Intel's compiler gets some addresses wrong. See `docs/architecture.md`. The tiled kernels of attention
/// have more, in parameters whose offsets their lowering bounds.
pub fn assert_slm_is_small(emulated: &Emulated) {
    for launch in emulated.launches() {
        let has_local_parameters =
            ["flash_attn_xmx", "flash_attn_tile", "delta_net_xmx"].contains(&launch.kernel.as_str());
        assert!(has_local_parameters || launch.slm_per_group <= 32 << 10, "{launch:?}");
    }
}

fn smollm2_gives_the_cpus_tokens(chip: &str, has_matrix_units: bool) {
    const PROMPT: &str =
        "The capital of France is Paris, and that of Italy is Rome. The capital of Germany, of course, is";
    let file = model("smol-q4_k_m.gguf");
    let complete = |place: &str| {
        // The prompt is one batch for the half floats, and then a narrow one.
        let options = "-b 17 -n 2 --temp 0 -c 256 -no-cnv --no-warmup -fit off -v".split(' ');
        on(place, NEWEST).with(["llama-completion", "-m", &file, "-p", PROMPT]).with(options).succeeds()
    };
    let outcome = complete(&format!("emu:{chip}"));
    assert_eq!(outcome.stdout, complete("host").stdout);
    assert_has(&outcome.stdout, "is Berlin");
    assert_has(&outcome.stderr, "/    23 tokens");

    outcome.assert_ran_smollm2_on_the_device();
    let emulated = outcome.emulated();
    for kernel in ["self_check", "mul_mat_vec_q", "flash_attn_vec"] {
        assert!(emulated.total(kernel, "instructions") > 0, "{kernel} never ran");
    }
    // The self-check alone has a few hundred.
    let dpas = ["mul_mat_xmx", "flash_attn_xmx"].map(|kernel| emulated.total(kernel, "dpas"));
    assert_eq!(dpas.map(|count| count > 5000), [has_matrix_units; 2], "{dpas:?}");
    assert_eq!(emulated.total("mul_mat_vec_xmx", "dpas") > 5000, has_matrix_units);
    assert_eq!(emulated.total("mul_mat_q", "instructions") == 0, has_matrix_units);
    assert_slm_is_small(emulated);
}

#[test]
fn smollm2_gives_the_cpus_tokens_on_xe2() {
    smollm2_gives_the_cpus_tokens("bmg", true);
}

#[test]
fn smollm2_gives_the_cpus_tokens_on_arc_a() {
    smollm2_gives_the_cpus_tokens("dg2", true);
}

#[test]
fn smollm2_gives_the_cpus_tokens_on_meteor_lake() {
    smollm2_gives_the_cpus_tokens("mtl", false);
}

/// `scripts/ops` chooses the cases from the commit.
fn sample_passes(chip: &str, ops: &[&str], size: u64) -> u64 {
    let suite = op_suite(&format!("emu:{chip}"), NEWEST, &[ops, &["--quick", "--sample", &size.to_string()]].concat());
    assert!(suite.emulated().launches().len() as u64 >= suite.passed());
    assert_slm_is_small(suite.emulated());
    suite.passed()
}

fn matmuls_and_attention_pass(chip: &str) {
    let size = if is_long() { 150 } else { 12 };
    assert!(sample_passes(chip, &["--ops", "MUL_MAT,MUL_MAT_ID,FLASH_ATTN_EXT"], size) >= 3 * size);
}

#[test]
fn matmuls_and_attention_pass_on_xe2() {
    matmuls_and_attention_pass("bmg");
}

#[test]
fn matmuls_and_attention_pass_on_arc_a() {
    matmuls_and_attention_pass("dg2");
}

#[test]
#[ignore = "only with --long"]
fn every_op_passes() {
    for chip in ["bmg", "dg2", "mtl"] {
        assert!(sample_passes(chip, &[], 8) > 1000);
    }
}

/// With a little more SLM than 32 KiB, this kernel's reductions were outside it on Xe2.
#[test]
fn top_k_stays_inside_its_slm() {
    let cases = "TOP_K(type=f32,ne=[1035,1,2,1],k=15,ties=1),TOP_K(type=f32,ne=[8203,1,2,1],k=1,ties=1)";
    let outcome = on("emu:bmg", NEWEST).with(["test-backend-ops", "-b", "SYCL0", "-o", cases]).succeeds();
    assert_eq!(outcome.cases().passed.len(), 2);
    assert!(outcome.emulated().total("top_k", "slm_bytes") > 0);
    assert_slm_is_small(outcome.emulated());
}
