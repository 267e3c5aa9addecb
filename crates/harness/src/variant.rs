//! A kernel with its format and constants, as the library logs it: `KERNEL [FORMAT] NAME=VALUE...`.

use crate::sources::{assert_constant_exists, assert_format_exists, assert_kernel_exists};
use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variant {
    kernel: String,
    /// `None` unless the kernel is built for one quantized format.
    format: Option<String>,
    /// The log leaves out those that are zero.
    constants: BTreeMap<String, String>,
}

impl Variant {
    pub(crate) fn parse(text: &str) -> Self {
        let mut words = text.split_whitespace();
        let kernel = words.next().expect("a variant starts with its kernel").to_owned();
        let mut variant = Self { kernel, format: None, constants: BTreeMap::new() };
        for word in words {
            if let Some((name, value)) = word.split_once('=') {
                variant.constants.insert(name.to_owned(), value.to_owned());
            } else {
                assert!(variant.format.is_none(), "{text:?} is not a variant");
                variant.format = Some(word.to_owned());
            }
        }
        variant
    }

    pub fn kernel(&self) -> &str {
        &self.kernel
    }

    /// The kernel and the format, which is "float" if there is none.
    pub fn module(&self) -> String {
        format!("{} {}", self.kernel, self.format.as_deref().unwrap_or("float"))
    }

    #[track_caller]
    pub fn is(&self, kernel: &str) -> bool {
        assert_kernel_exists(kernel);
        self.kernel == kernel
    }

    #[track_caller]
    pub fn has_format(&self, format: &str) -> bool {
        assert_format_exists(format);
        self.format.as_deref() == Some(format)
    }

    /// Whether this is part of a step or an operand of its chains, such as `1:ADD(in0,operand0)` or `0:f32_row[id]`.
    pub fn chains_have(&self, text: &str) -> bool {
        let is_of_a_chain = |name: &str| name.starts_with("STEP_") || name.starts_with("OPERAND_");
        self.constants.iter().any(|(name, value)| is_of_a_chain(name) && value.contains(text))
    }

    /// Whether a constant has this value, which is a number or a word such as `f16`.
    #[track_caller]
    pub fn has(&self, constant: &str, value: impl ToString) -> bool {
        match self.constants.get(constant) {
            Some(own) => *own == value.to_string(),
            None => {
                assert_constant_exists(&self.kernel, constant);
                value.to_string() == "0"
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_numbers_or_words_and_a_constant_that_is_left_out_is_zero() {
        let variant = Variant::parse("get_rows q4_0 ROWS=32 SRC_TYPE=f16");
        assert!(variant.is("get_rows") && variant.has_format("q4_0") && !variant.has_format("q8_0"));
        assert!(variant.has("ROWS", 32) && !variant.has("ROWS", 3) && variant.has("SRC_TYPE", "f16"));
        assert!(variant.has("GROUP_SIZE", 0) && !variant.has("GROUP_SIZE", 1));
        assert_eq!(Variant::parse("get_rows ROWS=1").module(), "get_rows float");
    }

    #[test]
    #[should_panic(expected = "has no constant GROUP_SIZ")]
    fn a_misspelled_constant_panics() {
        Variant::parse("get_rows").has("GROUP_SIZ", 1);
    }

    #[test]
    #[should_panic(expected = "no spirv/**/formats/q4_9.h")]
    fn a_misspelled_format_panics() {
        Variant::parse("get_rows").has_format("q4_9");
    }
}
