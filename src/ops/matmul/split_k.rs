//! The launch that adds up the parts of a matmul whose K is split among work-groups.

use super::merged::Members;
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

/// The same for merged matmuls.
pub struct MergedSplitK {
    pub results: kernel::MergedResults,
    pub chains: Chains,
    pub reduction: Option<Call>,
}

impl MergedSplitK {
    pub fn bind(k_splits: u64, members: &Members, problem: &Problem, binder: &mut Binder) -> Result<Self> {
        let Members { results, chains, .. } = *members;
        if k_splits == 1 {
            return Ok(Self { results, chains, reduction: None });
        }
        let (member_rows, row_bytes) = (results.member_rows, 4 * k_splits * problem.columns);
        let partial_sums = binder.scratch(Scratch::Partials, row_bytes * problem.rows)?;
        let [dst_0, dst_1, dst_2, dst_3] = std::array::from_fn(|index| {
            let earlier_rows: u64 = member_rows[..index].iter().sum();
            (member_rows[index] > 0)
                .then(|| partial_sums.part(row_bytes * earlier_rows, row_bytes * member_rows[index]))
        });
        let arguments = kernel::SplitKReduceMerged { partial_sums, k_splits, results, chains };
        let grid = Grid::new(problem.groups(MAX_GROUP_SIZE, 1), MAX_GROUP_SIZE);
        Ok(Self {
            results: kernel::MergedResults { dst_0, dst_1, dst_2, dst_3, member_rows },
            chains: Chains::default(),
            reduction: Some(arguments.launch(kernel::SplitKReduceMergedConsts {}, grid)),
        })
    }
}
