//! Products on the matrix units whose first operand is no tensor of the graph, but rows that an op has just made.

use super::MulMat;
use crate::driver::{DeviceSpan, MatrixUnits};
use crate::error::Result;
use crate::ggml::{Tensor, Type};
use crate::memory::Weights;
use crate::ops::Binder;

/// `rows` are F16, with the gain for `peak`. `result` has contiguous rows, and may be a part of a wider matrix.
pub fn bind_scratch_weights(
    binder: &mut Binder,
    units: MatrixUnits,
    rows: Weights,
    peak: DeviceSpan,
    input: Tensor,
    result: Tensor,
) -> Result<()> {
    // A product takes the distance between its result's columns from the number of its weights' rows.
    let weights = Tensor::contiguous(Type::F16, [input.shape[0], result.strides[1] / 4, 1, 1], 0);
    MulMat { weights, input, ids: None, bias: None, result, input_precision: 0 }.bind_on(
        units,
        rows,
        Some(peak),
        binder,
    )
}
