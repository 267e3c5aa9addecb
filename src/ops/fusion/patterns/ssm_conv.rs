//! SSM_CONV with the ADD and the SILU that follow it.

use super::*;

/// Each match adds one of the two.
pub fn ssm_conv_with_bias_or_silu(schedule: &Schedule, position: usize) -> Option<Match> {
    let Operation::SsmConv(conv) = schedule.operation(position)? else { return None };
    let (next, operation @ Operation::Elementwise(reader)) = schedule.sole_reader(position)? else { return None };
    only_if(!conv.has_silu && reader.dst.shape == conv.dst.shape && is_contiguous_f32(&reader.dst))?;

    let mut fused = conv.clone();
    fused.dst = reader.dst;
    if reader.function.op == "SILU" && are_same(&reader.src0, &conv.dst) {
        fused.has_silu = true;
    } else {
        let (bias, _) = other_operand(operation, "ADD", &conv.dst)?;
        only_if(conv.bias.is_none() && is_one_row_of(&bias, &conv.dst))?;
        fused.bias = Some(bias);
    }
    only_if(!overlaps_any(&fused.dst, [Some(fused.src0), Some(fused.taps), fused.bias]))?;
    at_last(vec![position, next], Operation::SsmConv(fused))
}
