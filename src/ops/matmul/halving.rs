//! Cuts a large matmul into smaller ones, so that the scratch for its converted `src1` stays bounded.

use super::*;
use kernel::src1_f16::STAGE_VALUES;

/// Of `src1`, which is copied to scratch in at most two bytes a value.
const MAX_VALUES: u64 = 16 << 20;

impl MulMat {
    /// Two matmuls that do the work of this one, if it is too large.
    pub(in crate::ops) fn halves(&self) -> Option<[Self; 2]> {
        let values = self.epilogue.dst.rows().saturating_mul(self.k().next_multiple_of(STAGE_VALUES));
        if values <= MAX_VALUES || self.has_few_columns() {
            return None;
        }
        // Cutting the outermost dimension leaves both halves of `dst` contiguous.
        let dimension = (1..4).rev().find(|&d| self.epilogue.dst.shape[d] > 1)?;
        let size = self.epilogue.dst.shape[dimension];
        // Where the weights differ along that dimension, the cut must fall between two of their matrices.
        let weight_matrices = if dimension > 1 && self.ids.is_none() { self.src0.shape[dimension] } else { 1 };
        let index = match weight_matrices {
            1 => size.next_power_of_two() / 2,
            count => count / 2 * (size / count),
        };

        let half = |start: u64, length: u64| {
            let each = size / weight_matrices;
            Self {
                src0: if weight_matrices > 1 {
                    self.src0.part(dimension, start / each, length / each)
                } else {
                    self.src0
                },
                image: self.image.clone(),
                src1: self.src1.part(dimension, start, length),
                prologue: self.prologue.as_ref().map(|chain| chain.part(dimension, start, length)),
                ids: self.ids.map(|ids| ids.part(1, start, length)),
                epilogue: self.epilogue.part(dimension, start, length),
                ..*self
            }
        };
        Some([half(0, index), half(index, size - index)])
    }
}
