//! Products with each other, and with what follows them.

use super::*;
use crate::ops::is_vectorizable;
use crate::ops::matmul::{ActivatedMulMat, GluMulMat, MoeDown, MulMat, QkvMulMat};

fn share_input(a: &MulMat, b: &MulMat) -> bool {
    a.is_integer_vector() && b.is_integer_vector() && a.input == b.input && a.ids == b.ids
}

fn have_like_rows(a: &MulMat, b: &MulMat) -> bool {
    a.weights.kind == b.weights.kind && a.weights.strides[1] == b.weights.strides[1]
}

/// Whether a product's kernel may write `result` while it reads. A quantized input was read by an earlier launch.
fn may_write(product: &MulMat, result: &Tensor) -> bool {
    let input = Some(product.input).filter(|_| !product.is_integer());
    [Some(product.weights), product.ids, input].iter().flatten().all(|read| !read.overlaps(result))
}

pub fn gate_and_up_with_glu(schedule: &Schedule, place: usize) -> Option<Match> {
    let Operation::MulMat(first) = schedule.operation(place)? else { return None };
    let (gating, Operation::Elementwise(step)) = schedule.next(place)? else { return None };
    let is_partner = |(other, _): &(usize, _)| schedule.next(*other).is_some_and(|(next, _)| next == gating);
    let (other, Operation::MulMat(second)) = schedule.following(place).find(is_partner)? else { return None };
    let is_alike = first.weights == Tensor { location: first.weights.location, ..second.weights };
    only_if(share_input(first, second) && is_alike && first.rows().is_multiple_of(GluMulMat::GROUP_ROWS))?;

    let (x, y) = if are_same(&step.src0, &first.result) { (first, second) } else { (second, first) };
    only_if(
        are_same(&step.src0, &x.result) && are_same(&step.src1?, &y.result) && step.src1?.shape == step.src0.shape,
    )?;
    only_if(is_contiguous_f32(&step.dst) && may_write(x, &step.dst) && may_write(y, &step.dst))?;
    let mut operands = Box::new([x.clone(), y.clone()]);
    operands[0].result.location = step.dst.location;
    let gated = GluMulMat { operands, function: step.function, parameters: step.parameters };
    at_last(vec![place, other, gating], Operation::GluMulMat(gated))
}

pub fn matmul_with_bias(schedule: &Schedule, place: usize) -> Option<Match> {
    let Operation::MulMat(product) = schedule.operation(place)? else { return None };
    only_if(product.bias.is_none() && product.ids.is_none() && product.matrices() == 1)?;
    let (next, operation) = schedule.next(place)?;
    let (bias, step) = other_operand(operation, "ADD", &product.result)?;
    let fits = bias.shape == step.dst.shape || bias.shape == [product.rows(), 1, 1, 1];
    only_if(fits && step.dst.is_contiguous() && is_safe_in_place(&bias, &step.dst) && may_write(product, &step.dst))?;
    let mut joined = product.clone();
    (joined.bias, joined.result) = (Some(bias), step.dst);
    at_last(vec![place, next], Operation::MulMat(joined))
}

pub fn qkv(schedule: &Schedule, place: usize) -> Option<Match> {
    let mut products = match schedule.operation(place)? {
        Operation::MulMat(product) if product.is_integer_vector() => vec![product.clone()],
        Operation::QkvMulMat(siblings) if siblings.0.len() < QkvMulMat::MOST => siblings.0.clone(),
        _ => return None,
    };
    let is_single =
        |p: &MulMat| p.ids.is_none() && p.matrices() == 1 && p.rows().is_multiple_of(QkvMulMat::ROW_MULTIPLE);
    let is_untouched_by = |a: &MulMat, b: &MulMat| {
        may_write(a, &b.result)
            && [Some(a.result), Some(a.input), a.bias].iter().flatten().all(|used| !used.overlaps(&b.result))
    };
    let is_finer = |product: &MulMat| QkvMulMat::is_finer(&products[0], product);
    let has_finer = products.iter().any(is_finer);
    let joins = |new: &MulMat| {
        let is_independent = |old| is_untouched_by(old, new) && is_untouched_by(new, old);
        (have_like_rows(&products[0], new) || is_finer(new) && !has_finer)
            && products.iter().all(|old| is_single(old) && share_input(old, new) && is_independent(old))
    };
    let (other, sibling) = schedule.following(place).find_map(|(other, operation)| match operation {
        Operation::MulMat(new) if is_single(new) && joins(new) => Some((other, new)),
        _ => None,
    })?;
    products.insert(products.len() - usize::from(has_finer), sibling.clone());
    let operation = Operation::QkvMulMat(QkvMulMat(products));
    Some(Match { members: vec![place, other], place, stored: None, operation })
}

/// A result that is stored after all has room only in its own place of the graph, so no step may lie between.
fn are_neighbours(schedule: &Schedule, place: usize, next: usize) -> bool {
    (place + 1..next).all(|between| schedule.operation(between).is_none())
}

pub fn moe_down_with_reduce(schedule: &Schedule, place: usize) -> Option<Match> {
    let Operation::MulMat(product) = schedule.operation(place)? else { return None };
    let (next, Operation::MoeReduce(mix)) = schedule.next(place)? else { return None };
    only_if(product.ids.is_some() && product.is_integer_vector() && are_neighbours(schedule, place, next))?;
    let is_whole =
        mix.experts.permuted([0, 3, 1, 2]).shape == product.result.shape && are_same(&mix.experts, &product.result);
    only_if(is_whole && mix.experts.shape[1] <= MoeDown::MOST_EXPERTS && may_write(product, &mix.result))?;
    storing_first(
        vec![place, next],
        Operation::MoeDown(MoeDown { product: product.clone(), mix: Box::new(mix.clone()) }),
    )
}

pub fn activation_with_matmul(schedule: &Schedule, place: usize) -> Option<Match> {
    let Operation::Elementwise(step) = schedule.operation(place)? else { return None };
    let (next, Operation::MulMat(product)) = schedule.next(place)? else { return None };
    only_if(are_neighbours(schedule, place, next) && product.suits_matrix_units() && product.halved().is_none())?;

    let order = if product.ids.is_some() { [0, 3, 1, 2] } else { [0, 1, 2, 3] };
    let [first, result] = [step.src0, step.dst].map(|tensor| tensor.permuted(order));
    let second = step.src1.map(|second| second.permuted(order));
    let fits =
        |tensor: &Tensor| tensor.kind == Type::F32 && tensor.shape == product.input.shape && is_vectorizable(tensor, 8);
    only_if([first, result].iter().chain(&second).all(fits) && are_same(&result, &product.input))?;
    only_if([product.weights].iter().chain(&product.bias).all(|other| !other.overlaps(&result)))?;
    let activation = Box::new(Elementwise { src0: first, src1: second, dst: result, ..step.clone() });
    storing_first(
        vec![place, next],
        Operation::ActivatedMulMat(ActivatedMulMat { activation, product: product.clone() }),
    )
}
