//! No layer imports one above it. The compiler allows any import within a crate, so this reads the sources.

use std::fs;
use std::path::Path;

/// From the bottom up. `lib.rs` lies above them all.
const LAYERS: [&str; 12] =
    ["error", "config", "process", "ggml", "driver", "kernels", "memory", "ops", "exec", "backend", "diagnosis", "abi"];

fn first_word(text: &str) -> &str {
    text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default()
}

/// The first segment of each path in `a::b` or in `{a::b, c::{d, e}}`.
fn first_segments(paths: &str) -> Vec<&str> {
    if !paths.starts_with('{') {
        return vec![first_word(paths)];
    }
    let (mut segments, mut depth) = (Vec::new(), 0);
    for (index, character) in paths.char_indices() {
        match character {
            '{' => depth += 1,
            '}' if depth == 1 => break,
            '}' => depth -= 1,
            _ => {}
        }
        if depth == 1 && matches!(character, '{' | ',') {
            segments.push(first_word(&paths[index + 1..]));
        }
    }
    segments.retain(|segment| !segment.is_empty());
    segments
}

/// What the source takes from the crate's root that is neither its own layer nor one below. `depth` is 1 for the
/// layer's own module, and 2 for those inside it.
fn imports_from_above(source: &str, layer: usize, depth: usize) -> Vec<String> {
    let (mut code, mut outside_inline_modules, mut is_inside) = (String::new(), String::new(), false);
    for line in source.lines().filter(|line| !line.trim_start().starts_with("//")) {
        // In an inline module, such as `mod tests { .. }`, `super` is only the file itself.
        is_inside = if is_inside { line != "}" } else { line.contains("mod ") && line.ends_with('{') };
        code += line;
        if !is_inside {
            outside_inline_modules += line;
        }
    }
    let root = "super::".repeat(depth);
    let paths = code.split("crate::").skip(1).chain(outside_inline_modules.split(&root).skip(1));
    paths.flat_map(first_segments).filter(|name| !LAYERS[..=layer].contains(name)).map(String::from).collect()
}

/// Checks the module at `path`, which is given without `.rs`, and all modules inside it.
fn check_module(path: &Path, layer: usize, depth: usize) {
    let file = if path.join("mod.rs").exists() { path.join("mod.rs") } else { path.with_extension("rs") };
    if let Ok(source) = fs::read_to_string(&file) {
        let imports = imports_from_above(&source, layer, depth);
        assert!(imports.is_empty(), "{} uses {imports:?}, from above `{}`", file.display(), LAYERS[layer]);
    }
    for entry in fs::read_dir(path).into_iter().flatten() {
        let inner = entry.unwrap().path().with_extension("");
        if !inner.ends_with("mod") {
            check_module(&inner, layer, depth + 1);
        }
    }
}

#[test]
fn no_layer_imports_one_above_it() {
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap() {
        let path = entry.unwrap().path().with_extension("");
        match LAYERS.iter().position(|layer| path.ends_with(layer)) {
            Some(layer) => check_module(&path, layer, 1),
            None => assert!(path.ends_with("lib") || path.ends_with("layer_tests"), "add {path:?} to LAYERS"),
        }
    }
}

#[test]
fn every_way_to_reach_up_is_found() {
    let driver = LAYERS.iter().position(|layer| *layer == "driver").unwrap();
    let source = "
        // Not an import: crate::abi.
        use crate::{config, exec::{plan, Executor}, error::Result};
        use super::super::ops;
        use super::Gpu;
        fn call() { crate::ggml_backend_init(); crate::process::is_forked(); }";
    assert_eq!(imports_from_above(source, driver, 2), ["exec", "ggml_backend_init", "ops"]);
}
