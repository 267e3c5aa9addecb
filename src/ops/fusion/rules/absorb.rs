//! Absorb: a chain becomes the epilogue of the anchor whose result it reads, or the prologue of the one that reads its
//! result. So do a norm before a norm or a recurrence, the sum of the experts after their matmul, and IM2COL before
//! its own.

use super::*;
use crate::kernels::kernel::Function;
use crate::ops::matmul::MoeDown;
use crate::ops::norm::{NormPrologue, ResidentNorm};
use crate::ops::recurrent::QkNorm;
use std::cmp::Reverse;

/// A chain goes where it costs least. Most kernels wait for memory, and run one for free. In a matmul it holds up the
/// multiplications, so the launch that converts `src1` for the next matmul is a better place.
pub fn chain_into_an_anchor(schedule: &mut Schedule, position: usize) -> Option<usize> {
    let chain = schedule.operation(position)?.as_chain()?;
    let (mut matmuls, mut others) = (Vec::new(), Vec::new());
    for view in direct_operands(&chain.chain) {
        match schedule.producer_only_for(&view, position) {
            Some((anchor, Operation::MulMat(_) | Operation::MoeDown(_))) => matmuls.push((anchor, view)),
            Some((anchor, _)) => others.push((anchor, view)),
            None => {}
        }
    }
    // The latest anchor has the least far to move, and the chain's other operands exist by then.
    let into_one_of = |schedule: &mut Schedule, mut anchors: Vec<(usize, Tensor)>| {
        anchors.sort_by_key(|(anchor, _)| Reverse(*anchor));
        anchors.into_iter().find_map(|(anchor, view)| into_epilogue(schedule, &chain, position, anchor, &view))
    };
    into_one_of(schedule, others)
        .or_else(|| match schedule.sole_reader(&chain.dst)? {
            (reader, Operation::MulMat(_)) => chain_into_prologue(schedule, reader),
            _ => None,
        })
        .or_else(|| into_one_of(schedule, matmuls))
}

/// `view` is the operand of the chain that is the anchor's result.
fn into_epilogue(
    schedule: &mut Schedule,
    later: &Epilogue,
    position: usize,
    anchor: usize,
    view: &Tensor,
) -> Option<usize> {
    let mut fused = schedule.operation(anchor)?.as_anchor();
    let epilogue = fused.epilogue_of(view)?;
    let later = later.aligned_with(view, &epilogue.dst)?;
    *epilogue = Epilogue { chain: followed_by(epilogue, &later.chain)?, dst: later.dst };
    schedule.try_to_fuse(&[anchor, position], fused)
}

/// An epilogue's chain, and then one that reads its result element by element.
fn followed_by(epilogue: &Epilogue, later: &Chain) -> Option<Chain> {
    only_if(epilogue.dst.kind == Type::F32)?;
    let (mut chain, result) = (epilogue.chain.clone(), epilogue.chain.result);
    chain.result = chain.append(later, Value::Input(0), |chain, operand| {
        if operand.view.producer != epilogue.dst.producer {
            return Some(chain.add_operand(operand));
        }
        only_if(operand.table.is_none() && operand.view.kind == Type::F32)?;
        operand.view.is_same_view(&epilogue.dst).then_some(result)
    })?;
    Some(chain)
}

pub fn chain_into_prologue(schedule: &mut Schedule, position: usize) -> Option<usize> {
    let device = schedule.device;
    let mut anchor = schedule.operation(position)?.clone();
    let sources: Vec<_> = anchor.prologues(&device).iter().map(|own| (own.source, own.chain.is_some())).collect();
    sources.into_iter().enumerate().find_map(|(index, (source, has_chain))| {
        only_if(!has_chain)?;
        let (earlier, producer) = schedule.producer_only_for(&source, position)?;
        let chain = producer.as_chain()?.chain_for(&source)?;
        let mut fused = anchor.clone();
        *fused.prologues(&device)[index].chain = Some(chain);
        schedule.try_to_fuse(&[earlier, position], fused)
    })
}

