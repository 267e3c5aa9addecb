//! The embedded kernels: how to ask for one, and how it gets built.

mod arguments;
mod builder;
mod cache;
mod call;
pub mod chains;
mod library;
mod module;
mod self_check;
pub mod stored;
mod variant;

pub use arguments::{Extent, Grid, MAX_ITEMS, MAX_SLM_OFFSET, MixedWeights, Region, Weights};
pub use builder::Builder;
pub use cache::Verdict;
pub use call::{Call, Launcher, Tile};
pub use chains::Chains;
pub use library::Library;
pub use module::Kernel;
pub use self_check::self_check;
pub use variant::{Constants, Variant, Word};

/// The kernels' launchers, constants, enums and exported numbers, which the build generates from their declarations.
/// `spirv/common/interface.h` says what becomes of each.
#[allow(dead_code, unused, clippy::all, reason = "it is generated")]
pub mod kernel {
    use super::*;
    use crate::driver::DeviceSpan;
    use crate::ggml::Type;
    include!(concat!(env!("OUT_DIR"), "/launchers.rs"));
}

/// A row of the table in `spirv/elementwise/functions.h`.
#[derive(Clone, Copy, Debug)]
pub struct FunctionInfo {
    pub op: &'static str,
    pub function: kernel::Function,
    pub operands: usize,
    /// Where its float parameters are among the node's.
    pub first_word: usize,
    pub words: usize,
}
