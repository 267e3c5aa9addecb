//! Takes the person, the machine and their folders out of what programs have printed.

use regex_lite::{Captures, Regex};
use std::path::{Path, PathBuf};
use std::{cmp::Reverse, env, fs};

const GAP: &str = "…";

pub struct Censor {
    /// The longest first. These may have spaces, so no pattern would find their ends.
    paths: Vec<String>,
    names: Vec<String>,
    colours: Regex,
    folders: Regex,
}

impl Censor {
    pub fn new(private_paths: impl IntoIterator<Item = PathBuf>) -> Self {
        let paths = private_paths.into_iter().chain(env::home_dir()).chain(env::current_dir());
        let mut paths: Vec<_> = paths
            .flat_map(|path| [path.canonicalize(), std::path::absolute(path)])
            .flatten()
            .flat_map(|path| path.ancestors().filter(|path| path.parent().is_some()).map(text_of).collect::<Vec<_>>())
            .collect();
        paths.sort_by_key(|path| Reverse(path.len()));

        let machine = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let mut names = vec![machine.trim().to_owned(), machine.trim().split('.').next().unwrap_or_default().into()];
        names.extend(["USER", "LOGNAME", "SUDO_USER"].into_iter().flat_map(env::var));
        names.extend(env::home_dir().and_then(|home| Some(text_of(home.file_name()?.as_ref()))));
        names.retain(|name| !["", "root"].contains(&name.as_str()));
        names.sort_by_key(|name| Reverse(name.len()));

        let pattern = |text| Regex::new(text).expect("the pattern is valid");
        let (colours, folders) = (pattern(r"\x1b\[[0-9;]*m"), pattern(r#"(^|[^\w.])(/(?:[^\s/'":]+/)+)"#));
        Self { paths, names, colours, folders }
    }

    pub fn apply(&self, text: &str) -> String {
        let mut text = self.colours.replace_all(text, "").into_owned();
        for path in &self.paths {
            text = replace_whole(&text, path, &format!("/{GAP}"));
        }
        let without_folders = |found: &Captures| match &found[2] {
            folders if folders.starts_with("/dev/") => found[0].to_owned(),
            _ => format!("{}{GAP}/", &found[1]),
        };
        text = self.folders.replace_all(&text, without_folders).replace(&format!("/{GAP}"), GAP);
        self.names.iter().fold(text, |text, name| replace_whole(&text, name, GAP))
    }
}

fn text_of(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

/// Not where it is a part of a longer word.
fn replace_whole(text: &str, word: &str, replacement: &str) -> String {
    let (mut result, mut copied) = (String::new(), 0);
    for (start, _) in text.match_indices(word) {
        let end = start + word.len();
        if !text[..start].ends_with(char::is_alphanumeric) && !text[end..].starts_with(char::is_alphanumeric) {
            result.extend([&text[copied..start], replacement]);
            copied = end;
        }
    }
    result + &text[copied..]
}
