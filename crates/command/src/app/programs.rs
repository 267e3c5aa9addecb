//! The hosts' programs that the command knows by name, and how each can be made to look for its devices.

use std::path::Path;

pub const LIST_DEVICES: &[&str] = &["--list-devices"];
/// These load their backends and then their model, and end at a model that is none.
const EMPTY_MODEL: &[&str] = &["-m", "/dev/null"];

/// A folder's programs share one ggml, so the first that is found stands for all. Those that show most come first.
pub const PROGRAMS: [(&str, Option<&[&str]>); 14] = [
    ("llama-server", Some(LIST_DEVICES)),
    ("llama-cli", Some(LIST_DEVICES)),
    ("llama-completion", Some(LIST_DEVICES)),
    ("llama-bench", Some(LIST_DEVICES)),
    ("llama-perplexity", Some(LIST_DEVICES)),
    ("whisper-cli", Some(&["-m", "/dev/null", "-f", "/dev/null"])),
    ("whisper-server", Some(EMPTY_MODEL)),
    ("whisper-bench", Some(EMPTY_MODEL)),
    ("llama", None),
    ("llama-simple", Some(EMPTY_MODEL)),
    ("sd-cli", Some(&["-m", "/dev/null", "-p", "nothing"])),
    ("sd-server", Some(EMPTY_MODEL)),
    ("rpc-server", None),
    ("ggml-rpc-server", None),
];

/// The arguments with which the program gets as far as its devices, and then ends without having changed anything.
pub fn trial_arguments(program: &Path) -> Option<&'static [&'static str]> {
    PROGRAMS.iter().find(|(name, _)| program.ends_with(name))?.1
}