pub fn im2col_into_matmul(schedule: &mut Schedule, position: usize) -> Option<usize> {
    let Operation::MulMat(matmul) = schedule.operation(position)? else { return None };
    let (earlier, Operation::Im2col(im2col)) = schedule.producer_only_for(&matmul.src0, position)? else { return None };
    let fused = matmul.with_patches_of(im2col, &schedule.device)?;
    schedule.try_to_fuse(&[earlier, position], Operation::MulMat(fused))
}

/// Before any other anchor can take them, the experts' biases and weights go to their sum.
pub fn terms_into_moe_reduce(schedule: &mut Schedule, position: usize) -> Option<usize> {
    only_if(matches!(schedule.operation(position)?, Operation::MoeReduce(_)))?;
    chain_into_prologue(schedule, position)
}

pub fn moe_reduce_into_matmul(schedule: &mut Schedule, position: usize) -> Option<usize> {
    let Operation::MoeReduce(reduce) = schedule.operation(position)? else { return None };
    let (terms, epilogue) = (reduce.chain_of_terms(), reduce.epilogue.clone());
    direct_operands(&terms).find_map(|view| {
        let (earlier, Operation::MulMat(down)) = schedule.producer_only_for(&view, position)? else { return None };
        only_if(down.ids.is_some() && down.suits_mul_mat_vec_q() && down.epilogue.chain.is_empty())?;
        let by_slot = Epilogue::plain(down.epilogue.dst.permuted([0, 2, 3, 1]));
        let terms = followed_by(&by_slot, &terms)?;
        let fused = MoeDown { down: down.clone(), terms, shared: None, epilogue: epilogue.clone() };
        schedule.try_to_fuse(&[earlier, position], Operation::MoeDown(fused))
    })
}

/// A chain, or a norm with its epilogue, computes the source of a norm. It may still be stored, for other readers.
pub fn source_into_norm(schedule: &mut Schedule, position: usize) -> Option<usize> {
    let Operation::Norm(norm) = schedule.operation(position)? else { return None };
    let (earlier_position, producer) = schedule.producer(&norm.src0)?;
    let (earlier, epilogue) = match producer {
        Operation::Norm(earlier) if !earlier.has_channels && earlier.src0.shape == norm.src0.shape => {
            only_if(earlier.epilogue.dst.is_same_view(&norm.src0))?;
            (Some(earlier.clone()), earlier.epilogue.clone())
        }
        _ => (None, producer.as_chain()?),
    };
    let is_stored = !schedule.is_only_for(&norm.src0, &[position]);
    only_if(!is_stored || norm.src0.has_same_elements(&epilogue.dst))?;
    let prologue = Some(NormPrologue { earlier, chain: epilogue.chain_for(&norm.src0)?, is_stored });
    let fused = ResidentNorm { prologue, ..ResidentNorm::of(norm) };
    schedule.try_to_fuse(&[earlier_position, position], Operation::ResidentNorm(fused))
}

/// The norms of q and of k, each of which may be scaled.
pub fn norms_into_recurrence(schedule: &mut Schedule, position: usize) -> Option<usize> {
    let Operation::Recurrence(recurrence) = schedule.operation(position)? else { return None };
    only_if(recurrence.fused.qk_norms.is_none())?;
    let norm_of = |tensor: &Tensor| {
        let (earlier, Operation::Norm(norm)) = schedule.producer_only_for(tensor, position)? else { return None };
        let Epilogue { chain, dst } = &norm.epilogue;
        let factor = match chain.steps() {
            [] => 1.0,
            [step] if step.function == Function::Scale && step.parameters[1] == 0.0 => step.parameters[0],
            _ => return None,
        };
        only_if(!norm.has_channels && chain.operands().is_empty() && norm.src0.kind == Type::F32)?;
        only_if(tensor.shape[0] == dst.shape[0] && tensor.has_same_elements(dst))?;
        let source = norm.src0.reshaped(tensor.shape)?;
        Some((earlier, source, QkNorm { kind: norm.kind, eps: norm.eps, factor }))
    };
    let ((q_position, q, q_norm), (k_position, k, k_norm)) = (norm_of(&recurrence.q)?, norm_of(&recurrence.k)?);
    let mut fused = recurrence.clone();
    (fused.q, fused.k, fused.fused.qk_norms) = (q, k, Some([q_norm, k_norm]));
    schedule.try_to_fuse(&[q_position, k_position, position], Operation::Recurrence(fused))
}
