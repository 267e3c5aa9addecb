//! The steps before and after the products of a mixture of experts. They exist only as fusions.

use super::*;
use crate::kernels::{Call, Constant, Extent, Kernel};

/// From the router's logits to the experts in order, and the weights of the chosen ones. All are contiguous.
#[derive(Clone)]
pub struct TopkMoe {
    pub(super) logits: Tensor,
    pub(super) order: Tensor,
    pub(super) weights: Tensor,
    /// If the weights are divided by their sum: the limits to which that is clamped.
    pub(super) limits: Option<[f32; 2]>,
}

impl TopkMoe {
    /// An item has one expert.
    pub const MOST_EXPERTS: u64 = 256;

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let (experts, tokens) = (self.logits.shape[0], self.logits.rows());
        let call = Call::new(Kernel::Route)
            .constant(Constant::Mode, self.limits.is_some())
            .pointer(binder.input(&self.logits)?)
            .pointer(binder.output(&self.order)?)
            .pointer(binder.output(&self.weights)?)
            .sizes([experts, self.weights.elements() / tokens])
            .value(self.limits.unwrap_or_default())
            .grid([tokens, 1, 1], experts.next_multiple_of(32));
        binder.push(call)
    }
}

/// The weighted sum of each token's experts. All tensors are contiguous F32.
#[derive(Clone)]
pub struct MoeReduce {
    /// Values, experts, tokens.
    pub(super) experts: Tensor,
    pub(super) weights: Tensor,
    pub(super) bias: Option<Tensor>,
    pub(super) result: Tensor,
}

impl MoeReduce {
    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let [values, count, tokens, _] = self.experts.shape;
        let call = Call::new(Kernel::MixExperts)
            .pointer(binder.input(&self.experts)?)
            .pointer(binder.input(&self.weights)?)
            .pointer(binder.optional(&self.bias)?)
            .pointer(binder.output(&self.result)?)
            .over(Extent([values, tokens, 1, 1]))
            .sizes([count]);
        binder.push(call)
    }
}
