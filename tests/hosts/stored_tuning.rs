//! Tuning files that earlier releases wrote still give their tiles. `tests/stored/README.md` says how they were made.

use harness::{NEWEST, Run, c_program, in_checkout, on};
use std::collections::BTreeSet;
use std::fs;

/// For a kernel of version 1: how today's name starts, and today's names for the words of its tiles.
fn renamed(kernel: &str) -> (&str, &[(&str, &str)]) {
    match kernel {
        "mat_vec" => (
            "mul_mat_vec_q",
            &[("rows", "ROWS"), ("depth", "LOADS"), ("lanes", "SUB_GROUP_OVERRIDE"), ("dot", "FLOAT_DOT")],
        ),
        "mat_mat" => ("mul_mat_q ", &[("rows", "ITEM_ROWS"), ("columns", "COLUMNS")]),
        "matrix_product" => {
            ("mul_mat_xmx ", &[("rows", "SUB_GROUP_ROWS"), ("columns", "COLUMNS"), ("depth", "READ_AHEAD")])
        }
        "matrix_attention" => ("flash_attn_xmx ", &[("rows", "SLICE_VALUES"), ("columns", "STAGE_KEYS")]),
        _ => panic!("version 1 did not tune {kernel}"),
    }
}

/// Whether `used`, an entry in today's form, has the kernel, the shape and the tile of a line of version 1.
fn is_same_entry(old: &str, used: &str) -> bool {
    let [(old_key, old_tile), (key, tile)] = [old, used].map(|entry| entry.split_once(": ").unwrap());
    let (kernel, names) = renamed(old_key.split(' ').next().unwrap());
    let mut expected = BTreeSet::new();
    for (name, value) in old_tile.split(' ').map(|word| word.split_once('=').unwrap()) {
        let pair = [("items", "GROUP_SIZE")].iter().chain(names).find(|(old_name, _)| *old_name == name);
        if let Some((_, new_name)) = pair.filter(|_| value != "0") {
            expected.insert(format!("{new_name}={}", value.replace("float", "1")));
        }
    }
    let has_shape = key.rsplit(' ').next() == old_key.rsplit(' ').next();
    key.starts_with(kernel) && has_shape && tile.split(' ').map(str::to_owned).collect::<BTreeSet<_>>() == expected
}

#[test]
fn every_line_of_a_tuning_file_of_version_1_gives_its_tile() {
    let (program, mut kernels) = (c_program("tunable", NEWEST, &[]), BTreeSet::new());
    for chip in ["bmg", "mtl"] {
        let cache = tempfile::tempdir().unwrap();
        let stored =
            fs::read_dir(in_checkout(&format!("tests/stored/tuning-1-{chip}"))).unwrap().next().unwrap().unwrap();
        let (text, copy) =
            (fs::read_to_string(stored.path()).unwrap(), cache.path().join("ggml-sycl").join(stored.file_name()));
        fs::create_dir(copy.parent().unwrap()).unwrap();
        fs::write(&copy, &text).unwrap();

        let folder = format!("SYCL_CACHE_DIR={}", cache.path().display());
        let mut used = BTreeSet::new();
        // Version 1 did not merge matmuls in prefill. Its tiles for those are used where they still run alone.
        for fusion in ["GGML_SYCL_ENABLE_FUSION=1", "GGML_SYCL_ENABLE_FUSION=0"] {
            let arguments = ["GGML_SYCL_DEBUG=1", fusion, &folder, &program];
            let outcome = on(&format!("sim:{chip}"), NEWEST).with(arguments).succeeds();
            used.extend(outcome.log().tuned_tiles().into_iter().map(str::to_owned));
        }
        let lines: Vec<_> = text.lines().filter(|line| line.contains(": items=")).collect();
        for line in &lines {
            assert!(used.iter().any(|entry| is_same_entry(line, entry)), "`{line}` is not among {used:#?}");
        }
        // A line can give two entries: version 1 had one key for merged matmuls and for a single one of their size.
        for entry in &used {
            assert!(lines.iter().any(|line| is_same_entry(line, entry)), "`{entry}` is not among {lines:#?}");
        }
        assert_eq!(fs::read_to_string(copy).unwrap(), text, "only tuning again may change the file");
        kernels.extend(used.iter().map(|entry| entry.split(' ').next().unwrap().to_owned()));
    }
    assert_eq!(kernels.len(), 7, "a tunable kernel was not reached: {kernels:?}");
}
