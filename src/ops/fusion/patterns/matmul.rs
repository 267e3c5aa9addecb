//! Matmuls with each other, and with the ops around them.

use super::*;
use crate::ops::is_vectorizable;
use crate::ops::matmul::{ActivatedMulMat, GluMulMat, MoeDown, MulMat, PAIRS_AS_MATRICES, QkvMulMat};

/// Whether one launch of decode's kernel could feed both.
fn share_src1(a: &MulMat, b: &MulMat) -> bool {
    a.suits_mul_mat_vec_q() && b.suits_mul_mat_vec_q() && a.src1 == b.src1 && a.ids == b.ids
}

/// Whether a matmul's kernel may write `dst` while it still reads. An earlier launch has read a quantized `src1`.
fn may_write(matmul: &MulMat, dst: &Tensor) -> bool {
    let src1 = if matmul.can_quantize_src1() { None } else { Some(matmul.src1) };
    [Some(matmul.src0), matmul.ids, src1].iter().flatten().all(|read| !read.overlaps(dst))
}

pub fn gate_and_up_with_glu(schedule: &Schedule, position: usize) -> Option<Match> {
    let Operation::MulMat(first) = schedule.operation(position)? else { return None };
    let (glu_position, Operation::Elementwise(glu)) = schedule.sole_reader(position)? else { return None };
    let feeds_glu =
        |(other, _): &(usize, _)| schedule.sole_reader(*other).is_some_and(|(next, _)| next == glu_position);
    let (other, Operation::MulMat(second)) = schedule.following(position).find(feeds_glu)? else { return None };
    let have_like_weights = first.src0 == Tensor { location: first.src0.location, ..second.src0 };
    only_if(share_src1(first, second) && have_like_weights && first.rows().is_multiple_of(GluMulMat::ROW_MULTIPLE))?;

    let (gate, up) = if are_same(&glu.src0, &first.dst) { (first, second) } else { (second, first) };
    let glu_src1 = glu.src1?;
    only_if(are_same(&glu.src0, &gate.dst) && are_same(&glu_src1, &up.dst) && glu_src1.shape == glu.src0.shape)?;
    only_if(is_contiguous_f32(&glu.dst) && may_write(gate, &glu.dst) && may_write(up, &glu.dst))?;
    let mut gate_and_up = Box::new([gate.clone(), up.clone()]);
    gate_and_up[0].dst.location = glu.dst.location;
    let fused = GluMulMat { gate_and_up, glu: glu.function, glu_parameters: glu.parameters };
    at_last(vec![position, other, glu_position], Operation::GluMulMat(fused))
}

pub fn matmul_with_bias(schedule: &Schedule, position: usize) -> Option<Match> {
    let Operation::MulMat(matmul) = schedule.operation(position)? else { return None };
    only_if(matmul.bias.is_none() && matmul.ids.is_none() && matmul.matrices() == 1)?;
    let (next, operation) = schedule.sole_reader(position)?;
    let (bias, add) = other_operand(operation, "ADD", &matmul.dst)?;
    only_if(bias.shape == add.dst.shape || bias.shape == [matmul.rows(), 1, 1, 1])?;
    only_if(add.dst.is_contiguous() && is_safe_in_place(&bias, &add.dst) && may_write(matmul, &add.dst))?;
    let mut fused = matmul.clone();
    fused.bias = Some(bias);
    fused.dst = add.dst;
    at_last(vec![position, next], Operation::MulMat(fused))
}

fn suits_qkv(matmul: &MulMat) -> bool {
    matmul.ids.is_none() && matmul.matrices() == 1 && matmul.rows().is_multiple_of(QkvMulMat::ROW_MULTIPLE)
}

fn is_untouched_by(matmul: &MulMat, other: &MulMat) -> bool {
    let used = [Some(matmul.dst), Some(matmul.src1), matmul.bias];
    may_write(matmul, &other.dst) && used.iter().flatten().all(|tensor| !tensor.overlaps(&other.dst))
}

fn has_q6_k(members: &[MulMat]) -> bool {
    members.iter().any(|member| QkvMulMat::is_q6_k_beside(&members[0], member))
}

