//! Several products with one input of few columns, in one launch of `mat_vec`.

use super::tiles::{self, Tiling};
use super::{MulMat, Target};
use crate::error::Result;
use crate::ggml::Type;
use crate::kernels::{Call, Constant, FunctionInfo, Kernel};
use crate::memory::{WeightPart, Weights};
use crate::ops::Binder;
use crate::ops::moe::MoeReduce;

/// The kernel's place for a further product, left empty.
fn no_sibling(call: Call) -> Call {
    call.pointer(None).pointer(None).pointer(None).sizes([0, 0])
}

fn no_function(call: Call) -> Call {
    call.value([0f32; 4]).pointer(None)
}

fn no_shares(call: Call) -> Call {
    call.pointer(None)
}

pub fn with_nothing_fused(call: Call) -> Call {
    no_shares(no_function(no_sibling(no_sibling(call))))
}

/// Each product's whole weights, if they all have one layout.
fn in_one_layout(products: &[MulMat], binder: &mut Binder) -> Result<Option<Vec<WeightPart>>> {
    let mut parts = Vec::new();
    for product in products {
        parts.extend(binder.memory.weights_for_matmul(&product.weights)?.parts());
    }
    let agree = parts.len() == products.len() && parts.iter().all(|part| part.is_reordered == parts[0].is_reordered);
    Ok(agree.then_some(parts))
}

/// Two or three products with one input, such as Q, K and V. Only the last may have a format of its own.
#[derive(Clone)]
pub struct QkvMulMat(pub(in crate::ops) Vec<MulMat>);

impl QkvMulMat {
    pub const MOST: usize = 3;
    /// No group may straddle two products.
    pub const ROW_MULTIPLE: u64 = 32;

    /// Whether the module for `first` also has the format of `other`, as `spirv/matmul/finer_format.h` describes.
    pub fn is_finer(first: &MulMat, other: &MulMat) -> bool {
        let has_both = [Type::Q4_K, Type::Q5_K].contains(&first.weights.kind) && other.weights.kind == Type::Q6_K;
        has_both && other.weights.is_contiguous()
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let (first, last) = (&self.0[0], &self.0[self.0.len() - 1]);
        let Some(parts) = in_one_layout(&self.0, binder)? else {
            return self.0.iter().try_for_each(|product| product.bind(binder));
        };
        let input = first.bind_input(binder)?;
        let mut call = first.call(Kernel::MatVec, parts[0], input, None, binder)?;
        if Self::is_finer(first, last) {
            call = call.constant(Constant::SecondType, last.weights.kind.0);
        }
        // The last product always has the kernel's last place.
        call = (self.0.len()..Self::MOST).fold(call, |call, _| no_sibling(call));
        for (product, part) in self.0.iter().zip(&parts).skip(1) {
            let (bias, bias_stride) = product.bias(binder, 0)?;
            call = part.pass_beside(call).output(binder.output(&product.result)?);
            call = call.pointer(bias).sizes([product.rows(), bias_stride]);
        }
        let rows = self.0.iter().map(MulMat::rows).sum();
        let call = no_shares(no_function(call)).costing(first.vector_work(rows));
        binder.push(Tiling { rows, ..Tiling::new(first, parts[0], binder.device) }.offer(call, tiles::mat_vec))
    }
}

/// A gated function of two products whose weights are alike. The first product's result is the function's.
#[derive(Clone)]
pub struct GluMulMat {
    pub(in crate::ops) operands: Box<[MulMat; 2]>,
    pub(in crate::ops) function: &'static FunctionInfo,
    pub(in crate::ops) parameters: [f32; 4],
}

impl GluMulMat {
    /// A group computes one whole activation of the next product.
    pub const GROUP_ROWS: u64 = 32;

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let first = &self.operands[0];
        let mut parts = in_one_layout(&self.operands[..], binder)?.unwrap_or_default();
        // There is nowhere to put the operands, so weights in two layouts both become plain.
        for operand in &self.operands[parts.len()..] {
            parts.extend(Weights::plain(operand.weights, binder.input(&operand.weights)?).parts());
        }
        let input = first.bind_input(binder)?;
        let call = first.call(Kernel::MatVec, parts[0], input, None, binder)?;
        let call = parts[1].pass_beside(call).pointer(None).pointer(None).sizes([0, 0]);
        let call = no_sibling(call).value(self.parameters).output(binder.quantized_output(&first.result)?);
        let call =
            no_shares(call).constant(Constant::HasSecond, true).constant(Constant::Mode, self.function.function as u32);
        let call = call.costing(first.vector_work(2 * first.rows()));
        binder.push(Tiling::new(first, parts[0], binder.device).offer(call, tiles::gated_mat_vec))
    }
}

/// The experts' last product with their weighted sum.
pub struct MoeDown {
    pub(in crate::ops) product: MulMat,
    pub(in crate::ops) mix: Box<MoeReduce>,
}

impl MoeDown {
    /// A group has at least two slices of a strip for each.
    pub const MOST_EXPERTS: u64 = 16;

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let Self { product, mix } = self;
        let parts: Vec<_> = binder.memory.weights_for_matmul(&product.weights)?.parts().collect();
        let [part @ WeightPart { is_reordered: true, .. }] = parts[..] else {
            return product.bind(binder).and_then(|()| mix.bind(binder));
        };
        let (input, stride) = (product.bind_input(binder)?, product.rows());
        let target = Target { bias: (binder.optional(&mix.bias)?, stride), span: binder.output(&mix.result)?, stride };
        let call = product.parameters(Call::new(Kernel::MatVec), part, input, target, None, binder)?;
        let call = no_function(no_sibling(no_sibling(call))).pointer(binder.input(&mix.weights)?);
        let call = call.constant(Constant::Indexed, product.result.shape[2]).costing(product.vector_work(part.rows));
        binder.push(Tiling::new(product, part, binder.device).offer(call, tiles::mixing_mat_vec))
    }
}
