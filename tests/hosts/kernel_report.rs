//! `scripts/kernel-report`, on ops whose counts and limits can be worked out by hand.

use harness::{Run, assert_has, kernel_report, library, model, script};

#[test]
fn decode_reads_each_weight_once_and_no_faster_than_dram_allows() {
    for (chip, gigabytes_per_second) in [("bmg", 456.0), ("b70", 608.0), ("lnl", 136.0), ("dg2", 560.0), ("mtl", 120.0)]
    {
        let report = kernel_report(&[chip, "mul_mat", "q8_0", "k=4096", "rows=4096"]);
        let number = |heading| report.number("mul_mat_vec_q", heading);
        let weight_bytes = 4096.0 * 4096.0 / 32.0 * 34.0;
        assert!((1.0..1.002).contains(&(64.0 * number("DRAM lines") / weight_bytes)), "{chip}");
        assert_eq!([number("Stored bytes"), number("dpas"), number("Spill bytes")], [4.0 * 4096.0, 0.0, 0.0]);

        let share = weight_bytes / (1000.0 * gigabytes_per_second * number("Estimated µs"));
        assert_eq!(report.text("mul_mat_vec_q", "Limit"), "DRAM");
        assert!(share <= 0.88 && (100.0 * share - number("Share of it")).abs() < 1.0, "{chip}: {share}");
    }
}

#[test]
fn a_sample_of_a_prefill_gives_the_counts_and_about_the_time_of_the_whole() {
    let [whole, sample] = ["0", "3"]
        .map(|size| kernel_report(&["--sample", size, "lnl", "mul_mat", "q4_0", "k=1024", "rows=4096", "columns=512"]));
    assert_eq!([&whole, &sample].map(|report| report.text("mul_mat_xmx", "Groups").contains("sampled")), [false, true]);
    let ratio = |heading| sample.number("mul_mat_xmx", heading) / whole.number("mul_mat_xmx", heading);
    assert_eq!(whole.number("mul_mat_xmx", "dpas"), 1024.0 * 4096.0 * 512.0 / (16.0 * 16.0 * 8.0));
    assert_eq!(whole.text("mul_mat_xmx", "Threads on a core"), "32 of 32");
    assert_eq!([ratio("dpas"), ratio("Instructions")], [1.0; 2]);
    assert!((0.9..1.1).contains(&ratio("Estimated µs")));
}

#[test]
fn a_model_is_reported_and_a_build_equals_itself() {
    let report = kernel_report(&["--against", library().to_str().unwrap(), "bmg", "1", &model("smol-q4_0.gguf")]);
    assert_eq!(report.number("flash_attn_vec", "Launches"), 30.0);
    assert_eq!(["Count ratio", "Time ratio"].map(|heading| report.number("All", heading)), [1.0; 2]);
}

#[test]
fn a_wrong_shape_is_named() {
    for (shape, error) in [
        (["mul_mat", "q4_k", "k=100"], "k must be a multiple of 256"),
        (["mul_mat", "q4_k", "keys=256"], "mul_mat does not have all of these sizes"),
        (["matmul", "q4_k", "k=256"], "matmul is no batch size"),
    ] {
        assert_has(&script("kernel-report").arg("bmg").args(shape).exits_with(1), error);
    }
}
