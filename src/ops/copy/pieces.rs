//! A tensor as an array of aligned pieces of bytes, which is all that moving it needs to know.

use super::*;

pub const WIDEST: u64 = 16;

#[derive(Clone, Copy)]
pub struct Pieces {
    pub shape: [u64; 4],
    pub strides: [u64; 4],
    pub bytes: u64,
    location: u64,
}

impl Pieces {
    /// Elements, or for a quantized type the largest parts of a block that are aligned.
    pub fn of(tensor: &Tensor) -> Self {
        let (Tensor { mut shape, mut strides, location, kind, .. }, bytes) = (*tensor, tensor.kind.alignment());
        if kind.is_quantized() {
            (shape[0], strides[0]) = (tensor.row_bytes() / bytes, bytes);
        }
        Self { shape, strides, bytes, location }
    }

    pub fn can_join(&self, count: u64) -> bool {
        let row_starts = (1..4).filter(|&d| self.shape[d] > 1).map(|d| self.strides[d]).chain([self.location]);
        let is_aligned = row_starts.into_iter().all(|offset| offset.is_multiple_of(count * self.bytes));
        self.strides[0] == self.bytes && self.shape[0].is_multiple_of(count) && is_aligned
    }

    /// With `count` neighbours as one piece.
    pub fn joined(mut self, count: u64) -> Self {
        self.shape[0] /= count;
        self.strides[0] *= count;
        self.bytes *= count;
        self
    }

    pub fn permuted(self, order: [usize; 4]) -> Self {
        Self { shape: order.map(|d| self.shape[d]), strides: order.map(|d| self.strides[d]), ..self }
    }
}

/// The most neighbours that all can join into one piece, and that divide `multiple`.
pub fn widest_join(all: &[Pieces], multiple: u64) -> u64 {
    let fits = |count: &u64| {
        multiple.is_multiple_of(*count) && all.iter().all(|one| count * one.bytes <= WIDEST && one.can_join(*count))
    };
    [16, 8, 4, 2].into_iter().find(fits).unwrap_or(1)
}

/// The same pairs of pieces of two arrays of one shape, in the second's order in memory and in the fewest dimensions.
pub fn simplified(mut pair: [Pieces; 2]) -> [Pieces; 2] {
    let sorted = |pair: [Pieces; 2]| {
        let mut order = [0, 1, 2, 3];
        order.sort_by_key(|&d| (pair[1].shape[d] == 1, pair[1].strides[d]));
        pair.map(|one| one.permuted(order))
    };
    pair = sorted(pair);
    for d in (0..3).rev() {
        let length = pair[0].shape[d].saturating_mul(pair[0].shape[d + 1]);
        if length <= MAX_ITEMS && pair.iter().all(|one| one.strides[d + 1] == one.shape[d] * one.strides[d]) {
            pair.iter_mut().for_each(|one| (one.shape[d], one.shape[d + 1]) = (length, 1));
        }
    }
    sorted(pair)
}
