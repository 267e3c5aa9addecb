//! The matrix units read a convolution's patches from a copy of its image.

use harness::{NEWEST, Outcome, Run, any_machine_code, c_program, is_long, kernel_report, on};
use tempfile::TempDir;

/// The program checks its own results.
fn convolutions(place: &str, form: &str, settings: &[&str]) -> Outcome {
    let program = c_program("convolutions", NEWEST, &[]);
    on(place, NEWEST).with(["GGML_SYCL_DEBUG=1"]).with(settings).with([&program, form]).succeeds()
}

fn assert_patches_are_not_written(place: &str, form: &str) {
    let outcome = convolutions(place, form, &[]);
    let cases = outcome.stdout.lines().count();
    let written_out = outcome.stdout.lines().filter(|name| name.starts_with("written out")).count();
    let launches = |kernel| outcome.log().launches_of(kernel).len();
    assert!(launches("mul_mat_xmx_patches") >= cases - written_out && launches("mul_mat_xmx") == written_out);
    assert!(written_out > 0 && launches("conv") == 0 && outcome.log().proofs("failed").is_empty());
}

#[test]
fn im2col_joins_its_matmul() {
    let places: &[&str] =
        if is_long() { &["sim:bmg", "sim:dg2", "emu:bmg", "emu:dg2"] } else { &["emu:bmg", "sim:dg2"] };
    places.iter().for_each(|place| assert_patches_are_not_written(place, "im2col"));
}

#[test]
fn a_direct_convolution_copies_only_its_image() {
    let places: &[&str] = if is_long() { &["sim:bmg", "emu:bmg", "emu:dg2"] } else { &["sim:bmg"] };
    places.iter().for_each(|place| assert_patches_are_not_written(place, "direct"));
}

#[test]
fn a_large_image_is_copied_some_lines_at_a_time() {
    let outcome = convolutions("sim:bmg", "large", &[]);
    assert_eq!(["im2col", "mul_mat_xmx_patches"].map(|kernel| outcome.log().launches_of(kernel).len()), [2, 2]);
}

#[test]
fn a_wrong_variant_gives_way_to_patches_that_are_written_out() {
    let cache = TempDir::new().unwrap();
    let folder = format!("SYCL_CACHE_DIR={}", cache.path().display());
    let outcome = convolutions("sim:bmg", "im2col", &[&folder, "ZE_SIM_WRONG_VARIANT=mul_mat_xmx_patches:1"]);
    let failed = outcome.log().proofs("failed");
    assert!(failed.len() == 1 && failed[0].is("mul_mat_xmx_patches"), "{failed:?}");
}

#[test]
fn a_pixel_is_stored_once_rather_than_for_each_patch() {
    let report = kernel_report(&["--sample", "0", "bmg", "conv", "f16", "side=32", "channels=64"]);
    assert_eq!(report.number("im2col", "Stored bytes"), 2.0 * 34.0 * 34.0 * 64.0);
}

#[test]
#[ignore = "only with --long"]
fn no_convolution_spills_on_intels_compiler() {
    for chip in ["bmg", "lnl", "ptl", "dg2"] {
        // Lines of 88 pixels are not whole tiles, and so take no 2D loads.
        for side in ["side=128", "side=88"] {
            let kernels = any_machine_code(&[chip, "conv", "f16", side]);
            assert!(kernels.iter().any(|code| code.variant.is("mul_mat_xmx_patches")), "{kernels:#?}");
            assert!(kernels.iter().all(|code| !code.spills), "{kernels:#?}");
        }
    }
}
