//! The anchor for the way of Q, K and V from their matmuls to attention: a norm of each head, ROPE, a Walsh-Hadamard
//! transform, and the write to the cache.

use super::merge::with_a_later_step;
use super::*;
use crate::kernels::kernel::NormKind;
use crate::ops::attention::{DstIndexing, Projection, QkvNormRope};
use crate::ops::copy::SetRows;

/// Where nothing else says how a row divides into heads, it is cut into the first of these that fits.
const HEAD_SIZES: [u64; 4] = [256, 128, 64, 32];

/// A step as one projection, or as those that were merged in it.
fn as_heads(operation: &Operation) -> Option<QkvNormRope> {
    let projection = match operation {
        Operation::QkvNormRope(_) | Operation::Rope(_) => {
            let Operation::QkvNormRope(heads) = operation.as_anchor() else { return None };
            return Some(heads);
        }
        Operation::SetRows(write) => cache_write(write)?,
        Operation::Hadamard(transform) if transform.epilogue.chain.is_empty() => {
            let copy = Projection::copy(transform.src, transform.epilogue.dst, DstIndexing::Direct);
            Projection { hadamard_length: transform.src.shape[0], ..copy }
        }
        _ => return None,
    };
    Some(QkvNormRope { projections: vec![projection], rotation: None })
}

fn cache_write(write: &SetRows) -> Option<Projection> {
    let (src, ids) = (write.src, write.ids?);
    // A write into its own source would keep the rest of that, which a fusion may not have stored.
    only_if(is_contiguous_f32(&src) && ids.kind == Type::I64 && ids.is_contiguous() && !src.overlaps(&write.dst))?;
    let (indexing, values, n_tokens) = match src.shape {
        [1, values, 1, 1] => (DstIndexing::ByValue { ids }, values, 1),
        [values, n_tokens, 1, 1] => (DstIndexing::ByToken { ids }, values, n_tokens),
        _ => return None,
    };
    let head_size = HEAD_SIZES.into_iter().find(|size| values.is_multiple_of(*size)).unwrap_or(values);
    Some(Projection::copy(src.with_shape([head_size, values / head_size, n_tokens, 1]), write.dst, indexing))
}

/// The same projection with other heads, if none of its steps depends on where they start.
fn with_heads(projection: &Projection, head_size: u64, n_tokens: u64) -> Option<Projection> {
    let Projection { src, epilogue, .. } = projection;
    let shape = [head_size, src.elements() / (head_size * n_tokens), n_tokens, 1];
    if src.shape == shape {
        return Some(projection.clone());
    }
    only_if(!projection.has_rope && projection.norm_eps.is_none() && epilogue.chain.is_empty())?;
    only_if(shape.iter().product::<u64>() == src.elements())?;
    let dst = if projection.indexing == DstIndexing::Direct { epilogue.dst.reshaped(shape)? } else { epilogue.dst };
    Some(Projection { src: src.reshaped(shape)?, epilogue: Epilogue::plain(dst), ..projection.clone() })
}

/// A projection takes in the step before it, if that is one of those that it still lacks.
pub fn projection(schedule: &mut Schedule, position: usize) -> Option<usize> {
    let QkvNormRope { projections, mut rotation } = as_heads(schedule.operation(position)?)?;
    let [later] = &projections[..] else { return None };
    let (earlier_position, producer) = schedule.producer_only_for(&later.src, position)?;
    only_if(later.norm_eps.is_none())?;

    let fused = if let Operation::Norm(norm) = producer {
        let Epilogue { chain, dst } = &norm.epilogue;
        only_if(norm.kind == NormKind::Rms && dst.kind == Type::F32 && dst.has_same_elements(&later.src))?;
        let later = with_heads(later, dst.shape[0], dst.shape[2]).filter(|later| later.src.shape == dst.shape)?;
        Projection { src: norm.src0, norm_eps: Some(norm.eps), after_norm: chain.clone(), ..later }
    } else {
        let heads = as_heads(producer)?;
        let [earlier] = &heads.projections[..] else { return None };
        only_if(earlier.indexing == DstIndexing::Direct && earlier.epilogue.dst.has_same_elements(&later.src))?;
        only_if(!later.has_rope && later.epilogue.chain.is_empty())?;
        only_if(earlier.hadamard_length == 1 || later.hadamard_length == 1)?;
        rotation = heads.rotation;
        // A transform on its own does not know the tokens.
        let [head_size, _, n_tokens, _] = if earlier.has_rope || earlier.norm_eps.is_some() {
            earlier.src.shape
        } else {
            [earlier.hadamard_length, 0, later.src.shape[2], 0]
        };
        let (earlier, later) = (with_heads(earlier, head_size, n_tokens)?, with_heads(later, head_size, n_tokens)?);
        Projection {
            epilogue: Epilogue { chain: earlier.epilogue.chain, dst: later.epilogue.dst },
            hadamard_length: earlier.hadamard_length.max(later.hadamard_length),
            indexing: later.indexing,
            ..earlier
        }
    };
    let fused = QkvNormRope { projections: vec![fused], rotation };
    schedule.try_to_fuse(&[earlier_position, position], Operation::QkvNormRope(fused))
}

