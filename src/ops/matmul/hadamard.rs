//! A MUL_MAT whose `src0` is hinted to be a Walsh-Hadamard matrix. ggml's CPU backend does not read that either.

use super::*;
use kernel::hadamard::MAX_ITEM_VECTORS;

/// ggml's `ggml_op_hint`, which is word 1 of the parameters.
const SRC0_IS_HADAMARD: u32 = 1;
const MAX_LENGTH: u64 = 4 * MAX_ITEM_VECTORS * MAX_GROUP_SIZE;
/// Short columns share groups of this size.
const MIN_GROUP_SIZE: u64 = 64;

#[derive(Clone)]
pub struct Hadamard {
    pub(in crate::ops) src: Tensor,
    pub(in crate::ops) epilogue: Epilogue,
}

impl Hadamard {
    /// Nothing for a matmul that has to multiply after all.
    pub(super) fn of(node: &Node, matmul: &MulMat) -> Option<Self> {
        let length = matmul.k();
        let is_hinted = node.op == "MUL_MAT" && node.parameters[1] == SRC0_IS_HADAMARD && matmul.rows() == length;
        let has_kernel = length.is_power_of_two() && (4..=MAX_LENGTH).contains(&length);
        let transform = Self { src: matmul.src1, epilogue: matmul.epilogue.clone() };
        (is_hinted && has_kernel && matmul.src1.elements() <= MAX_ITEMS).then_some(transform)
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let Self { src, epilogue } = self;
        epilogue.require_vectorizable_operands()?;
        let (length, extent) = (src.shape[0], Extent::in_vectors(src.shape, 4));
        let (chains, dst) = binder.epilogue(epilogue)?;
        let arguments = kernel::Hadamard {
            src: binder.strided(src)?,
            dst,
            dst_q8_1: binder.quantized_output(&epilogue.dst)?,
            extent,
            scale: (length as f32).sqrt().recip(),
            chains,
        };
        binder.works_in_place(arguments.src.data, dst);
        let consts = kernel::HadamardConsts { length, src_type: src.kind, src_vectorized: is_vectorizable(src, 4) };
        let group_size = (length / 4).clamp(MIN_GROUP_SIZE, MAX_GROUP_SIZE);
        let groups = extent.count().div_ceil(group_size.max(length / 4));
        binder.push(arguments.launch(consts, Grid::linear(groups, group_size)))
    }
}
