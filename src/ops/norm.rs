//! NORM and RMS_NORM.

use super::*;
use crate::ggml::Type;
use crate::kernels::{Call, Constant, Extent, Kernel};

#[derive(Clone)]
pub struct Norm {
    pub(super) source: Tensor,
    /// Fused in: each a packed F32 row that applies to all rows.
    pub(super) weights: Option<Tensor>,
    pub(super) biases: Option<Tensor>,
    pub(super) result: Tensor,
    pub(super) removes_mean: bool,
    pub(super) epsilon: f32,
}

impl Norm {
    pub fn select(node: &Node) -> Selection<Self> {
        let ([source], result) = (operands(node, 1, 1)?, node.result);
        require(source.kind.is_float() && result.kind == source.kind, "the types are not one float type")?;
        require(source.shape == result.shape, "the shapes differ")?;
        require_flat_index(&result)?;
        Ok(Self {
            source,
            weights: None,
            biases: None,
            result,
            removes_mean: node.op == "NORM",
            epsilon: node.float(0),
        })
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let (source, result) = (&self.source, &self.result);
        let run = run_length(&[
            source,
            result,
            self.weights.as_ref().unwrap_or(source),
            self.biases.as_ref().unwrap_or(source),
        ]);
        let runs = source.shape[0] / run;
        // With few rows, several groups share one, unless they would overwrite what the others still measure.
        let (items, is_shared) =
            (row_group_size(runs), source.rows() < binder.device.cores && !source.overlaps(result));
        let parts = if is_shared { runs.div_ceil(items).min(8) } else { 1 };
        let call = Call::new(Kernel::Norm)
            .constant(Constant::Mode, self.removes_mean)
            .constant(Constant::SourceType, source.kind.0)
            .constant(Constant::SourceWide, run > 1)
            .strided(binder.input(source)?, run_strides(source, run))
            .strided(binder.output(result)?, run_strides(result, run))
            .extent(Extent::of_rows(source.shape))
            .sizes([runs])
            .value(self.epsilon)
            .pointer(binder.optional(&self.weights)?)
            .pointer(binder.optional(&self.biases)?)
            .pointer(if run > 1 && result.kind == Type::F32 { binder.quantized_output(result)? } else { None })
            .grid([source.rows(), parts, 1], items);
        binder.push(call)
    }
}
