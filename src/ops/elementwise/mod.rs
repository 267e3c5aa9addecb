//! Unary, binary and gated functions: the rows of `spirv/elementwise/functions.h`.

mod by_place;

pub use by_place::{add_rows, arange, band};

use super::*;
use crate::kernels::{Call, Constant, Extent, FunctionInfo, Kernel, kernel::FUNCTIONS};

/// The functions that ggml keeps under its op GLU have their parameters from this word on.
const GATED_FIRST_WORD: usize = 2;

#[derive(Clone)]
pub struct Elementwise {
    pub(super) function: &'static FunctionInfo,
    pub(super) parameters: [f32; 4],
    pub(super) first: Tensor,
    pub(super) second: Option<Tensor>,
    pub(super) result: Tensor,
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
    pub fn fill(result: Tensor, value: f32) -> Self {
        let function = function_named("FILL").expect("the table has this row");
        Self { function, parameters: [value; 4], first: result, second: None, result }
    }

    pub fn select(node: &Node) -> Selection<Self> {
        let function = function_named(node.op).ok_or(Declined("the op has no kernel"))?;
        let [mut first] = operands(node, function.operands, function.first_word + function.words)?;
        let (mut second, result) = (node.source(1), node.result);

        // A gated function of one source takes the halves of its rows, in the order that word 1 gives.
        if function.first_word == GATED_FIRST_WORD && second.is_none() {
            first.shape[0] /= 2;
            let later = Tensor { location: first.location + first.shape[0] * first.strides[0], ..first };
            (first, second) = if node.parameters[1] == 0 { (first, Some(later)) } else { (later, Some(first)) };
        }

        require(second.is_some() == (function.operands == 2), "a source is missing")?;
        require(node.tensors().all(|tensor| tensor.kind.is_float()), "a type is no float")?;
        require(first.shape == result.shape, "the shapes differ")?;
        require(second.is_none_or(|second| repeats_into(second.shape, result.shape)), "the shapes do not broadcast")?;
        let parameters = [0, 1, 2, 3].map(|word| node.float(function.first_word + word));
        Ok(Self { function, parameters, first, second, result })
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let (first, result) = (&self.first, &self.result);
        // A second operand with one value a row goes with runs of any length.
        let varying = self.second.filter(|second| second.shape[0] > 1);
        let run = vector_width(&[first, result, varying.as_ref().unwrap_or(result)]);
        let second = self.second.unwrap_or(*first);

        let call = Call::new(Kernel::Elementwise)
            .constant(Constant::Mode, self.function.function as u32)
            .constant(Constant::SourceType, first.kind.0)
            .constant(Constant::SecondType, second.kind.0)
            .constant(Constant::TargetType, result.kind.0)
            .constant(Constant::HasSecond, self.second.is_some())
            .constant(Constant::SourceWide, run > 1)
            .constant(Constant::SecondWide, run > 1 && varying.is_some())
            .strided(binder.input(first)?, vector_strides(first, run))
            .strided(binder.optional(&self.second)?, vector_strides(&second, run))
            .extent(Extent::in_vectors(second.shape, run))
            .strided(binder.output(result)?, vector_strides(result, run))
            .value(self.parameters);
        push_over(binder, call, Extent::in_vectors(result.shape, run))
    }
}
