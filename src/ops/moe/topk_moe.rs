//! MoE routing: the fusion of SOFT_MAX, ARGSORT and GET_ROWS, and perhaps of SUM_ROWS, CLAMP and DIV.

use super::*;
use crate::kernels::kernel::ClampLimits;

/// From the router's logits to each token's experts and their weights. All tensors are contiguous.
#[derive(Clone)]
pub struct TopkMoe {
    pub(in crate::ops) logits: Tensor,
    /// Of all the experts, the best first.
    pub(in crate::ops) ids: Tensor,
    /// Of the used experts.
    pub(in crate::ops) weights: Tensor,
    /// If the weights are divided by their sum: the limits to which that is clamped.
    pub(in crate::ops) sum_limits: Option<ClampLimits>,
}

impl TopkMoe {
    /// One group takes a token, with an item for each expert.
    pub const MAX_EXPERTS: u64 = MAX_GROUP_SIZE;

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let (n_experts, n_tokens) = (self.logits.shape[0], self.logits.rows());
        let arguments = kernel::TopkMoe {
            logits: binder.span(&self.logits)?,
            ids: binder.span(&self.ids)?,
            weights: binder.span(&self.weights)?,
            n_experts,
            n_experts_used: self.weights.elements() / n_tokens,
            limits: self.sum_limits.unwrap_or(ClampLimits { min: 0.0, max: 0.0 }),
        };
        let consts = kernel::TopkMoeConsts { normalizes: self.sum_limits.is_some() };
        // Whole sub-groups on every device.
        let group_size = n_experts.next_multiple_of(32);
        binder.push(arguments.launch(consts, Grid::linear(n_tokens, group_size)))
    }
}
