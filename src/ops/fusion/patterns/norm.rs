//! A norm with what follows it.

use super::*;
use crate::ops::norm::Norm;

pub fn norm_with_weights_or_bias(schedule: &Schedule, place: usize) -> Option<Match> {
    let Operation::Norm(norm) = schedule.operation(place)? else { return None };
    only_if(norm.source.kind == Type::F32 && norm.biases.is_none())?;
    let (next, operation) = schedule.next(place)?;
    let (row, step) = other_operand(operation, if norm.weights.is_none() { "MUL" } else { "ADD" }, &norm.result)?;
    let (weights, biases) = if norm.weights.is_none() { (Some(row), None) } else { (norm.weights, Some(row)) };
    let result = step.result;
    only_if(row.shape == [result.shape[0], 1, 1, 1] && is_safe_in_place(&norm.source, &result))?;
    only_if([weights, biases].iter().flatten().all(|row| !row.overlaps(&result)))?;
    at_last(vec![place, next], Operation::Norm(Norm { weights, biases, result, ..norm.clone() }))
}
