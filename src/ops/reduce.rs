//! Ops that look at a whole row: SUM_ROWS, MEAN and ARGSORT.

use super::*;
use crate::ggml::Type;
use crate::kernels::{Call, Constant, Extent, Kernel};

/// As in `spirv/rank.h`.
const MAX_RANKED: u64 = 1024;

#[derive(Clone)]
pub struct SumRows {
    pub(super) source: Tensor,
    pub(super) result: Tensor,
    pub(super) factor: f32,
}

impl SumRows {
    pub fn select(node: &Node) -> Selection<Self> {
        let ([source], result) = (operands(node, 1, 0)?, node.result);
        require(source.kind == Type::F32 && result.kind == Type::F32 && result.is_packed(), "the types are not F32")?;
        require(result.shape == Extent::of_rows(source.shape).0, "the shapes do not fit")?;
        require_flat_index(&result)?;
        Ok(Self { source, result, factor: if node.op == "MEAN" { (source.shape[0] as f32).recip() } else { 1.0 } })
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let call = Call::new(Kernel::SumRows)
            .strided(binder.input(&self.source)?, self.source.strides)
            .pointer(binder.output(&self.result)?)
            .extent(Extent(self.result.shape))
            .sizes([self.source.shape[0]])
            .value(self.factor)
            .grid([self.result.rows(), 1, 1], row_group_size(self.source.shape[0]));
        binder.push(call)
    }
}

#[derive(Clone)]
pub struct Argsort {
    pub(super) source: Tensor,
    pub(super) result: Tensor,
    pub(super) is_descending: bool,
}

impl Argsort {
    pub fn select(node: &Node) -> Selection<Self> {
        let ([source], result) = (operands(node, 1, 1)?, node.result);
        require(node.parameters[0] <= 1, "the order is unknown")?;
        require(source.kind == Type::F32 && result.kind == Type::I32, "the types have no kernel")?;
        require(source.shape == result.shape && source.is_packed() && result.is_packed(), "the rows are not packed")?;
        require(source.shape[0] <= MAX_RANKED, "the rows are too long")?;
        require_flat_index(&result)?;
        Ok(Self { source, result, is_descending: node.parameters[0] == 1 })
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let call = Call::new(Kernel::Argsort)
            .constant(Constant::Mode, self.is_descending)
            .pointer(binder.input(&self.source)?)
            .pointer(binder.output(&self.result)?)
            .sizes([self.source.shape[0]])
            .grid([self.source.rows(), 1, 1], 256);
        binder.push(call)
    }
}
