//! The weighted sum of each token's experts: the fusion of a MUL and a chain of ADDs.

use super::*;

/// All tensors are contiguous F32.
#[derive(Clone)]
pub struct MoeReduce {
    /// (row length, used experts, tokens).
    pub(in crate::ops) experts: Tensor,
    /// (1, used experts, tokens).
    pub(in crate::ops) weights: Tensor,
    /// In the shape of the result, such as a residual.
    pub(in crate::ops) bias: Option<Tensor>,
    pub(in crate::ops) result: Tensor,
}

impl MoeReduce {
    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let [row_length, n_experts_used, n_tokens, _] = self.experts.shape;
        let dst_extent = Extent([row_length, n_tokens, 1, 1]);
        let arguments = kernel::MoeReduce {
            experts: binder.span(&self.experts)?,
            weights: binder.span(&self.weights)?,
            bias: binder.optional_span(&self.bias)?,
            dst: binder.span(&self.result)?,
            dst_extent,
            n_experts_used,
        };
        binder.push(arguments.launch(kernel::MoeReduceConsts {}, Grid::of_items(dst_extent.count())))
    }
}
