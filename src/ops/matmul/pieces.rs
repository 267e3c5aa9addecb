//! Cuts a large product into smaller ones, so that its scratch stays bounded.

use super::MulMat;
use crate::ggml::Tensor;

/// Of the input, which is copied to scratch in at most two bytes a value.
const MAX_VALUES: u64 = 16 << 20;

/// Splits one dimension at `place`.
fn cut(tensor: Tensor, dimension: usize, place: u64) -> [Tensor; 2] {
    let mut pieces = [Tensor { is_persistent_leaf: false, ..tensor }; 2];
    pieces[0].shape[dimension] = place;
    pieces[1].shape[dimension] -= place;
    pieces[1].location += place * tensor.strides[dimension];
    pieces
}

impl MulMat {
    /// Two products that do the work of one that is too large.
    pub(in crate::ops) fn halved(&self) -> Option<[Self; 2]> {
        let values = self.result.rows().saturating_mul(self.weights.shape[0].next_multiple_of(super::STAGE_VALUES));
        let is_large = values > MAX_VALUES;
        // Cutting the outermost dimension leaves both results contiguous.
        let dimension =
            (1..4).rev().find(|&d| self.result.shape[d] > 1).filter(|_| is_large && !self.has_few_columns())?;
        let (size, mut pieces) = (self.result.shape[dimension], [self.clone(), self.clone()]);
        let own_weights = if dimension > 1 && self.ids.is_none() { self.weights.shape[dimension] } else { 1 };
        let place = match own_weights {
            1 => size.next_power_of_two() / 2,
            count => count / 2 * (size / count),
        };
        for (side, piece) in pieces.iter_mut().enumerate() {
            piece.input = cut(self.input, dimension, place)[side];
            piece.result = cut(self.result, dimension, place)[side];
            piece.ids = self.ids.map(|ids| cut(ids, 1, place)[side]);
            piece.bias = self.bias.map(|bias| if bias.shape[1] > 1 { cut(bias, 1, place)[side] } else { bias });
            if own_weights > 1 {
                piece.weights = cut(self.weights, dimension, own_weights / 2)[side];
            }
        }
        Some(pieces)
    }
}
