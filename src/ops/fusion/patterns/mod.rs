//! The fusions. Each looks at the step in one place, and names the steps that can join it.

mod convolution;
mod experts;
mod matmul;
mod norm;
mod qkv_norm_rope;

use super::{Match, Schedule};
use crate::ggml::{Tensor, Type};
use crate::ops::Operation;
use crate::ops::elementwise::Elementwise;

type Pattern = fn(&Schedule, usize) -> Option<Match>;

/// Each is tried on the whole graph, for as long as it matches, before the next.
pub const FUSIONS: [Pattern; 14] = [
    convolution::convolution_with_bias_or_silu,
    norm::norm_with_weights_or_bias,
    experts::expert_routing,
    experts::sum_of_experts,
    matmul::gate_and_up_with_glu,
    matmul::matmul_with_bias,
    matmul::qkv,
    qkv_norm_rope::rope_with_cache_write,
    qkv_norm_rope::norm_with_rope,
    qkv_norm_rope::q_rope_with_k_rope,
    qkv_norm_rope::ropes_with_v_cache_write,
    // Last, since these would hide their products from the patterns above.
    matmul::moe_down_with_reduce,
    matmul::activation_with_matmul,
    norm::norm_with_router,
];

fn only_if(condition: bool) -> Option<()> {
    condition.then_some(())
}

fn at_last(members: Vec<usize>, operation: Operation) -> Option<Match> {
    Some(Match { place: *members.iter().max()?, members, stored: None, operation })
}

/// For an operation that stores the result of its first member wherever its kernel does not suit.
fn storing_first(members: Vec<usize>, operation: Operation) -> Option<Match> {
    Some(Match { stored: Some(members[0]), ..at_last(members, operation)? })
}

fn is_contiguous_f32(tensor: &Tensor) -> bool {
    tensor.kind == Type::F32 && tensor.is_contiguous()
}

/// Whether two tensors are the same values in the same order.
fn are_same(a: &Tensor, b: &Tensor) -> bool {
    let is_alike = a.shape == b.shape && a.used_strides(0).eq(b.used_strides(0));
    a.kind == b.kind && a.range() == b.range() && (is_alike || a.is_contiguous() && b.is_contiguous())
}

/// For a kernel in which the item that writes a value is the last to read that value's place in `source`.
fn is_safe_in_place(source: &Tensor, result: &Tensor) -> bool {
    !source.overlaps(result) || are_same(source, result)
}

/// The other operand, if the step is the commutative function `name` of `operand` in its own shape.
fn other_operand<'a>(operation: &'a Operation, name: &str, operand: &Tensor) -> Option<(Tensor, &'a Elementwise)> {
    let Operation::Elementwise(step) = operation else { return None };
    only_if(step.function.op == name && step.dst.shape == operand.shape && step.dst.kind == Type::F32)?;
    let is_operand = |tensor: &Tensor| are_same(tensor, operand) && tensor.shape == operand.shape;
    let other = if is_operand(&step.src0) { step.src1? } else { step.src1.filter(is_operand).and(Some(step.src0))? };
    is_contiguous_f32(&other).then_some((other, step))
}
