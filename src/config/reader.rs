//! Looks variables up, and collects what is wrong with them.

use super::value::{Value, trimmed};
use std::collections::BTreeMap;

const PREFIX: &str = "GGML_SYCL_";

#[derive(Clone, Copy)]
pub enum Spelling {
    Same(&'static str),
    /// An older name, whose 1 means 0.
    Opposite(&'static str),
}

pub struct Reader {
    unread: BTreeMap<String, String>,
    known: Vec<&'static str>,
    complaints: Vec<String>,
}

impl Reader {
    pub fn new(environment: impl IntoIterator<Item = (String, String)>) -> Self {
        let unread = environment.into_iter().map(|(name, raw)| (trimmed(&name).to_owned(), raw)).collect();
        Self { unread, known: Vec::new(), complaints: Vec::new() }
    }

    /// An empty value counts as unset.
    fn take(&mut self, name: &'static str, without_comment: fn(&str) -> &str) -> Option<String> {
        self.known.push(name);
        self.unread.remove(name).map(|raw| trimmed(without_comment(&raw)).to_owned()).filter(|text| !text.is_empty())
    }

    /// The first spelling that has a sensible value decides.
    pub fn value<T: Value>(&mut self, spellings: &[Spelling]) -> Option<T> {
        let mut decided: Option<(String, T)> = None;
        for spelling in spellings {
            let (name, parse): (_, fn(&str) -> Option<T>) = match *spelling {
                Spelling::Same(name) => (name, T::parse),
                Spelling::Opposite(name) => (name, |text| T::parse(text).map(T::inverted)),
            };
            let Some(text) = self.take(name, T::without_comment) else { continue };
            let setting = format!("{name}={text:?}");
            match (parse(&text), &decided) {
                (None, _) => self.complaints.push(format!("{setting} is ignored: it should be {}", T::EXPECTED)),
                (Some(value), None) => decided = Some((setting, value)),
                (Some(value), Some((first, chosen))) if value != *chosen => {
                    self.complaints.push(format!("{setting} is ignored: it disagrees with {first}"));
                }
                _ => {}
            }
        }
        decided.map(|(_, value)| value)
    }

    /// Takes variables whatever their values, and returns those that are set.
    pub fn accept(&mut self, names: impl Iterator<Item = &'static str>) -> Vec<&'static str> {
        names.filter(|name| self.take(name, bool::without_comment).is_some()).collect()
    }

    /// The complaints, with one for each name that looks like ours and was not asked for.
    pub fn finish(mut self) -> Vec<String> {
        for name in self.unread.keys() {
            let plain: String = name.to_ascii_uppercase().chars().take(64).collect();
            if plain.starts_with(PREFIX)
                && let Some(nearest) = self.known.iter().min_by_key(|known| strsim::osa_distance(known, &plain))
            {
                let name = name.escape_debug();
                self.complaints.push(format!("{name} is not a known variable; the nearest is {nearest}"));
            }
        }
        self.complaints
    }
}
