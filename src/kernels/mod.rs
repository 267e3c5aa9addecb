//! The embedded kernels: how to ask for one, and how it gets built.

mod cache;
mod call;
mod library;
mod self_check;
mod source;
pub mod stored;

pub use call::{Call, Extent, MAX_ITEMS, Tile, Variant};
pub use embedded::{Constant, FUNCTIONS, Kernel};
pub use library::Library;
pub use self_check::self_check;

use crate::driver::MatrixUnits;
use crate::ggml::Type;

/// A row of `spirv/functions.h`.
#[derive(Debug)]
pub struct Function {
    pub name: &'static str,
    pub number: u32,
    pub operands: usize,
    /// Where its float parameters are among the node's.
    pub first_word: usize,
    pub words: usize,
}

pub struct Module {
    kernel: Kernel,
    format: Option<&'static str>,
    matrix_lanes: Option<u64>,
    /// The ids of the specialization constants that it has.
    constants: &'static [u32],
    /// The SPIR-V.
    deflated: &'static [u8],
}

impl Module {
    /// With another width of sub-groups, unless `lanes` is zero. The width is a literal, which no constant can set.
    fn spirv(&self, lanes: u32) -> Vec<u8> {
        const EXECUTION_MODE_WITH_ONE_VALUE: u32 = 4 << 16 | 16;
        const SUBGROUP_SIZE: u32 = 35;

        let bytes = miniz_oxide::inflate::decompress_to_vec(self.deflated).expect("the build deflated it");
        if lanes == 0 {
            return bytes;
        }
        let mut words: Vec<u32> = bytemuck::pod_collect_to_vec(&bytes);
        let mode =
            words.windows(3).position(|words| matches!(words, [EXECUTION_MODE_WITH_ONE_VALUE, _, SUBGROUP_SIZE]));
        words[mode.expect("every kernel states its width") + 3] = lanes;
        bytemuck::pod_collect_to_vec(&words)
    }
}

mod embedded {
    use super::{Function, Module};
    include!(concat!(env!("OUT_DIR"), "/kernels.rs"));
}

impl Kernel {
    pub fn name(self) -> &'static str {
        embedded::KERNEL_NAMES[self as usize]
    }

    /// All types that are not quantized share one module.
    fn module(self, kind: Type, units: Option<MatrixUnits>) -> Option<&'static Module> {
        let format = kind.is_quantized().then(|| kind.name());
        // NVIDIA gets the source, and needs only the constants of either width.
        let lanes = units.map_or(16, |units| units.lanes.min(16));
        let has_width = |module: &Module| module.matrix_lanes.is_none_or(|own| own == lanes);
        embedded::MODULES.iter().find(|module| module.kernel == self && module.format == format && has_width(module))
    }

    /// Whether it multiplies on the matrix units, and so also wants the large register file.
    pub fn uses_matrix_units(self) -> bool {
        matches!(self, Self::MatrixProduct | Self::MatrixAttention)
    }

    /// Whether the kernel was built for this float or quantized type.
    pub fn takes(self, kind: Type) -> bool {
        (kind.is_float() || kind.is_quantized()) && self.module(kind, None).is_some()
    }
}
