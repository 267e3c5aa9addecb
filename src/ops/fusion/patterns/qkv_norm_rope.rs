//! RMS_NORM, MUL, ROPE and SET_ROWS: all that happens to Q, K and V between their matmuls and attention.

use super::*;
use crate::kernels::kernel::NormKind;
use crate::ops::attention::{DstIndexing, HeadNorm, Projection, QkvNormRope};
use crate::ops::copy::SetRows;

/// The tokens are the grid's second dimension, which NVIDIA limits to this.
const MAX_TOKENS: u64 = 65535;

/// A ROPE on its own, or what has been fused with one so far.
fn as_fusion(operation: &Operation) -> Option<QkvNormRope> {
    let rope = match operation {
        Operation::QkvNormRope(fusion) => return Some(fusion.clone()),
        Operation::Rope(rope) => rope,
        _ => return None,
    };
    let (src, dst) = (rope.src, rope.dst);
    let [head_size, _, n_tokens, n_batches] = src.shape;
    only_if(src.kind == Type::F32 && src.has_contiguous_rows() && dst.has_contiguous_rows())?;
    only_if(head_size <= QkvNormRope::MAX_HEAD_SIZE && n_tokens <= MAX_TOKENS && n_batches == 1)?;
    let projection = Projection { src, norm: None, has_rope: true, dst, indexing: DstIndexing::Direct };
    Some(QkvNormRope { projections: vec![projection], rotation: rope.rotation.clone() })
}

/// Groups run in any order, so a projection may overwrite only its own source, head by head.
fn fuse_if_safe(members: Vec<usize>, fusion: QkvNormRope) -> Option<Match> {
    only_if(fusion.projections.len() <= QkvNormRope::MAX_PROJECTIONS)?;
    let tables: Vec<_> =
        fusion.projections.iter().flat_map(Projection::tables).chain(fusion.rotation.tables()).collect();
    for (index, Projection { src, dst, indexing, .. }) in fusion.projections.iter().enumerate() {
        let is_in_place = matches!(indexing, DstIndexing::Direct) && are_same(src, dst);
        only_if(is_in_place || !src.overlaps(dst))?;
        only_if(!tables.iter().any(|table| table.overlaps(dst)))?;
        for (other_index, other) in fusion.projections.iter().enumerate() {
            only_if(other_index == index || !(other.src.overlaps(dst) || other.dst.overlaps(dst)))?;
        }
    }
    at_last(members, Operation::QkvNormRope(fusion))
}

/// How a SET_ROWS indexes its cache, if it writes whole heads of the fusion's tokens.
fn cache_indexing(write: &SetRows, fusion: &QkvNormRope) -> Option<DstIndexing> {
    let (src, cache, ids) = (write.src, write.dst, write.ids?);
    only_if(is_contiguous_f32(&src) && cache.kind.is_float() && cache.has_contiguous_rows())?;
    only_if(ids.kind == Type::I64 && ids.is_contiguous())?;
    let (head_size, n_tokens) = (fusion.head_size(), fusion.n_tokens());
    match src.shape {
        [1, values, 1, 1] if values.is_multiple_of(head_size * n_tokens) => Some(DstIndexing::ByValue { ids }),
        [values, rows, 1, 1] if rows == n_tokens && values.is_multiple_of(head_size) => {
            Some(DstIndexing::ByToken { ids })
        }
        _ => None,
    }
}

/// K's ROPE, and the SET_ROWS of its result.
pub fn rope_with_cache_write(schedule: &Schedule, position: usize) -> Option<Match> {
    let operation @ Operation::Rope(rope) = schedule.operation(position)? else { return None };
    let (next, Operation::SetRows(write)) = schedule.sole_reader(position)? else { return None };
    only_if(are_same(&write.src, &rope.dst))?;
    let mut fusion = as_fusion(operation)?;
    fusion.projections[0].indexing = cache_indexing(write, &fusion)?;
    fusion.projections[0].dst = write.dst;
    fuse_if_safe(vec![position, next], fusion)
}

/// The weighted RMS_NORM of Q's or K's heads, and the ROPE of its result.
pub fn norm_with_rope(schedule: &Schedule, position: usize) -> Option<Match> {
    let Operation::Norm(norm) = schedule.operation(position)? else { return None };
    let (next, operation) = schedule.sole_reader(position)?;
    let mut fusion = as_fusion(operation)?;
    let [projection] = &mut fusion.projections[..] else { return None };
    only_if(norm.kind == NormKind::Rms && norm.bias.is_none() && norm.src0.has_contiguous_rows())?;
    only_if(projection.norm.is_none())?;
    only_if(projection.src.shape == norm.dst.shape && are_same(&projection.src, &norm.dst))?;
    projection.src = norm.src0;
    projection.norm = Some(HeadNorm { weights: norm.weights?, eps: norm.eps });
    fuse_if_safe(vec![position, next], fusion)
}

/// Two ROPEs with the same angles: Q's and K's.
pub fn q_rope_with_k_rope(schedule: &Schedule, position: usize) -> Option<Match> {
    let mut fusion = as_fusion(schedule.operation(position)?)?;
    let (other, later) =
        schedule.following(position).find_map(|(other, operation)| Some((other, as_fusion(operation)?)))?;
    only_if(fusion.rotation == later.rotation)?;
    only_if(fusion.head_size() == later.head_size() && fusion.n_tokens() == later.n_tokens())?;
    fusion.projections.extend(later.projections);
    fuse_if_safe(vec![position, other], fusion)
}

/// V has no ROPE, but its SET_ROWS can share the launch of Q's and K's.
pub fn ropes_with_v_cache_write(schedule: &Schedule, position: usize) -> Option<Match> {
    let mut fusion = as_fusion(schedule.operation(position)?)?;
    let (other, write) = schedule.following(position).find_map(|(other, operation)| match operation {
        Operation::SetRows(write) => Some((other, write)),
        _ => None,
    })?;
    let indexing = cache_indexing(write, &fusion)?;
    let (head_size, n_tokens) = (fusion.head_size(), fusion.n_tokens());
    let n_heads = write.src.elements() / (head_size * n_tokens);
    let src = Tensor::contiguous(Type::F32, [head_size, n_heads, n_tokens, 1], write.src.location);
    fusion.projections.push(Projection { src, norm: None, has_rope: false, dst: write.dst, indexing });
    fuse_if_safe(vec![position, other], fusion)
}
