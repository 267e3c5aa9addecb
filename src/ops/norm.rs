//! NORM and RMS_NORM.

use super::*;
use crate::kernels::{Call, Constant, Extent, Kernel};

pub struct Norm {
    source: Tensor,
    result: Tensor,
    removes_mean: bool,
    epsilon: f32,
}

impl Norm {
    pub fn select(node: &Node) -> Selection<Self> {
        let ([source], result) = (operands(node, 1, 1)?, node.result);
        require(source.kind.is_float() && result.kind == source.kind, "the types are not one float type")?;
        require(source.shape == result.shape, "the shapes differ")?;
        require_flat_index(&result)?;
        Ok(Self { source, result, removes_mean: node.op == "NORM", epsilon: node.float(0) })
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let (source, result) = (&self.source, &self.result);
        let run = run_length(&[source, result]);
        let runs = source.shape[0] / run;
        let call = Call::new(Kernel::Norm)
            .constant(Constant::Mode, self.removes_mean)
            .constant(Constant::SourceType, source.kind.0)
            .constant(Constant::SourceWide, run > 1)
            .strided(binder.input(source)?, run_strides(source, run))
            .strided(binder.output(result)?, run_strides(result, run))
            .extent(Extent::of_rows(source.shape))
            .sizes([runs])
            .value(self.epsilon)
            .grid([source.rows(), 1, 1], row_group_size(runs));
        binder.push(call)
    }
}
