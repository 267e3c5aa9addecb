//! A launch that disagrees with its kernel's declarations does not compile.

use harness::{Run, cargo_build, in_checkout, program};
use serde_json::Value;
use std::collections::BTreeMap;
use std::{fs, path::Path, process::Command};

const RIGHT: &str = "kernel::Argmax { src, dst: span, row_length: 8, groups }\
    .launch(kernel::ArgmaxConsts { vectorized: true, item_vectors: 1 }, grid)";

struct Mistake {
    name: &'static str,
    right: &'static str,
    wrong: &'static str,
    error: &'static str,
}

const MISSING_FIELD: &str = "E0063";
const UNKNOWN_FIELD: &str = "E0560";
const WRONG_TYPE: &str = "E0308";

#[rustfmt::skip]
const MISTAKES: [Mistake; 8] = [
    Mistake { name: "a missing argument", right: "row_length: 8,", wrong: "", error: MISSING_FIELD },
    Mistake { name: "a misnamed argument", right: "row_length", wrong: "length", error: UNKNOWN_FIELD },
    Mistake { name: "a float for a uint", right: "row_length: 8", wrong: "row_length: 8.0", error: WRONG_TYPE },
    Mistake { name: "null for a pointer that must be there", right: "dst: span", wrong: "dst: None", error: WRONG_TYPE },
    Mistake { name: "a missing constant", right: "vectorized: true,", wrong: "", error: MISSING_FIELD },
    Mistake { name: "a constant that it lacks", right: "true,", wrong: "true, rows: 2,", error: UNKNOWN_FIELD },
    Mistake { name: "a number for a Bool", right: "vectorized: true", wrong: "vectorized: 1", error: WRONG_TYPE },
    Mistake { name: "another kernel's constants", right: "ArgmaxConsts", wrong: "CumsumConsts", error: WRONG_TYPE },
];

fn json_lines(text: &str) -> impl Iterator<Item = Value> {
    text.lines().filter_map(|line| serde_json::from_str(line).ok())
}

/// Checks the types of a crate that has the library's dependencies. Cargo would build them all again for it.
fn type_check(root: &Path) -> Command {
    // The build script has its own build of some crates. The one with more features serves for both.
    let mut artifacts: Vec<_> = json_lines(&cargo_build().arg("--message-format=json").succeeds().stdout).collect();
    artifacts
        .sort_by_key(|artifact| (artifact["features"].as_array().map(Vec::len), artifact["filenames"].to_string()));
    let mut libraries = BTreeMap::new();
    for artifact in artifacts {
        if let Some(file) = artifact["filenames"][0].as_str().filter(|file| file.ends_with(".rlib")) {
            libraries.insert(artifact["target"]["name"].as_str().unwrap().to_owned(), file.to_owned());
        }
    }
    let mut rustc = program("rustc");
    rustc.args(["--edition=2024", "--crate-type=lib", "--emit=metadata", "--error-format=json", "--cap-lints=allow"]);
    rustc.arg("-L").arg(Path::new(&libraries["smallvec"]).parent().unwrap());
    rustc.args(libraries.iter().map(|(name, file)| format!("--extern={name}={file}")));
    rustc.env("OUT_DIR", env!("OUT_DIR")).arg("--out-dir").arg(root.parent().unwrap()).arg(root);
    rustc
}

#[test]
fn each_mistake_in_a_launch_fails_to_compile() {
    let folder = tempfile::tempdir().unwrap();
    program("cp").arg("-r").arg(in_checkout("src")).arg(folder.path()).succeeds();
    let root = folder.path().join("src/lib.rs");
    fs::write(&root, fs::read_to_string(&root).unwrap() + "mod launches;\n").unwrap();

    // The first line has the right launch, and each further line one mistake.
    let launches = MISTAKES.iter().map(|mistake| RIGHT.replacen(mistake.right, mistake.wrong, 1));
    let mut text = String::from("use crate::{driver::DeviceSpan, kernels::*}; ");
    for (index, launch) in [RIGHT.to_owned()].into_iter().chain(launches).enumerate() {
        let parameters = "src: kernel::Strided, span: DeviceSpan, groups: Extent, grid: Grid";
        text += &format!("fn launch_{index}({parameters}) -> Call {{ {launch} }}\n");
    }
    fs::write(root.with_file_name("launches.rs"), text).unwrap();

    let mut errors = Vec::new();
    for message in json_lines(&type_check(&root).fails().stderr).filter(|message| !message["code"].is_null()) {
        let span = &message["spans"][0];
        assert!(span["file_name"].as_str().unwrap().ends_with("launches.rs"), "{}", message["rendered"]);
        let line = span["line_start"].as_u64().unwrap() as usize;
        assert!(line > 1, "the right launch does not compile: {}", message["rendered"]);
        errors.push((MISTAKES[line - 2].name, message["code"]["code"].as_str().unwrap().to_owned()));
    }
    assert_eq!(errors, MISTAKES.map(|mistake| (mistake.name, mistake.error.to_owned())));
}
