//! Weights together with their layout. The address cannot be had without the layout: both go into the call at once.

use crate::driver::DeviceSpan;
use crate::ggml::Tensor;
use crate::kernels::kernel::block::STRIP_ROWS;
use crate::kernels::{self, MixedWeights};

#[derive(Clone, Copy)]
pub struct Weights {
    tensor: Tensor,
    pub span: DeviceSpan,
    /// How many of each matrix's first rows are reordered. The rest are as ggml wrote them.
    reordered_rows: u64,
}

/// Rows that all have one layout.
#[derive(Clone, Copy)]
pub struct WeightPart {
    pub first_row: u64,
    pub rows: u64,
    pub is_reordered: bool,
    weights: Weights,
}

impl Weights {
    pub fn plain(tensor: Tensor, span: DeviceSpan) -> Self {
        Self { tensor, span, reordered_rows: 0 }
    }

    pub(super) fn reordered(tensor: Tensor, span: DeviceSpan, reordered_rows: u64) -> Self {
        Self { tensor, span, reordered_rows }
    }

    /// With the same layout in other bytes, for calls that are only looked at.
    pub fn imagined_at(self, start: u64) -> Self {
        Self { span: DeviceSpan::imagined(start..start + self.span.size()), ..self }
    }

    /// The reordered rows and then the plain ones, each if there are any.
    pub fn parts(self) -> impl Iterator<Item = WeightPart> {
        let plain_rows = self.tensor.shape[1] - self.reordered_rows;
        let reordered = WeightPart { first_row: 0, rows: self.reordered_rows, is_reordered: true, weights: self };
        let plain = WeightPart { first_row: self.reordered_rows, rows: plain_rows, is_reordered: false, weights: self };
        [reordered, plain].into_iter().filter(|part| part.rows > 0)
    }

    /// For a kernel that finds out the layout row by row.
    pub fn argument(self) -> MixedWeights {
        MixedWeights::new(&self.tensor, self.span, self.reordered_rows)
    }
}

impl WeightPart {
    /// Consecutive parts of at most `rows` rows, which must be whole strips.
    pub fn chunks(self, rows: u64) -> impl Iterator<Item = Self> {
        assert!(rows.is_multiple_of(STRIP_ROWS));
        let chunk = move |first| Self { first_row: self.first_row + first, rows: rows.min(self.rows - first), ..self };
        (0..self.rows).step_by(rows as usize).map(chunk)
    }

    /// The same rows as another part has of its weights. They must lie in this part.
    pub fn with_rows_of(self, other: Self) -> Self {
        assert!(self.first_row <= other.first_row && other.first_row + other.rows <= self.first_row + self.rows);
        Self { first_row: other.first_row, rows: other.rows, ..self }
    }

    pub fn suits_2d_loads(self) -> bool {
        let Weights { tensor, span, .. } = self.weights;
        let start = span.range().start + self.first_row * tensor.strides[1];
        let are_aligned = (2..4).all(|axis| tensor.shape[axis] == 1 || tensor.strides[axis].is_multiple_of(64));
        tensor.has_rows_for_2d_loads() && are_aligned && start.is_multiple_of(64)
    }

    /// For a kernel that is specialized for this part's layout.
    pub fn argument(self) -> kernels::Weights {
        let Weights { tensor, span, .. } = self.weights;
        kernels::Weights::new(&tensor, span.after(self.first_row * tensor.strides[1]), self.is_reordered)
    }
}
