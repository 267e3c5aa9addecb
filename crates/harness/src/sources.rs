//! Checks the names in a query against the checkout, since a misspelled one would simply match nothing.

use crate::in_checkout;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// The text of each file in a folder and below it.
type Files = BTreeMap<PathBuf, String>;

static KERNELS: LazyLock<Files> = LazyLock::new(|| read_all(&in_checkout("spirv")));
static LIBRARY: LazyLock<Files> = LazyLock::new(|| read_all(&in_checkout("src")));
static SIMULATOR: LazyLock<Files> = LazyLock::new(|| read_all(&in_checkout("crates/level-zero-sim/src")));

fn read_all(folder: &Path) -> Files {
    let mut files = Files::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(read_all(&path));
        } else if let Ok(text) = fs::read_to_string(&path) {
            files.insert(path, text);
        }
    }
    files
}

fn has_identifier(text: &str, name: &str) -> bool {
    text.split(|c: char| !(c.is_ascii_alphanumeric() || c == '_')).any(|word| word == name)
}

#[track_caller]
fn assert_in_spirv(file: &str) {
    assert!(KERNELS.keys().any(|path| path.ends_with(file)), "there is no spirv/**/{file}");
}

#[track_caller]
pub fn assert_kernel_exists(kernel: &str) {
    assert_in_spirv(&format!("{kernel}.cl"));
}

#[track_caller]
pub fn assert_format_exists(format: &str) {
    assert_in_spirv(&format!("formats/{format}.h"));
}

/// The constant may be declared in the kernel's own file, or in any header.
#[track_caller]
pub fn assert_constant_exists(kernel: &str, constant: &str) {
    let is_visible = |path: &Path| path.ends_with(format!("{kernel}.cl")) || path.extension() == Some("h".as_ref());
    let exists = KERNELS.iter().any(|(path, text)| is_visible(path) && has_identifier(text, constant));
    assert!(exists, "the kernel {kernel} has no constant {constant}");
}

#[track_caller]
pub fn assert_library_can_say(words: &str) {
    let mut code = LIBRARY.values().flat_map(|text| text.lines()).filter(|line| !line.trim_start().starts_with("//"));
    assert!(code.any(|line| line.contains(words)), "no message in src/ has the words {words:?}");
}

#[track_caller]
pub fn assert_simulator_has(function: &str) {
    let exists = SIMULATOR.values().any(|text| has_identifier(text, function));
    assert!(exists, "the simulated driver has no function {function}");
}
