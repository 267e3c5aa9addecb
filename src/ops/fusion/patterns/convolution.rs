//! A recurrent layer's convolution with what follows it.

use super::*;

pub fn convolution_with_bias_or_silu(schedule: &Schedule, place: usize) -> Option<Match> {
    let Operation::SsmConv(convolution) = schedule.operation(place)? else { return None };
    let (next, operation @ Operation::Elementwise(step)) = schedule.next(place)? else { return None };
    only_if(!convolution.applies_silu && step.dst.shape == convolution.result.shape && is_contiguous_f32(&step.dst))?;
    let mut joined = convolution.clone();
    joined.result = step.dst;
    if step.function.op == "SILU" && are_same(&step.src0, &convolution.result) {
        joined.applies_silu = true;
    } else {
        let (row, _) = other_operand(operation, "ADD", &convolution.result)?;
        only_if(row.shape == [step.dst.shape[0], 1, 1, 1] && joined.biases.replace(row).is_none())?;
    }
    let sources = [Some(joined.source), Some(joined.taps), joined.biases];
    only_if(sources.iter().flatten().all(|source| !source.overlaps(&joined.result)))?;
    at_last(vec![place, next], Operation::SsmConv(joined))
}
