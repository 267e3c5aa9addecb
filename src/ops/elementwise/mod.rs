//! Unary, binary and gated functions: the rows of `spirv/elementwise/functions.h`.

mod by_place;
mod hyper_connections;

pub use by_place::{add_rows, arange, band};
pub use hyper_connections::{gather, mixing_matrix, spread};

use super::*;
use crate::kernels::{Call, Constant, Extent, FunctionInfo, Kernel, kernel::FUNCTIONS};

/// The functions that ggml keeps under its op GLU have their parameters from this word on.
const GATED_FIRST_WORD: usize = 2;

#[derive(Clone)]
pub struct Elementwise {
    pub(super) function: &'static FunctionInfo,
    pub(super) parameters: [f32; 4],
    pub(super) src0: Tensor,
    pub(super) src1: Option<Tensor>,
    pub(super) dst: Tensor,
}

fn function_named(name: &str) -> Option<&'static FunctionInfo> {
    FUNCTIONS.iter().find(|function| function.op == name)
}

/// A product or convolution with an empty source gives zeros. Other ops leave the result open.
pub fn sum_of_nothing(node: &Node) -> Selection<Operation> {
    let is_sum = matches!(node.op, "MUL_MAT" | "OUT_PROD" | "CONV_2D" | "CONV_3D");
    require(is_sum && node.sources.len() == 2 && node.result.kind == Type::F32, "a source is empty")?;
    let zeros = Elementwise::fill(node.result, 0.0);
    unfused(move |binder| zeros.bind(binder))
}

impl Elementwise {
    pub fn fill(dst: Tensor, value: f32) -> Self {
        let function = function_named("FILL").expect("the table has this row");
        Self { function, parameters: [value; 4], src0: dst, src1: None, dst }
    }

    pub fn select(node: &Node) -> Selection<Self> {
        let function = function_named(node.op).ok_or(Declined("the op has no kernel"))?;
        let [mut src0] = operands(node, function.operands, function.first_word + function.words)?;
        let (mut src1, dst) = (node.source(1), node.result);

        // A gated function of one source takes the halves of its rows, in the order that word 1 gives.
        if function.first_word == GATED_FIRST_WORD && src1.is_none() {
            src0.shape[0] /= 2;
            let later = Tensor { location: src0.location + src0.shape[0] * src0.strides[0], ..src0 };
            (src0, src1) = if node.parameters[1] == 0 { (src0, Some(later)) } else { (later, Some(src0)) };
        }

        require(src1.is_some() == (function.operands == 2), "a source is missing")?;
        require(node.tensors().all(|tensor| tensor.kind.is_float()), "a type is no float")?;
        require(src0.shape == dst.shape, "the shapes differ")?;
        require(src1.is_none_or(|src1| repeats_into(src1.shape, dst.shape)), "the shapes do not broadcast")?;
        let parameters = [0, 1, 2, 3].map(|word| node.float(function.first_word + word));
        Ok(Self { function, parameters, src0, src1, dst })
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let (src0, dst) = (&self.src0, &self.dst);
        // A second operand with one value a row goes with runs of any length.
        let varying = self.src1.filter(|src1| src1.shape[0] > 1);
        let run = vector_width(&[src0, dst, varying.as_ref().unwrap_or(dst)]);
        let src1 = self.src1.unwrap_or(*src0);

        let call = Call::new(Kernel::Elementwise)
            .constant(Constant::Mode, self.function.function as u32)
            .constant(Constant::SourceType, src0.kind.0)
            .constant(Constant::SecondType, src1.kind.0)
            .constant(Constant::TargetType, dst.kind.0)
            .constant(Constant::HasSecond, self.src1.is_some())
            .constant(Constant::SourceWide, run > 1)
            .constant(Constant::SecondWide, run > 1 && varying.is_some())
            .strided(binder.input(src0)?, vector_strides(src0, run))
            .strided(binder.optional(&self.src1)?, vector_strides(&src1, run))
            .extent(Extent::in_vectors(src1.shape, run))
            .strided(binder.output(dst)?, vector_strides(dst, run))
            .value(self.parameters);
        push_over(binder, call, Extent::in_vectors(dst.shape, run))
    }
}
