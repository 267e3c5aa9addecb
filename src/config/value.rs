//! The types that a variable's text can give, read as people type them.

use std::{env, path::PathBuf};

pub trait Value: Sized + PartialEq {
    const EXPECTED: &str;
    fn parse(text: &str) -> Option<Self>;
    /// Some readers of env files pass on a comment that follows the value.
    fn without_comment(raw: &str) -> &str {
        raw.split_once(" #").or(raw.split_once("\t#")).map_or(raw, |(value, _)| value)
    }
    /// As the manual and the banner write it.
    fn show(&self) -> String;
    /// For old names that mean the opposite of the new one.
    fn inverted(self) -> Self {
        self
    }
}

/// Env files leave quotes, spaces, carriage returns and a byte order mark around a name or a value.
pub fn trimmed(raw: &str) -> &str {
    raw.trim_matches(|c: char| c.is_whitespace() || matches!(c, '"' | '\'' | '\u{feff}'))
}

impl Value for u64 {
    const EXPECTED: &str = "a whole number";

    fn parse(text: &str) -> Option<Self> {
        text.parse().ok()
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

/// A number from 0 to `MAX`, for which "off" is 0 and "on" is 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Level<const MAX: u64>(pub u64);

impl<const MAX: u64> Value for Level<MAX> {
    const EXPECTED: &str = "one of the numbers in docs/flags.md";

    fn parse(text: &str) -> Option<Self> {
        text.parse().ok().or_else(|| bool::parse(text).map(u64::from)).filter(|level| *level <= MAX).map(Self)
    }

    fn show(&self) -> String {
        self.0.show()
    }
}

impl Value for bool {
    const EXPECTED: &str = "1 or 0";

    fn parse(text: &str) -> Option<Self> {
        match text.to_ascii_lowercase().as_str() {
            "on" | "true" | "yes" => Some(true),
            "off" | "false" | "no" => Some(false),
            number => number.parse::<u32>().ok().map(|number| number != 0),
        }
    }

    fn show(&self) -> String {
        u64::from(*self).show()
    }

    fn inverted(self) -> Self {
        !self
    }
}

impl Value for Option<String> {
    const EXPECTED: &str = "text";

    fn parse(text: &str) -> Option<Self> {
        Some(Some(text.into()))
    }

    fn show(&self) -> String {
        self.as_ref().map_or("unset".into(), |text| text.escape_debug().to_string())
    }
}

/// Docker and systemd pass `~` and `$HOME` on from an env file as they are. Nothing if the path still starts with such
/// a word, since nobody wants a folder of that name.
fn expanded(path: &str) -> Option<PathBuf> {
    let home = || env::home_dir()?.into_os_string().into_string().ok();
    let path = shellexpand::full_with_context_no_errors(path, home, |name| env::var(name).ok());
    (!path.is_empty() && !path.starts_with(['~', '$'])).then(|| PathBuf::from(&*path))
}

impl Value for Option<PathBuf> {
    const EXPECTED: &str = "a path, which may start with `~/` or with a variable that is set";

    fn parse(text: &str) -> Option<Self> {
        expanded(text).map(Some)
    }

    /// A path may contain ` #`, so nothing is cut off.
    fn without_comment(raw: &str) -> &str {
        raw
    }

    fn show(&self) -> String {
        self.as_ref().map(|path| path.display().to_string()).show()
    }
}

/// A switch that may name the file to write.
#[derive(Debug, PartialEq, Eq)]
pub struct TraceFile(pub Option<PathBuf>);

impl Value for TraceFile {
    const EXPECTED: &str = "1, 0 or a path, which may start with `~/` or with a variable that is set";

    fn parse(text: &str) -> Option<Self> {
        match bool::parse(text) {
            Some(is_on) => Some(Self(is_on.then(|| "ggml-sycl-trace.json".into()))),
            None => expanded(text).map(|path| Self(Some(path))),
        }
    }

    fn show(&self) -> String {
        if self.0.is_some() { self.0.show() } else { false.show() }
    }
}
