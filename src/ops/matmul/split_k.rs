//! The launch that adds up the parts of a matmul whose K is split among work-groups.

use super::*;
use crate::memory::Scratch;

/// Where a launch that splits K writes, with the shape that it has there.
pub struct SplitK {
    pub output: Output,
    pub shape: kernel::MulMatShape,
    /// Must follow that launch. It adds up the splits, and runs the epilogue.
    pub reduction: Option<Call>,
}

impl SplitK {
    pub fn bind(k_splits: u64, output: Output, shape: kernel::MulMatShape, binder: &mut Binder) -> Result<Self> {
        if k_splits == 1 {
            return Ok(Self { output, shape, reduction: None });
        }
        let (Output { chains, dst }, dst_shape) = (output, Extent([shape.n_rows, shape.n_columns, 1, 1]));
        let partial_sums = binder.scratch(Scratch::Partials, 4 * k_splits * dst_shape.count())?;
        let arguments =
            kernel::SplitKReduce { partial_sums, k_splits, dst, dst_stride: shape.dst_stride, dst_shape, chains };
        Ok(Self {
            output: Output { chains: Chains::default(), dst: partial_sums },
            shape: kernel::MulMatShape { dst_stride: shape.n_rows, ..shape },
            reduction: Some(arguments.launch(kernel::SplitKReduceConsts {}, Grid::of_items(dst_shape.count()))),
        })
    }
}
