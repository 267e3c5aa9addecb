//! Merge anchors that share a source, whatever their formats.

use super::*;
use crate::driver::DeviceProfile;
use crate::kernels::kernel::block::STRIP_ROWS;
use crate::ops::matmul::{MergedMulMat, MoeDown, MulMat, SharedGlu};
use crate::ops::norm::ResidentNorm;
use std::rc::Rc;

/// How many positions ahead an anchor looks for another with its source.
const LOOKAHEAD: usize = 48;
/// Those beyond these mostly belong to the next layer.
const MAX_PROPOSALS: usize = 2;

/// Tries `fuse` with each of the next steps, until it succeeds.
pub fn with_a_later_step(
    schedule: &mut Schedule,
    position: usize,
    fuse: impl Fn(&Operation) -> Option<Operation>,
) -> Option<usize> {
    let proposal = |later| Some((later, fuse(schedule.operation(later)?)?));
    let proposals: Vec<_> = (position + 1..=position + LOOKAHEAD).filter_map(proposal).take(MAX_PROPOSALS).collect();
    proposals.into_iter().find_map(|(later, fused)| schedule.try_to_fuse(&[position, later], fused))
}

fn mergeable_matmuls<'a>(operation: &'a Operation, device: &DeviceProfile) -> Option<&'a [MulMat]> {
    match operation {
        Operation::MulMat(matmul) if matmul.is_mergeable_on(device) => Some(std::slice::from_ref(matmul)),
        Operation::MergedMulMat(merged) => Some(&merged.members),
        _ => None,
    }
}

pub fn matmuls(schedule: &mut Schedule, position: usize) -> Option<usize> {
    let device = schedule.device;
    let own = mergeable_matmuls(schedule.operation(position)?, &device)?.to_vec();
    only_if(own.len() < MergedMulMat::MAX_MEMBERS)?;
    with_a_later_step(schedule, position, |later| {
        let others = mergeable_matmuls(later, &device).filter(|others| own[0].shares_src1_with(&others[0]))?;
        Some(Operation::MergedMulMat(MergedMulMat { members: [&own, others].concat() }))
    })
}

/// Matmuls of a norm's result with a few rows of floats.
pub fn routers_into_norm(schedule: &mut Schedule, position: usize) -> Option<usize> {
    let norm = match schedule.operation(position)? {
        Operation::Norm(norm) => ResidentNorm::of(norm),
        Operation::ResidentNorm(norm) => norm.clone(),
        _ => return None,
    };
    let (result, device) = (norm.norm.epilogue.dst, schedule.device);
    with_a_later_step(schedule, position, |later| {
        let routers = match later {
            Operation::MulMat(router) => std::slice::from_ref(router),
            _ => mergeable_matmuls(later, &device)?,
        };
        only_if(routers[0].src1.has_same_elements(&result) && ResidentNorm::has_room_for(routers))?;
        Some(Operation::ResidentNorm(ResidentNorm { routers: [&norm.routers, routers].concat(), ..norm.clone() }))
    })
}

/// Two matmuls in decode whose results meet in one chain, as gate and up do in their GLU. They may also be the two
/// halves of the rows of one matmul.
pub fn gate_and_up(schedule: &mut Schedule, position: usize) -> Option<usize> {
    let glu = schedule.operation(position)?.as_chain()?;
    let mut found = Vec::new();
    for view in direct_operands(&glu.chain) {
        if let Some((earlier, Operation::MulMat(matmul))) = schedule.producer_only_for(&view, position)
            && matmul.takes_vec_kernel_on(&schedule.device)
            && matmul.up.is_none()
            && matmul.epilogue.chain.is_empty()
            && let Some(half) = rows_in(matmul, &view)
        {
            found.push((earlier, view, half));
        }
    }
    let [(gate_position, gate_view, gate), (up_position, _, up)] = &found[..] else { return None };
    only_if(gate.shares_src1_with(up) && gate.src0.shape == up.src0.shape)?;

    let result = gate.epilogue.dst;
    let reshaped = |tensor: &Tensor| tensor.reshaped(result.shape);
    only_if(reshaped(gate_view)?.is_same_view(&result))?;
    let chain = with_inputs(&glu.chain.with_views(reshaped)?, [result, up.epilogue.dst], Tensor::has_same_elements)?;
    let fused = MulMat { up: Some(up.src0), epilogue: Epilogue { chain, dst: reshaped(&glu.dst)? }, ..gate.clone() };
    schedule.try_to_fuse(&[*gate_position, *up_position, position], Operation::MulMat(fused))
}

