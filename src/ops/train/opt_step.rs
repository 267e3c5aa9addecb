//! OPT_STEP_ADAMW and OPT_STEP_SGD, which change their sources in place.

use super::*;
use crate::kernels::kernel::Optimizer;
use crate::kernels::kernel::opt_step::{N_ADAMW_PARAMS, N_SGD_PARAMS};

struct OptStep {
    optimizer: Optimizer,
    weights: Tensor,
    grad: Tensor,
    /// AdamW's two moments. SGD has none, and names the weights here.
    m: Tensor,
    v: Tensor,
    params: Tensor,
}

pub fn opt_step_adamw(node: &Node) -> Selection<Operation> {
    let [weights, grad, m, v, params] = operands(node, 5, 0)?;
    OptStep { optimizer: Optimizer::Adamw, weights, grad, m, v, params }.select(node, N_ADAMW_PARAMS)
}

pub fn opt_step_sgd(node: &Node) -> Selection<Operation> {
    let [weights, grad, params] = operands(node, 3, 0)?;
    OptStep { optimizer: Optimizer::Sgd, weights, grad, m: weights, v: weights, params }.select(node, N_SGD_PARAMS)
}

impl OptStep {
    fn select(self, node: &Node, n_params: u64) -> Selection<Operation> {
        require(node.tensors().all(|t| t.kind == Type::F32 && t.is_contiguous()), "a tensor is not contiguous F32")?;
        require([self.grad, self.m, self.v].iter().all(|t| t.shape == self.weights.shape), "the shapes differ")?;
        require(self.params.elements() == n_params, "a parameter is unknown")?;
        unfused(move |binder| self.bind(binder))
    }

    fn bind(&self, binder: &mut Binder) -> Result<()> {
        let Self { weights, grad, m, v, params, .. } = self;
        let width = vector_width(&[weights, grad, m, v]);
        let arguments = kernel::OptStep {
            weights: binder.span(weights)?,
            grad: binder.span(grad)?,
            m: binder.span(m)?,
            v: binder.span(v)?,
            strides: vector_strides(weights, width),
            params: binder.span(params)?,
        };
        let consts = kernel::OptStepConsts { optimizer: self.optimizer, vectorized: width > 1 };
        binder.push_over(arguments, consts, Extent::in_vectors(weights.shape, width))
    }
}
