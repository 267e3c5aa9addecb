//! Merge anchors that share a source, whatever their formats.

use super::*;
use crate::driver::DeviceProfile;
use crate::kernels::kernel::block::STRIP_ROWS;
use crate::ops::matmul::{MergedMulMat, MulMat};
use crate::ops::norm::ResidentNorm;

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
    let chain = glu.chain.with_views(reshaped)?.substituted(|chain, operand| {
        let is_result_of =
            |matmul: &MulMat| operand.table.is_none() && operand.view.has_same_elements(&matmul.epilogue.dst);
        Some(match [gate, up].into_iter().position(is_result_of) {
            Some(input) => Value::Input(input),
            None => chain.add_operand(operand),
        })
    })?;
    let fused = MulMat { up: Some(up.src0), epilogue: Epilogue { chain, dst: reshaped(&glu.dst)? }, ..gate.clone() };
    schedule.try_to_fuse(&[*gate_position, *up_position, position], Operation::MulMat(fused))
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