/// A CONCAT of the two parts of each head, as latent attention has for Q and K. The norm or ROPE before each part
/// writes that to its place, which is in the cache if the heads go there next.
pub fn concat(schedule: &mut Schedule, position: usize) -> Option<usize> {
    let Operation::Concat(concat) = schedule.operation(position)? else { return None };
    only_if(concat.dim == 0 && is_contiguous_f32(&concat.dst) && !concat.src0.is_empty() && !concat.src1.is_empty())?;
    let (mut members, mut whole, mut indexing) = (vec![position], concat.dst, DstIndexing::Direct);
    if let Some((reader, Operation::SetRows(write))) = schedule.sole_reader(&whole)
        && let Some(Projection { indexing: by_token @ DstIndexing::ByToken { .. }, .. }) = cache_write(write)
        && write.src.has_same_elements(&whole)
        && write.src.shape[0] == whole.shape[0]
    {
        members.push(reader);
        (whole, indexing) = (write.dst, by_token);
    }
    only_if(concat.src0.shape[0].is_multiple_of(whole.kind.block_values()))?;
    let blocks_of_first = concat.src0.shape[0] / whole.kind.block_values();

    let mut fused = QkvNormRope { projections: Vec::new(), rotation: None };
    for (first_block, src) in [(0, concat.src0), (blocks_of_first, concat.src1)] {
        let mut part = Projection::copy(src, whole.part(0, first_block, src.shape[0]), indexing);
        match schedule.producer_only_for(&src, position) {
            Some((earlier, Operation::Norm(norm))) if norm.kind == NormKind::Rms => {
                only_if(norm.epilogue.dst.kind == Type::F32 && norm.epilogue.dst.has_same_elements(&src))?;
                let reshaped = |tensor: &Tensor| tensor.reshaped(src.shape).filter(|_| tensor.shape[0] == src.shape[0]);
                part.after_norm = norm.epilogue.chain.with_views(reshaped)?;
                (part.src, part.norm_eps) = (reshaped(&norm.src0)?, Some(norm.eps));
                members.push(earlier);
            }
            Some((earlier, Operation::Rope(rope))) if fused.rotation.is_none() && rope.dst.is_same_view(&src) => {
                (part.src, part.has_rope, fused.rotation) = (rope.src, true, Some(rope.rotation.clone()));
                members.push(earlier);
            }
            _ => {}
        }
        fused.projections.push(part);
    }
    only_if(fused.rotation.is_some())?;
    schedule.try_to_fuse(&members, Operation::QkvNormRope(fused))
}

/// Projections with the same angles, or with none, share a launch.
pub fn merge_projections(schedule: &mut Schedule, position: usize) -> Option<usize> {
    let own = as_heads(schedule.operation(position)?)?;
    only_if(own.projections.len() < QkvNormRope::MAX_PROJECTIONS)?;
    with_a_later_step(schedule, position, |later| {
        let other = as_heads(later)?;
        only_if(own.rotation.is_none() || other.rotation.is_none() || own.rotation == other.rotation)?;
        let with_heads_of = |model: &QkvNormRope| -> Option<Vec<_>> {
            let all = own.projections.iter().chain(&other.projections);
            all.map(|projection| with_heads(projection, model.head_size(), model.n_tokens())).collect()
        };
        let projections = if own.head_sizes() == other.head_sizes() && own.head_sizes().len() > 1 {
            [own.projections.clone(), other.projections.clone()].concat()
        } else {
            with_heads_of(&own).or_else(|| with_heads_of(&other))?
        };
        let rotation = own.rotation.clone().or(other.rotation.clone());
        Some(Operation::QkvNormRope(QkvNormRope { projections, rotation }))
    })
}
