//! Cuts a large matmul into smaller ones, so that the scratch for its converted `src1` stays bounded.

use super::*;
use kernel::src1_f16::STAGE_VALUES;

/// Of `src1`, which is copied to scratch in at most two bytes a value.
const MAX_VALUES: u64 = 16 << 20;

/// The parts of a tensor before and from `index` of one dimension.
fn cut(tensor: Tensor, dimension: usize, index: u64) -> [Tensor; 2] {
    let [mut first, mut second] = [Tensor { is_persistent_leaf: false, ..tensor }; 2];
    first.shape[dimension] = index;
    second.shape[dimension] -= index;
    second.location += index * tensor.strides[dimension];
    [first, second]
}

impl MulMat {
    /// Two matmuls that do the work of this one, if it is too large.
    pub(in crate::ops) fn halves(&self) -> Option<[Self; 2]> {
        let values = self.dst.rows().saturating_mul(self.k().next_multiple_of(STAGE_VALUES));
        if values <= MAX_VALUES || self.has_few_columns() {
            return None;
        }
        // Cutting the outermost dimension leaves both halves of `dst` contiguous.
        let dimension = (1..4).rev().find(|&d| self.dst.shape[d] > 1)?;
        let size = self.dst.shape[dimension];
        // Where the weights differ along that dimension, the cut must fall between two of their matrices.
        let weight_matrices = if dimension > 1 && self.ids.is_none() { self.src0.shape[dimension] } else { 1 };
        let index = match weight_matrices {
            1 => size.next_power_of_two() / 2,
            count => count / 2 * (size / count),
        };

        let mut halves = [self.clone(), self.clone()];
        for (side, half) in halves.iter_mut().enumerate() {
            half.src1 = cut(self.src1, dimension, index)[side];
            half.dst = cut(self.dst, dimension, index)[side];
            half.ids = self.ids.map(|ids| cut(ids, 1, index)[side]);
            half.bias = self.bias.map(|bias| if bias.shape[1] > 1 { cut(bias, 1, index)[side] } else { bias });
            if weight_matrices > 1 {
                half.src0 = cut(self.src0, dimension, weight_matrices / 2)[side];
            }
        }
        Some(halves)
    }
}
