//! A kernel with a format and values for its constants: what a driver compiles.

use super::Grid;
use super::arguments::to_uint;
use super::module::{Constant, Kernel, MAX_CONSTANTS};
use crate::ggml::Type;
use std::fmt;

/// The ids of the two constants that every kernel has.
const GROUP_SIZE: usize = 0;
const SUB_GROUP_OVERRIDE: usize = 1;

/// What a kernel gets as one `uint`.
pub trait Word: Sized {
    fn to_word(self) -> u32;
    fn from_word(word: u32) -> Option<Self>;
    /// As logs and the tuning file have it. They leave out a constant that is switched off.
    fn show(word: u32) -> Option<String> {
        (word != 0).then(|| word.to_string())
    }
}

impl Word for u64 {
    fn to_word(self) -> u32 {
        to_uint(self)
    }

    fn from_word(word: u32) -> Option<Self> {
        Some(word.into())
    }
}

impl Word for bool {
    fn to_word(self) -> u32 {
        self.into()
    }

    fn from_word(word: u32) -> Option<Self> {
        Some(word != 0)
    }
}

impl Word for Type {
    fn to_word(self) -> u32 {
        self.0
    }

    fn from_word(word: u32) -> Option<Self> {
        Some(Self(word))
    }

    fn show(word: u32) -> Option<String> {
        Some(Self(word).name().into())
    }
}

/// The generated struct of one kernel's constants.
pub trait Constants: Copy {
    fn set_in(self, variant: &mut Variant);
    /// Nothing for a variant of another kernel.
    fn of(variant: &Variant) -> Option<Self>;
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Variant {
    pub kernel: Kernel,
    /// F32 stands for all types of floats, which share a module.
    pub format: Type,
    /// By id.
    pub(super) constants: [u32; MAX_CONSTANTS],
}

impl Variant {
    pub(super) fn new(kernel: Kernel) -> Self {
        Self { kernel, format: Type::F32, constants: [0; _] }
    }

    pub fn group_size(&self) -> u32 {
        self.constants[GROUP_SIZE]
    }

    pub fn sub_group_override(&self) -> Option<u32> {
        Some(self.constants[SUB_GROUP_OVERRIDE]).filter(|size| *size != 0)
    }

    pub(super) fn set_grid(&mut self, grid: Grid) {
        self.constants[GROUP_SIZE] = to_uint(grid.group_size);
        self.constants[SUB_GROUP_OVERRIDE] = to_uint(grid.sub_group_override.unwrap_or(0));
    }

    pub(super) fn set_format(&mut self, kind: Type) {
        self.format = if kind.is_quantized() { kind } else { Type::F32 };
    }

    pub(super) fn set_layout(&mut self, id: usize, is_reordered: bool) {
        self.constants[id] = is_reordered.to_word();
    }

    pub(super) fn set_chains(&mut self, first_id: usize, words: &[u32]) {
        self.constants[first_id..][..words.len()].copy_from_slice(words);
    }

    pub(super) fn check_layout(&self, id: usize, is_reordered: bool) {
        assert_eq!(self.constants[id], is_reordered.to_word(), "the weights of one launch have two layouts");
    }

    /// The kernel's name and the format, such as `mul_mat_q q4_k`.
    pub fn module_name(&self) -> String {
        if self.format.is_quantized() {
            format!("{} {}", self.kernel.name(), self.format.name())
        } else {
            self.kernel.name().into()
        }
    }

    /// `NAME=VALUE` for each of the wanted constants that is set. They are sorted, so that the text does not depend on
    /// the order of their declarations.
    pub fn settings(&self, is_wanted: impl Fn(&Constant) -> bool) -> Vec<String> {
        let mut settings = Vec::new();
        for (constant, word) in self.kernel.constants().iter().zip(self.constants) {
            if is_wanted(constant) {
                settings.extend((constant.show)(word).map(|value| format!("{}={value}", constant.name)));
            }
        }
        settings.sort();
        settings
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} {}", self.module_name(), self.settings(|_| true).join(" "))
    }
}
