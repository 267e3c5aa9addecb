//! UNARY, GLU and the other element-wise ops, which are the rows of `spirv/elementwise/functions.h`:
//!
//! - ADD, ADD1, SUB, MUL, DIV, SILU_BACK and SIGMOID_BACK;
//! - FILL, SCALE, CLAMP, LEAKY_RELU, SQR, SQRT, LOG, SIN and COS;
//! - of UNARY: ABS, SGN, NEG, STEP, TANH, ELU, RELU, SIGMOID, GELU, GELU_ERF, GELU_QUICK, SILU, HARDSWISH, HARDSIGMOID,
//!   EXP, EXPM1, SOFTPLUS, XIELU, FLOOR, CEIL, ROUND and TRUNC;
//! - of GLU: REGLU, GEGLU, GEGLU_ERF, GEGLU_QUICK, SWIGLU, SWIGLU_CLAMP and SWIGLU_OAI.

mod add_rel_pos;
mod arange;
mod chain;
mod chain_arguments;
mod hyper_connections;
mod map_chain;
mod timestep_embedding;
mod tri;

pub use add_rel_pos::add_rel_pos;
pub use arange::arange;
pub use chain::{Chain, Epilogue, Operand, Step, Value};
pub use chain_arguments::MAX_OPERAND_BYTES;
pub use hyper_connections::{dsv4_hc_comb, dsv4_hc_post, dsv4_hc_pre};
pub use map_chain::MapChain;
pub use timestep_embedding::timestep_embedding;
pub use tri::tri;

use super::*;
use crate::kernels::{FunctionInfo, kernel::FUNCTIONS};

/// The functions of ggml's op GLU have their parameters from this word on, and no others do.
const GLU_FIRST_WORD: usize = 2;
/// GLU's word that says whether the halves of a row are swapped.
const GLU_SWAPPED_WORD: usize = 1;

#[derive(Clone)]
pub struct Elementwise {
    pub(super) function: &'static FunctionInfo,
    pub(super) parameters: [f32; 4],
    pub(super) src0: Tensor,
    /// Broadcast over `src0`.
    pub(super) src1: Option<Tensor>,
    pub(super) dst: Tensor,
}

fn function_named(name: &str) -> Option<&'static FunctionInfo> {
    FUNCTIONS.iter().find(|function| function.op == name)
}

/// A matmul or convolution with an empty source gives zeros. For other ops, ggml leaves the result undefined.
pub fn sum_of_nothing(node: &Node) -> Selection<Operation> {
    let is_sum = matches!(node.op, "MUL_MAT" | "OUT_PROD" | "CONV_2D" | "CONV_3D");
    require(is_sum && node.sources.len() == 2 && node.result.kind == Type::F32, "a source is empty")?;
    let zeros = Elementwise::fill(node.result, 0.0);
    unfused(move |binder| zeros.bind(binder))
}

/// Views of the first and the second half of each row.
fn row_halves(tensor: Tensor) -> [Tensor; 2] {
    let mut first = tensor;
    first.shape[0] /= 2;
    [first, Tensor { location: first.location + first.shape[0] * first.strides[0], ..first }]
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

        // A GLU of one source has both operands in it.
        if function.first_word == GLU_FIRST_WORD && src1.is_none() {
            let [first, second] = row_halves(src0);
            let is_swapped = node.parameters[GLU_SWAPPED_WORD] != 0;
            (src0, src1) = if is_swapped { (second, Some(first)) } else { (first, Some(second)) };
        }

        require(src1.is_some() == (function.operands == 2), "a source is missing")?;
        require(node.tensors().all(|tensor| tensor.kind.is_float()), "a type is no float")?;
        require(src0.shape == dst.shape, "the shapes differ")?;
        require(src1.is_none_or(|src1| repeats_into(src1.shape, dst.shape)), "the shapes do not broadcast")?;
        let parameters = [0, 1, 2, 3].map(|word| node.float(function.first_word + word));
        Ok(Self { function, parameters, src0, src1, dst })
    }

    /// Nothing if `src1` is repeated in a way that strides cannot describe.
    pub fn as_chain(&self) -> Option<Epilogue> {
        let (FunctionInfo { function, words, .. }, mut chain) = (*self.function, Chain::EMPTY);
        let is_constant = function == kernel::Function::Fill;
        let x = if is_constant { chain.result } else { chain.add_operand(Operand::direct(self.src0)) };
        let y = match self.src1 {
            Some(src1) => chain.add_operand(Operand::direct(src1.broadcast_to(self.dst.shape)?)),
            None => x,
        };
        chain.result =
            chain.add_step(Step { function, parameters: self.parameters, n_parameters: words, values: [x, y] });
        Some(Epilogue { chain, dst: self.dst })
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let Self { src0, dst, .. } = self;
        // Only the kernel of chains can quantize its result.
        if binder.wanted_q8_1_form(dst).is_some()
            && let Some(Ok(call)) = self.as_chain().map(|chain| binder.map_chain(&chain))
        {
            return binder.push(call);
        }
        // Without a `src1`, the kernel ignores its type and its extent.
        let src1 = self.src1.unwrap_or(*src0);
        // A `src1` with one element in each row goes with vectors of any width.
        let has_src1_rows = self.src1.is_some() && src1.shape[0] > 1;
        let width = if has_src1_rows { vector_width(&[src0, &src1, dst]) } else { vector_width(&[src0, dst]) };

        let arguments = kernel::Elementwise {
            src0: binder.strided_in_vectors(src0, width)?,
            src1: binder.optional_strided_in_vectors(&self.src1, width)?,
            src1_extent: Extent::in_vectors(src1.shape, width),
            dst: binder.strided_in_vectors(dst, width)?,
            parameters: self.parameters,
        };
        let consts = kernel::ElementwiseConsts {
            function: self.function.function,
            src0_type: src0.kind,
            src1_type: src1.kind,
            dst_type: dst.kind,
            has_src1: self.src1.is_some(),
            vectorized: width > 1,
            src1_vectorized: width > 1 && has_src1_rows,
        };
        binder.push_over(arguments, consts, Extent::in_vectors(dst.shape, width))
    }
}
