//! What a module is made from, and what its SPIR-V says about it.

mod builtins;
mod interface;
mod loops;
mod native;
mod reflect;

use std::collections::BTreeMap;

pub use interface::{Interface, Parameter, Signature};
pub use loops::without_unrolling;

/// Everything that `zeModuleCreate` was given.
pub struct Source {
    pub spirv: Vec<u8>,
    /// The bytes of each specialization constant that was set, by id.
    pub constants: BTreeMap<u32, Vec<u8>>,
    /// Whether it was built with [`LARGE_BUFFERS_FLAG`].
    pub large_buffers: bool,
}

/// Without this build flag, a kernel may wrap its offsets at 4 GiB.
pub const LARGE_BUFFERS_FLAG: &str = "-ze-opt-greater-than-4GB-buffer-required";