fn can_join_qkv(members: &[MulMat], new: &MulMat) -> bool {
    let first = &members[0];
    let has_like_rows = first.src0.kind == new.src0.kind && first.src0.strides[1] == new.src0.strides[1];
    let is_first_q6_k = QkvMulMat::is_q6_k_beside(first, new) && !has_q6_k(members);
    let is_independent = |old| is_untouched_by(old, new) && is_untouched_by(new, old);
    suits_qkv(new)
        && (has_like_rows || is_first_q6_k)
        && members.iter().all(|old| suits_qkv(old) && share_src1(old, new) && is_independent(old))
}

/// Adds one later matmul to this one, or to those that have been joined here.
pub fn qkv(schedule: &Schedule, position: usize) -> Option<Match> {
    let mut matmuls = match schedule.operation(position)? {
        Operation::MulMat(matmul) if matmul.suits_mul_mat_vec_q() => vec![matmul.clone()],
        Operation::QkvMulMat(qkv) if qkv.matmuls.len() < QkvMulMat::MAX_MATMULS => qkv.matmuls.clone(),
        _ => return None,
    };
    let (other, new) = schedule.following(position).find_map(|(other, operation)| match operation {
        Operation::MulMat(new) if can_join_qkv(&matmuls, new) => Some((other, new)),
        _ => None,
    })?;
    // Q6_K stays last.
    let index = if has_q6_k(&matmuls) { matmuls.len() - 1 } else { matmuls.len() };
    matmuls.insert(index, new.clone());
    Some(Match {
        members: vec![position, other],
        position,
        stored: None,
        operation: Operation::QkvMulMat(QkvMulMat { matmuls }),
    })
}

/// The two fusions below fall back to their members on some chips and layouts, and then store the first one's result.
/// A step between them may have been given the same bytes, so there must be none.
fn are_neighbours(schedule: &Schedule, position: usize, next: usize) -> bool {
    (position + 1..next).all(|between| schedule.operation(between).is_none())
}

pub fn moe_down_with_reduce(schedule: &Schedule, position: usize) -> Option<Match> {
    let Operation::MulMat(down) = schedule.operation(position)? else { return None };
    let (next, Operation::MoeReduce(reduce)) = schedule.sole_reader(position)? else { return None };
    only_if(down.ids.is_some() && down.suits_mul_mat_vec_q() && are_neighbours(schedule, position, next))?;
    only_if(
        reduce.experts.permuted(PAIRS_AS_MATRICES).shape == down.dst.shape && are_same(&reduce.experts, &down.dst),
    )?;
    only_if(reduce.experts.shape[1] <= MoeDown::MAX_USED_EXPERTS && may_write(down, &reduce.result))?;
    let fused = MoeDown { down: down.clone(), reduce: Box::new(reduce.clone()) };
    storing_first(vec![position, next], Operation::MoeDown(fused))
}

pub fn activation_with_matmul(schedule: &Schedule, position: usize) -> Option<Match> {
    let Operation::Elementwise(step) = schedule.operation(position)? else { return None };
    let (next, Operation::MulMat(matmul)) = schedule.sole_reader(position)? else { return None };
    only_if(are_neighbours(schedule, position, next) && matmul.suits_matrix_units() && matmul.halves().is_none())?;

    let order = if matmul.ids.is_some() { PAIRS_AS_MATRICES } else { [0, 1, 2, 3] };
    let [src0, dst] = [step.src0, step.dst].map(|tensor| tensor.permuted(order));
    let src1 = step.src1.map(|src1| src1.permuted(order));
    let fits =
        |tensor: &Tensor| tensor.kind == Type::F32 && tensor.shape == matmul.src1.shape && is_vectorizable(tensor, 8);
    only_if([src0, dst].iter().chain(&src1).all(fits) && are_same(&dst, &matmul.src1))?;
    only_if(!matmul.src0.overlaps(&dst) && matmul.bias.is_none_or(|bias| !bias.overlaps(&dst)))?;
    let activation = Box::new(Elementwise { src0, src1, dst, ..step.clone() });
    storing_first(
        vec![position, next],
        Operation::ActivatedMulMat(ActivatedMulMat { activation, matmul: matmul.clone() }),
    )
}
