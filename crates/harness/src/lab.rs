//! Finds the checkout, and what `scripts/setup` has installed.

use std::env;
use std::path::{Path, PathBuf};

/// The hosts, each named after its version of ggml.
pub const HOSTS: [&str; 3] = [OLDEST, DEBIAN, NEWEST];
pub const OLDEST: &str = "0.15";
pub const DEBIAN: &str = "0.27";
pub const NEWEST: &str = "1.0";

/// The component of `scripts/setup` that installs each path of the lab. The first prefix that matches counts.
const COMPONENTS: [(&str, &str); 10] = [
    ("models/smol-random-", "attachments"),
    ("models/smol-", "smollm2"),
    ("models/whisper-", "whisper"),
    ("models/speech", "whisper"),
    ("models/minilm-", "minilm"),
    ("host/0.3.38", "host-1.0"),
    ("src/0.3.38", "host-1.0"),
    ("linked", "host-1.0"),
    ("sid", "sid"),
    ("py/", "python"),
];

/// Whether this is a run of `scripts/test --long`.
pub fn is_long() -> bool {
    env::var_os("GGML_LONG_TESTS").is_some()
}

pub fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().join(path)
}

/// The same folder as in `scripts/lib/common.sh`.
pub(crate) fn lab() -> PathBuf {
    if let Some(lab) = env::var_os("GGML_LAB") {
        return lab.into();
    }
    let cache = match env::var_os("XDG_CACHE_HOME") {
        Some(cache) => cache.into(),
        None => env::home_dir().unwrap().join(".cache"),
    };
    cache.join("ggml-sycl-lab")
}

/// Panics if the path is missing, naming the command that installs it.
#[track_caller]
pub fn in_lab(path: &str) -> PathBuf {
    let full = lab().join(path);
    let component = COMPONENTS.iter().find(|(prefix, _)| path.starts_with(prefix)).map_or("all", |(_, name)| name);
    assert!(full.exists(), "{} is missing; run `scripts/setup {component}`", full.display());
    full
}

#[track_caller]
pub fn model(name: &str) -> String {
    in_lab(&format!("models/{name}")).display().to_string()
}

/// The folder with the programs and libraries of [`NEWEST`].
#[track_caller]
pub fn newest_host() -> PathBuf {
    in_lab("host/0.3.38/bin")
}

/// The Python that has the packages for writing models.
#[track_caller]
pub fn python() -> PathBuf {
    in_lab("py/bin/python")
}
