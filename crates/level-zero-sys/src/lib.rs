//! Raw bindings to the part of Level Zero that ggml-sycl uses.
//!
//! Nothing is linked: [`LevelZero::new`] opens the loader at run time, and succeeds even if an old one lacks some
//! functions. Each function is both a method and a `Result` field of the same name. The method panics if the symbol is
//! missing, so check the field before calling anything newer than API 1.0, such as `zeInitDrivers`.
//!
//! `Default` zeroes a structure, which leaves its `stype` for the caller to set.

#![allow(non_camel_case_types, non_snake_case)]

#[allow(clippy::missing_safety_doc, clippy::too_many_arguments, clippy::undocumented_unsafe_blocks)]
mod bindings;
mod intel;
mod result;

pub use bindings::*;
pub use intel::*;
pub use result::result_name;

/// The file name of the Level Zero loader.
pub const LOADER_NAME: &str = "libze_loader.so.1";