fn as_glu(operation: &Operation) -> Option<&MulMat> {
    let Operation::MulMat(matmul) = operation else { return None };
    matmul.up.is_some().then_some(matmul)
}

/// The gate and up of one token's experts, and those of a shared expert with the same source.
pub fn shared_expert_into_glu(schedule: &mut Schedule, position: usize) -> Option<usize> {
    let own = as_glu(schedule.operation(position)?)?.clone();
    with_a_later_step(schedule, position, |later| {
        let other = as_glu(later)?;
        let (routed, shared) = if own.ids.is_some() { (&own, other) } else { (other, &own) };
        only_if(shared.suits_shared_expert_of(routed) && shared.src1.has_same_elements(&routed.src1))?;
        Some(Operation::SharedGlu(SharedGlu { routed: routed.clone(), shared: Rc::new(shared.clone()) }))
    })
}

/// The sum of one token's experts and the down matmul after another gate and up, whose results meet in one chain.
pub fn shared_expert_into_down(schedule: &mut Schedule, position: usize) -> Option<usize> {
    let Epilogue { chain, dst } = schedule.operation(position)?.as_chain()?;
    let producers = || direct_operands(&chain).filter_map(|view| schedule.producer_only_for(&view, position));
    let is_plain = |epilogue: &Epilogue| epilogue.chain.is_empty() && epilogue.dst.shape == dst.shape;
    let (down_position, down) = producers().find_map(|(earlier, producer)| match producer {
        Operation::MoeDown(down) if down.shared.is_none() && is_plain(&down.epilogue) => Some((earlier, down)),
        _ => None,
    })?;
    let (shared_position, shared) = producers().find_map(|(earlier, producer)| {
        let Operation::MulMat(shared) = producer else { return None };
        let suits = shared.suits_shared_expert_of(&down.down) && shared.up.is_none() && is_plain(&shared.epilogue);
        as_glu(schedule.producer(&shared.src1)?.1)?;
        suits.then_some((earlier, shared))
    })?;
    let chain = with_inputs(&chain, [down.epilogue.dst, shared.epilogue.dst], Tensor::is_same_view)?;
    let fused = MoeDown { shared: Some(Rc::new(shared.clone())), epilogue: Epilogue { chain, dst }, ..down.clone() };
    schedule.try_to_fuse(&[down_position, shared_position, position], Operation::MoeDown(fused))
}

/// The chain with a kernel's two inputs in place of the loads of these results.
fn with_inputs(chain: &Chain, results: [Tensor; 2], is_load_of: fn(&Tensor, &Tensor) -> bool) -> Option<Chain> {
    chain.substituted(|chain, operand| {
        let is_loaded = |result: &Tensor| {
            operand.table.is_none() && operand.view.producer == result.producer && is_load_of(&operand.view, result)
        };
        Some(results.iter().position(is_loaded).map_or_else(|| chain.add_operand(operand), Value::Input))
    })
}

/// The matmul of only those rows whose results are in `view`: all of them, or one half.
fn rows_in(matmul: &MulMat, view: &Tensor) -> Option<MulMat> {
    let (result, half) = (matmul.epilogue.dst, matmul.rows() / 2);
    if view.elements() == result.elements() {
        return Some(matmul.clone());
    }
    let first_row = if view.location == result.location { 0 } else { half };
    let (src0, epilogue) = (matmul.src0.part(1, first_row, half), matmul.epilogue.part(0, first_row, half));
    // The second half of reordered weights can be read as such only if it starts at a strip.
    only_if(half.is_multiple_of(STRIP_ROWS) && epilogue.dst.range() == view.range())?;
    Some(MulMat { src0, epilogue, ..matmul.clone() })
}
