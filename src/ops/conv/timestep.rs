//! TIMESTEP_EMBEDDING, the sinusoidal embedding of diffusion models.

use super::*;
use crate::ggml::Type;
use crate::kernels::{Call, Extent, Kernel};

pub fn select(node: &Node) -> Selection<Operation> {
    let ([steps], target) = (operands(node, 1, 2)?, node.result);
    let (length, period) = (u64::from(node.parameters[0]), node.parameters[1].cast_signed() as f32);
    require(steps.kind == Type::F32 && target.kind == Type::F32, "the types have no kernel")?;
    require(target.shape == [length, steps.shape[0], 1, 1] && target.has_contiguous_rows(), "the shapes do not fit")?;

    unfused(move |binder| {
        let call = Call::new(Kernel::Timestep).pointer(binder.input(&steps)?).value(steps.strides[0]);
        let call =
            call.sizes([length / 2]).value(period.ln()).pointer(binder.output(&target)?).value(target.strides[1]);
        push_over(binder, call, Extent::in_vectors(target.shape, 2))
    })
}
