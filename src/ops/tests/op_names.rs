//! A search for an op's name finds its lowering and its kernel.

use crate::kernels::kernel::FUNCTIONS;
use std::{fs, path::Path};

/// The comment at the top of each file with this extension, in a folder and below it.
fn opening_comments(folder: &Path, extension: &str) -> Vec<String> {
    let mut comments = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() && !path.ends_with("tests") && !path.ends_with("fusion") {
            comments.extend(opening_comments(&path, extension));
        } else if path.extension() == Some(extension.as_ref()) {
            let text = fs::read_to_string(path).unwrap();
            comments.push(text.lines().take_while(|line| line.starts_with("//")).collect());
        }
    }
    comments
}

#[test]
fn each_op_is_named_at_the_top_of_its_lowering_and_of_its_kernel() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let arms = include_str!("../mod.rs").lines().filter_map(|line| line.split_once(" => "));
    let lowered = arms.filter(|(_, lowering)| lowering.contains("(node"));
    let ops: Vec<_> = lowered.flat_map(|(pattern, _)| pattern.split('"').skip(1).step_by(2)).collect();
    assert!(ops.len() > 60 && ops.contains(&"RMS_NORM"), "{ops:?}");

    for (folder, extension) in [("src/ops", "rs"), ("spirv", "cl")] {
        let text = opening_comments(&root.join(folder), extension).join(" ");
        let words: Vec<_> = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').collect();
        let all = ops.iter().copied().chain(FUNCTIONS.iter().map(|row| row.op)).chain(["UNARY", "GLU"]);
        let missing: Vec<_> = all.filter(|op| !words.contains(op)).collect();
        assert!(missing.is_empty(), "no file in {folder} says in its first comment that it computes {missing:?}");
    }
}
