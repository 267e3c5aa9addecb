//! The fusions. Each looks at the step in one place, and names the steps that can join it.

use super::{Match, Schedule};
use crate::ggml::{Tensor, Type};
use crate::ops::Operation;
use crate::ops::elementwise::Elementwise;
use crate::ops::experts::{MixExperts, Route};
use crate::ops::heads::{Destination, Heads, Stream};
use crate::ops::norm::Norm;
use crate::ops::product::{GatedProduct, Product, SiblingProducts};
use crate::ops::rows::SetRows;

type Pattern = fn(&Schedule, usize) -> Option<Match>;

/// Each is tried on the whole graph, for as long as it matches, before the next.
pub const FUSIONS: [Pattern; 10] = [
    norm_with_weights_or_bias,
    expert_routing,
    sum_of_experts,
    gated_products,
    product_with_addend,
    sibling_products,
    rotation_with_cache_write,
    norm_with_rotation,
    neighbouring_rotations,
    rotations_with_cache_write,
];

fn only_if(condition: bool) -> Option<()> {
    condition.then_some(())
}

fn at_last(members: Vec<usize>, operation: Operation) -> Option<Match> {
    Some(Match { place: *members.iter().max()?, members, operation })
}

fn is_packed_f32(tensor: &Tensor) -> bool {
    tensor.kind == Type::F32 && tensor.is_packed()
}

/// Whether two tensors are the same values in the same order.
fn are_same(a: &Tensor, b: &Tensor) -> bool {
    let is_alike = a.shape == b.shape && a.used_strides(0).eq(b.used_strides(0));
    a.kind == b.kind && a.range() == b.range() && (is_alike || a.is_packed() && b.is_packed())
}

/// For a kernel in which the item that writes a value is the last to read that value's place in `source`.
fn is_safe_in_place(source: &Tensor, result: &Tensor) -> bool {
    !source.overlaps(result) || are_same(source, result)
}

/// The other operand, if the step is the commutative function `name` of `operand` in its own shape.
fn other_operand<'a>(operation: &'a Operation, name: &str, operand: &Tensor) -> Option<(Tensor, &'a Elementwise)> {
    let Operation::Elementwise(step) = operation else { return None };
    only_if(step.function.name == name && step.result.shape == operand.shape && step.result.kind == Type::F32)?;
    let is_operand = |tensor: &Tensor| are_same(tensor, operand) && tensor.shape == operand.shape;
    let other =
        if is_operand(&step.first) { step.second? } else { step.second.filter(is_operand).and(Some(step.first))? };
    is_packed_f32(&other).then_some((other, step))
}

