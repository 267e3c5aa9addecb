//! ADD_ID: adds each expert's bias to its results.

use super::*;
use crate::kernels::kernel::Function;
use crate::ops::elementwise::{Operand, Step};

#[derive(Clone)]
pub struct AddId {
    src0: Tensor,
    src1: Tensor,
    ids: Tensor,
    dst: Tensor,
}

impl AddId {
    pub fn select(node: &Node) -> Selection<Self> {
        let ([src0, src1, ids], dst) = (operands(node, 3, 0)?, node.result);
        require_f32(&[src0, src1, dst])?;
        require(ids.kind == Type::I32 && ids.shape[..2] == src0.shape[1..3], "the ids do not fit")?;
        require(src0.shape == dst.shape && src1.shape[0] == src0.shape[0], "the shapes do not fit")?;
        Ok(Self { src0, src1, ids, dst })
    }

    pub fn as_chain(&self) -> Option<Epilogue> {
        let Self { src0, src1, ids, dst } = *self;
        let [biases, ids] = [src1, ids].map(|tensor| tensor.part(2, 0, 1).part(3, 0, 1));
        let mut chain = Chain::load(Operand::direct(src0));
        let bias = chain.add_operand(Operand::indexed(biases, ids.permuted([3, 0, 1, 2]), &dst, false)?);
        let values = [chain.result, bias];
        chain.result = chain.add_step(Step { function: Function::Add, parameters: [0.0; 4], n_parameters: 0, values });
        Some(Epilogue { chain, dst })
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let Self { src0, src1, ids, dst } = self;
        let width = vector_width(&[src0, src1, dst]);
        let arguments = kernel::AddId {
            src0: binder.strided_in_vectors(src0, width)?,
            src1: binder.strided_in_vectors(src1, width)?,
            n_experts: src1.shape[1],
            ids: binder.strided(ids)?,
            dst: binder.strided_in_vectors(dst, width)?,
        };
        binder.push_over(arguments, kernel::AddIdConsts { vectorized: width > 1 }, Extent::in_vectors(dst.shape, width))
    }
}
