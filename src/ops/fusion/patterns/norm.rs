//! A norm with what follows it.

use super::*;
use crate::ops::is_vectorizable;
use crate::ops::norm::{Measure, Norm};

/// Each value of a fused product measures the norm's row again, so they must be few.
const MOST_PRODUCTS: u64 = 1024;
/// Keeps the kernel's indices within 32 bits.
const LONGEST_ROW: u64 = 1 << 16;

pub fn norm_with_weights_or_bias(schedule: &Schedule, place: usize) -> Option<Match> {
    let Operation::Norm(norm) = schedule.operation(place)? else { return None };
    only_if(norm.source.kind == Type::F32 && norm.biases.is_none())?;
    let (next, operation) = schedule.next(place)?;
    let (row, step) = other_operand(operation, if norm.weights.is_none() { "MUL" } else { "ADD" }, &norm.result)?;
    let (weights, biases) = if norm.weights.is_none() { (Some(row), None) } else { (norm.weights, Some(row)) };
    let result = step.dst;
    only_if(row.shape == [result.shape[0], 1, 1, 1] && is_safe_in_place(&norm.source, &result))?;
    only_if([weights, biases].iter().flatten().all(|row| !row.overlaps(&result)))?;
    at_last(vec![place, next], Operation::Norm(Norm { weights, biases, result, ..norm.clone() }))
}

/// The norm's result is stored too, since the experts read it.
pub fn norm_with_router(schedule: &Schedule, place: usize) -> Option<Match> {
    let Operation::Norm(norm @ Norm { biases: None, product: None, .. }) = schedule.operation(place)? else {
        return None;
    };
    let (other, product) = schedule.following(place).find_map(|(other, operation)| match operation {
        Operation::MulMat(product) if product.input == norm.result && is_contiguous_f32(&product.weights) => {
            Some((other, product))
        }
        _ => None,
    })?;
    only_if(norm.measure == Measure::RootMeanSquare && is_contiguous_f32(&norm.result) && product.ids.is_none())?;
    only_if(product.matrices() == 1 && product.result.elements() <= MOST_PRODUCTS)?;
    only_if(norm.result.shape[0] <= LONGEST_ROW && product.bias.is_none_or(|bias| bias.rows() == 1))?;

    let rows = [Some(norm.source), norm.weights, Some(product.weights)];
    only_if(rows.iter().flatten().chain([&norm.result]).all(|tensor| is_vectorizable(tensor, 4)))?;
    let is_apart = |read: &Tensor| !read.overlaps(&norm.result) && !read.overlaps(&product.result);
    only_if(rows.iter().flatten().chain(&product.bias).all(is_apart) && !norm.result.overlaps(&product.result))?;
    let operation = Operation::Norm(Norm { product: Some(Box::new(product.clone())), ..norm.clone() });
    Some(Match { members: vec![place, other], place, stored: Some(place), operation })
}