fn norm_with_weights_or_bias(schedule: &Schedule, place: usize) -> Option<Match> {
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

/// Soft-max, sorting, the lookup of the chosen experts' probabilities, and perhaps their normalization.
fn expert_routing(schedule: &Schedule, place: usize) -> Option<Match> {
    let Operation::SoftMax(soft_max) = schedule.operation(place)? else { return None };
    let [sort, lookup] = schedule.all_readers(place)?[..] else { return None };
    let (Operation::Argsort(argsort), Operation::GetRows(rows)) =
        (schedule.operation(sort)?, schedule.operation(lookup)?)
    else {
        return None;
    };
    let (logits, probabilities, order, ids) = (soft_max.source, soft_max.result, argsort.result, rows.ids?);
    let [experts, tokens, 1, 1] = logits.shape else { return None };
    only_if(
        soft_max.is_bare() && experts <= Route::MOST_EXPERTS && argsort.is_descending && order.shape == logits.shape,
    )?;
    only_if(are_same(&argsort.source, &probabilities) && are_same(&rows.source, &probabilities))?;
    only_if(rows.source.shape == [1, experts, tokens, 1] && is_packed_f32(&rows.result))?;
    // The ids are the first of each row of the order, which is kept for the products that read it too.
    let first_ids = Tensor { shape: [ids.shape[1], tokens, 1, 1], ..order }.permuted([3, 0, 1, 2]);
    only_if(ids.shape == first_ids.shape && ids.shape[1] <= experts && are_same(&ids, &first_ids))?;
    only_if(schedule.flow.readers(schedule.last_node(sort)?).count() > 1)?;

    let normalized = || {
        let [sum, divide] = schedule.all_readers(lookup)?[..] else { return None };
        let (Operation::SumRows(sums), (clamp, Operation::Elementwise(clamping))) =
            (schedule.operation(sum)?, schedule.next(sum)?)
        else {
            return None;
        };
        let (last, Operation::Elementwise(division)) = schedule.next(clamp)? else { return None };
        let by_token = [ids.shape[1], tokens, 1, 1];
        only_if(sums.factor == 1.0 && sums.source.shape == by_token && are_same(&sums.source, &rows.result))?;
        only_if(clamping.function.name == "CLAMP" && are_same(&clamping.first, &sums.result))?;
        only_if(last == divide && division.function.name == "DIV" && are_same(&division.first, &rows.result))?;
        only_if(division.second?.shape == sums.result.shape && are_same(&division.second?, &clamping.result))?;
        only_if(division.result.shape == by_token && is_packed_f32(&division.result))?;
        Some((vec![sum, clamp, divide], division.result, Some([clamping.parameters[0], clamping.parameters[1]])))
    };
    let (later, weights, limits) = normalized().unwrap_or((Vec::new(), rows.result, None));
    only_if(
        is_safe_in_place(&logits, &Tensor { kind: Type::F32, ..order })
            && !weights.overlaps(&logits)
            && !weights.overlaps(&order),
    )?;
    at_last([vec![place, sort, lookup], later].concat(), Operation::Route(Route { logits, order, weights, limits }))
}

/// The experts times their weights, a chain of additions of one expert each, and perhaps one more of a residual.
fn sum_of_experts(schedule: &Schedule, place: usize) -> Option<Match> {
    let Operation::Elementwise(weighting) = schedule.operation(place)? else { return None };
    let (experts, weights, weighted) = (weighting.first, weighting.second?, weighting.result);
    let [values, count @ (2..), tokens, 1] = experts.shape else { return None };
    only_if(weighting.function.name == "MUL" && weights.shape == [1, count, tokens, 1])?;
    only_if([experts, weights, weighted].iter().all(is_packed_f32))?;
    let readers = schedule.all_readers(place).filter(|readers| readers.len() as u64 == count)?;

    let expert = |index: u64| {
        let location = weighted.location + index * weighted.strides[1];
        Tensor { shape: [values, 1, tokens, 1], location, ..weighted }.permuted([0, 2, 1, 3])
    };
    let (mut members, mut result) = (vec![place], expert(0));
    for (index, &addition) in (1..).zip(&readers[1..]) {
        let Operation::Elementwise(step) = schedule.operation(addition)? else { return None };
        let continues = index == 1 || schedule.next(*members.last()?)?.0 == addition;
        only_if(continues && step.function.name == "ADD" && step.result.shape == result.shape)?;
        only_if(are_same(&step.first, &result) && are_same(&step.second?, &expert(index)))?;
        members.push(addition);
        result = step.result;
    }

    let residual = schedule.next(*members.last()?).and_then(|(next, operation)| {
        let (addend, step) = other_operand(operation, "ADD", &result)?;
        (addend.shape == result.shape && is_safe_in_place(&addend, &step.result)).then_some((next, addend, step.result))
    });
    let (addend, result) = residual.map_or((None, result), |(_, addend, result)| (Some(addend), result));
    members.extend(residual.map(|(next, ..)| next));
    only_if(is_packed_f32(&result) && !result.overlaps(&experts) && !result.overlaps(&weights))?;
    at_last(members, Operation::MixExperts(MixExperts { experts, weights, addend, result }))
}

/// Whether two products can share a launch of `mat_vec`.
fn share_input(a: &Product, b: &Product) -> bool {
    let same_rows = a.weights.kind == b.weights.kind && a.weights.strides[1] == b.weights.strides[1];
    a.is_integer_vector() && b.is_integer_vector() && same_rows && a.input == b.input && a.ids == b.ids
}

/// Whether a product's kernel may write `result` while it reads. A quantized input was read by an earlier launch.
fn may_write(product: &Product, result: &Tensor) -> bool {
    let input = Some(product.input).filter(|_| !product.is_integer());
    [Some(product.weights), product.ids, input].iter().flatten().all(|read| !read.overlaps(result))
}

fn gated_products(schedule: &Schedule, place: usize) -> Option<Match> {
    let Operation::Product(first) = schedule.operation(place)? else { return None };
    let (gating, Operation::Elementwise(step)) = schedule.next(place)? else { return None };
    let is_partner = |(other, _): &(usize, _)| schedule.next(*other).is_some_and(|(next, _)| next == gating);
    let (other, Operation::Product(second)) = schedule.following(place).find(is_partner)? else { return None };
    let is_alike = first.weights.shape == second.weights.shape && first.weights.strides == second.weights.strides;
    only_if(share_input(first, second) && is_alike && first.rows().is_multiple_of(GatedProduct::GROUP_ROWS))?;

    let (x, y) = if are_same(&step.first, &first.result) { (first, second) } else { (second, first) };
    only_if(
        are_same(&step.first, &x.result)
            && are_same(&step.second?, &y.result)
            && step.second?.shape == step.first.shape,
    )?;
    only_if(is_packed_f32(&step.result) && may_write(x, &step.result) && may_write(y, &step.result))?;
    let mut operands = [x.clone(), y.clone()];
    operands[0].result.location = step.result.location;
    let gated = GatedProduct { operands, function: step.function, parameters: step.parameters };
    at_last(vec![place, other, gating], Operation::GatedProduct(gated))
}

fn product_with_addend(schedule: &Schedule, place: usize) -> Option<Match> {
    let Operation::Product(product) = schedule.operation(place)? else { return None };
    only_if(product.addend.is_none() && product.ids.is_none() && product.matrices() == 1)?;
    let (next, operation) = schedule.next(place)?;
    let (addend, step) = other_operand(operation, "ADD", &product.result)?;
    let fits = addend.shape == step.result.shape || addend.shape == [product.rows(), 1, 1, 1];
    only_if(
        fits && step.result.is_packed() && is_safe_in_place(&addend, &step.result) && may_write(product, &step.result),
    )?;
    let mut joined = product.clone();
    (joined.addend, joined.result) = (Some(addend), step.result);
    at_last(vec![place, next], Operation::Product(joined))
}

fn sibling_products(schedule: &Schedule, place: usize) -> Option<Match> {
    let mut products = match schedule.operation(place)? {
        Operation::Product(product) if product.is_integer_vector() => vec![product.clone()],
        Operation::SiblingProducts(siblings) if siblings.0.len() < SiblingProducts::MOST => siblings.0.clone(),
        _ => return None,
    };
    let is_single =
        |p: &Product| p.ids.is_none() && p.matrices() == 1 && p.rows().is_multiple_of(SiblingProducts::ROW_MULTIPLE);
    let is_untouched_by = |a: &Product, b: &Product| {
        may_write(a, &b.result)
            && [Some(a.result), Some(a.input), a.addend].iter().flatten().all(|used| !used.overlaps(&b.result))
    };
    let joins = |new: &Product| {
        products.iter().all(|old| {
            is_single(old) && share_input(old, new) && is_untouched_by(old, new) && is_untouched_by(new, old)
        })
    };
    let (other, sibling) = schedule.following(place).find_map(|(other, operation)| match operation {
        Operation::Product(new) if is_single(new) && joins(new) => Some((other, new)),
        _ => None,
    })?;
    products.push(sibling.clone());
    Some(Match { members: vec![place, other], place, operation: Operation::SiblingProducts(SiblingProducts(products)) })
}

/// A rotation on its own, or what has been fused with one so far.
fn heads_of(operation: &Operation) -> Option<Heads> {
    let rope = match operation {
        Operation::Heads(heads) => return Some(heads.clone()),
        Operation::Rope(rope) => rope,
        _ => return None,
    };
    let (source, [size, _, tokens, outer]) = (rope.source, rope.source.shape);
    only_if(source.kind == Type::F32 && source.has_packed_rows() && rope.result.has_packed_rows())?;
    only_if(size <= Heads::LARGEST_HEAD && tokens < 1 << 16 && outer == 1)?;
    let stream = Stream { source, norm: None, is_rotated: true, destination: Destination::Alike(rope.result) };
    Some(Heads { streams: vec![stream], rotation: rope.rotation.clone() })
}

/// Groups run in any order, so a stream may overwrite only its own source, head by head.
fn heads_at_last(members: Vec<usize>, heads: Heads) -> Option<Match> {
    only_if(heads.streams.len() <= Heads::MOST_STREAMS)?;
    for (index, stream) in heads.streams.iter().enumerate() {
        let target = stream.target();
        let is_in_place = matches!(stream.destination, Destination::Alike(_)) && are_same(&stream.source, &target);
        let others = heads.streams.iter().enumerate().filter(|(other, _)| *other != index);
        let shared = heads.streams.iter().flat_map(Stream::tables).chain(heads.rotation.tables());
        let mut used = others.flat_map(|(_, other)| [other.source, other.target()]).chain(shared);
        only_if((is_in_place || !stream.source.overlaps(&target)) && used.all(|used| !used.overlaps(&target)))?;
    }
    at_last(members, Operation::Heads(heads))
}

/// Where a cache write puts heads of `size` values of `tokens` tokens, and how many heads that makes.
fn destination_of(write: &SetRows, size: u64, tokens: u64) -> Option<(Destination, u64)> {
    let (source, cache, ids) = (write.source, write.target, write.ids?);
    only_if(
        is_packed_f32(&source)
            && cache.kind.is_float()
            && cache.has_packed_rows()
            && ids.kind == Type::I64
            && ids.is_packed(),
    )?;
    let destination = match source.shape {
        [1, values, 1, 1] if values.is_multiple_of(size * tokens) => Destination::Scattered { cache, ids },
        [values, rows, 1, 1] if rows == tokens && values.is_multiple_of(size) => Destination::Rows { cache, ids },
        _ => return None,
    };
    Some((destination, source.elements() / (size * tokens)))
}

fn rotation_with_cache_write(schedule: &Schedule, place: usize) -> Option<Match> {
    let operation @ Operation::Rope(rope) = schedule.operation(place)? else { return None };
    let (next, Operation::SetRows(write)) = schedule.next(place)? else { return None };
    only_if(are_same(&write.source, &rope.result))?;
    let mut heads = heads_of(operation)?;
    heads.streams[0].destination = destination_of(write, rope.source.shape[0], rope.source.shape[2])?.0;
    heads_at_last(vec![place, next], heads)
}

fn norm_with_rotation(schedule: &Schedule, place: usize) -> Option<Match> {
    let Operation::Norm(norm) = schedule.operation(place)? else { return None };
    let (next, operation) = schedule.next(place)?;
    let mut heads = heads_of(operation)?;
    let [stream] = &mut heads.streams[..] else { return None };
    only_if(!norm.removes_mean && norm.biases.is_none() && norm.source.has_packed_rows() && stream.norm.is_none())?;
    only_if(stream.source.shape == norm.result.shape && are_same(&stream.source, &norm.result))?;
    (stream.source, stream.norm) = (norm.source, Some((norm.weights?, norm.epsilon)));
    heads_at_last(vec![place, next], heads)
}

/// Q and K.
fn neighbouring_rotations(schedule: &Schedule, place: usize) -> Option<Match> {
    let mut heads = heads_of(schedule.operation(place)?)?;
    let (other, later) =
        schedule.following(place).find_map(|(other, operation)| Some((other, heads_of(operation)?)))?;
    let [ours, theirs] = [&heads, &later].map(|heads| heads.streams[0].source.shape);
    only_if(heads.rotation == later.rotation && ours[0] == theirs[0] && ours[2] == theirs[2])?;
    heads.streams.extend(later.streams);
    heads_at_last(vec![place, other], heads)
}

/// V.
fn rotations_with_cache_write(schedule: &Schedule, place: usize) -> Option<Match> {
    let mut heads = heads_of(schedule.operation(place)?)?;
    let (other, write) = schedule.following(place).find_map(|(other, operation)| match operation {
        Operation::SetRows(write) => Some((other, write)),
        _ => None,
    })?;
    let [size, _, tokens, _] = heads.streams[0].source.shape;
    let (destination, count) = destination_of(write, size, tokens)?;
    let source = Tensor::packed(Type::F32, [size, count, tokens, 1], write.source.location);
    heads.streams.push(Stream { source, norm: None, is_rotated: false, destination });
    heads_at_last(vec![place, other], heads)
}
