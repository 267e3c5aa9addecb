//! A norm with the MUL, ADD or MUL_MAT that follows it.

use super::*;
use crate::kernels::kernel::NormKind;
use crate::ops::is_vectorizable;
use crate::ops::norm::Norm;

/// Each logit takes a group that reads the norm's whole row again, so they must be few.
const MAX_ROUTER_LOGITS: u64 = 1024;
/// Keeps the kernel's indices into the router's weights within 32 bits.
const MAX_ROUTER_ROW_LENGTH: u64 = 1 << 16;

/// The first match adds the weights, and a second the bias.
pub fn norm_with_weights_or_bias(schedule: &Schedule, position: usize) -> Option<Match> {
    let Operation::Norm(norm) = schedule.operation(position)? else { return None };
    only_if(norm.src0.kind == Type::F32 && norm.bias.is_none())?;
    let (next, operation) = schedule.sole_reader(position)?;
    let (row, reader) = other_operand(operation, if norm.weights.is_none() { "MUL" } else { "ADD" }, &norm.dst)?;
    only_if(is_one_row_of(&row, &reader.dst) && is_safe_in_place(&norm.src0, &reader.dst))?;

    let mut fused = Norm { dst: reader.dst, ..norm.clone() };
    if norm.weights.is_none() {
        fused.weights = Some(row);
    } else {
        fused.bias = Some(row);
    }
    only_if(!overlaps_any(&fused.dst, [fused.weights, fused.bias]))?;
    at_last(vec![position, next], Operation::Norm(fused))
}

/// An RMS_NORM with the matmul of an MoE router. The norm's result is still stored, since the experts read it.
pub fn norm_with_router(schedule: &Schedule, position: usize) -> Option<Match> {
    let Operation::Norm(norm) = schedule.operation(position)? else { return None };
    only_if(norm.kind == NormKind::Rms && norm.bias.is_none() && norm.router.is_none())?;
    let (other, router) = schedule.following(position).find_map(|(other, operation)| match operation {
        Operation::MulMat(router) if router.src1 == norm.dst && is_contiguous_f32(&router.src0) => {
            Some((other, router))
        }
        _ => None,
    })?;
    only_if(router.ids.is_none() && router.matrices() == 1 && router.dst.elements() <= MAX_ROUTER_LOGITS)?;
    only_if(router.bias.is_none_or(|bias| bias.rows() == 1))?;
    only_if(is_contiguous_f32(&norm.dst) && norm.dst.shape[0] <= MAX_ROUTER_ROW_LENGTH)?;
    let taken_in_vectors = [Some(norm.src0), norm.weights, Some(router.src0), Some(norm.dst)];
    only_if(taken_in_vectors.iter().flatten().all(|tensor| is_vectorizable(tensor, 4)))?;

    // Groups run in any order, so neither result may overwrite a source.
    let sources = [Some(norm.src0), norm.weights, Some(router.src0), router.bias];
    only_if(!overlaps_any(&norm.dst, sources) && !overlaps_any(&router.dst, sources))?;
    only_if(!norm.dst.overlaps(&router.dst))?;
    let operation = Operation::Norm(Norm { router: Some(Box::new(router.clone())), ..norm.clone() });
    Some(Match { members: vec![position, other], position, stored: Some(position), operation })
}
