//! Weights together with their layout. The address cannot be had without the layout: both go into the call at once.

use crate::driver::DeviceSpan;
use crate::error::Result;
use crate::ggml::{Location, Tensor};
use crate::kernels::{self, Call, Constant, MixedWeights};
use std::ops::Range;

/// Rows that are reordered with each other, as in `spirv/quant/block.h`.
pub const STRIP_ROWS: u64 = 16;

#[derive(Clone, Copy)]
pub struct Weights {
    tensor: Tensor,
    span: DeviceSpan,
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

    pub(super) fn reordered(
        tensor: Tensor,
        rows: u64,
        raw: impl Fn(&Range<Location>) -> Result<DeviceSpan>,
    ) -> Result<Self> {
        Ok(Self { tensor, span: raw(&tensor.range())?, reordered_rows: rows })
    }

    pub fn parts(self) -> impl Iterator<Item = WeightPart> {
        let part = move |rows: Range<u64>, is_reordered| {
            (!rows.is_empty()).then_some(WeightPart {
                first_row: rows.start,
                rows: rows.end - rows.start,
                is_reordered,
                weights: self,
            })
        };
        [part(0..self.reordered_rows, true), part(self.reordered_rows..self.tensor.shape[1], false)]
            .into_iter()
            .flatten()
    }

    /// For a kernel that finds out the layout row by row.
    pub fn argument(self) -> MixedWeights {
        MixedWeights::new(&self.tensor, self.span, self.reordered_rows)
    }

    /// Passes the pointer, the strides and the number of reordered rows, to a kernel that decides row by row.
    pub fn pass_to(self, call: Call) -> Call {
        call.format(self.tensor.kind).strided(self.span, self.tensor.strides).sizes([self.reordered_rows])
    }
}

impl WeightPart {
    /// Consecutive parts of at most `rows` rows, which must be whole strips.
    pub fn chunks(self, rows: u64) -> impl Iterator<Item = Self> {
        assert!(rows.is_multiple_of(STRIP_ROWS));
        let chunk = move |first| Self { first_row: self.first_row + first, rows: rows.min(self.rows - first), ..self };
        (0..self.rows).step_by(rows as usize).map(chunk)
    }

    /// For a kernel that is specialized for this part's layout.
    pub fn argument(self) -> kernels::Weights {
        let Weights { tensor, span, .. } = self.weights;
        kernels::Weights::new(&tensor, span.after(self.first_row * tensor.strides[1]), self.is_reordered)
    }

    /// Passes only the pointer, to a call that already knows this format and has weights in this layout.
    pub fn pass_beside(self, call: Call) -> Call {
        assert_eq!(call.variant.constant(Constant::Reordered), u32::from(self.is_reordered));
        call.pointer(self.weights.span.after(self.first_row * self.weights.tensor.strides[1]))
    }

    /// Passes the pointer and the strides, to a kernel that is specialized for this part's layout.
    pub fn pass_to(self, call: Call) -> Call {
        let Weights { tensor, span, .. } = self.weights;
        call.format(tensor.kind)
            .constant(Constant::Reordered, self.is_reordered)
            .strided(span.after(self.first_row * tensor.strides[1]), tensor.strides)
    }
}
