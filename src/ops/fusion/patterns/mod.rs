//! The fusions. Each looks at the step in one position of the schedule, and names the steps that can be fused with it.

mod matmul;
mod moe;
mod norm;
mod qkv_norm_rope;
mod ssm_conv;

use super::{Match, Schedule};
use crate::ggml::{Tensor, Type};
use crate::ops::Operation;
use crate::ops::elementwise::Elementwise;

/// Takes a position in the schedule.
type Pattern = fn(&Schedule, usize) -> Option<Match>;

/// Each is tried on the whole graph, for as long as it matches, before the next.
pub const FUSIONS: [Pattern; 14] = [
    ssm_conv::ssm_conv_with_bias_or_silu,
    norm::norm_with_weights_or_bias,
    moe::topk_moe,
    moe::moe_reduce,
    matmul::gate_and_up_with_glu,
    matmul::matmul_with_bias,
    matmul::qkv,
    qkv_norm_rope::rope_with_cache_write,
    qkv_norm_rope::norm_with_rope,
    qkv_norm_rope::q_rope_with_k_rope,
    qkv_norm_rope::ropes_with_v_cache_write,
    // Last, since these would hide their matmuls from the patterns above.
    matmul::moe_down_with_reduce,
    matmul::activation_with_matmul,
    norm::norm_with_router,
];

/// With `?`, ends a pattern that does not match.
fn only_if(condition: bool) -> Option<()> {
    condition.then_some(())
}

/// A match that runs in the position of its last member.
fn at_last(members: Vec<usize>, operation: Operation) -> Option<Match> {
    Some(Match { position: *members.iter().max()?, members, stored: None, operation })
}

/// The same for an operation that falls back to separate launches on some chips or layouts, and then stores the result
/// of its first member.
fn storing_first(members: Vec<usize>, operation: Operation) -> Option<Match> {
    Some(Match { stored: Some(members[0]), ..at_last(members, operation)? })
}

fn is_contiguous_f32(tensor: &Tensor) -> bool {
    tensor.kind == Type::F32 && tensor.is_contiguous()
}

/// Whether `row` has the shape of one row of `tensor`.
fn is_one_row_of(row: &Tensor, tensor: &Tensor) -> bool {
    row.shape == [tensor.shape[0], 1, 1, 1]
}

fn overlaps_any<const N: usize>(tensor: &Tensor, others: [Option<Tensor>; N]) -> bool {
    others.iter().flatten().any(|other| other.overlaps(tensor))
}

/// Whether two tensors are the same elements in the same order.
fn are_same(a: &Tensor, b: &Tensor) -> bool {
    let is_alike = a.shape == b.shape && a.used_strides(0).eq(b.used_strides(0));
    a.kind == b.kind && a.range() == b.range() && (is_alike || a.is_contiguous() && b.is_contiguous())
}

/// Whether a kernel may write `dst` while it reads `src`, given that it is done with each element of `src` by the time
/// that it writes the same element of `dst`.
fn is_safe_in_place(src: &Tensor, dst: &Tensor) -> bool {
    !src.overlaps(dst) || are_same(src, dst)
}

/// Matches the commutative function `op` of `operand` and a contiguous F32 tensor, with an F32 result in the shape of
/// `operand`. Gives that other tensor, and the function.
fn other_operand<'a>(operation: &'a Operation, op: &str, operand: &Tensor) -> Option<(Tensor, &'a Elementwise)> {
    let Operation::Elementwise(binary) = operation else { return None };
    only_if(binary.function.op == op && binary.dst.shape == operand.shape && binary.dst.kind == Type::F32)?;
    let (src0, src1) = (binary.src0, binary.src1?);
    let is_operand = |tensor: &Tensor| are_same(tensor, operand) && tensor.shape == operand.shape;
    only_if(is_operand(&src0) || is_operand(&src1))?;
    let other = if is_operand(&src0) { src1 } else { src0 };
    only_if(is_contiguous_f32(&other))?;
    Some((other, binary))
}
