//! The steps around the products of a mixture of experts.

use super::*;
use crate::kernels::MAX_ITEMS;
use crate::ops::moe::{MoeReduce, TopkMoe};

/// Soft-max, sorting, the lookup of the chosen experts' probabilities, and perhaps their normalization.
pub fn expert_routing(schedule: &Schedule, place: usize) -> Option<Match> {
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
        soft_max.is_bare() && experts <= TopkMoe::MOST_EXPERTS && argsort.is_descending && order.shape == logits.shape,
    )?;
    only_if(are_same(&argsort.source, &probabilities) && are_same(&rows.source, &probabilities))?;
    only_if(rows.source.shape == [1, experts, tokens, 1] && is_contiguous_f32(&rows.result))?;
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
        only_if(clamping.function.op == "CLAMP" && are_same(&clamping.src0, &sums.result))?;
        only_if(last == divide && division.function.op == "DIV" && are_same(&division.src0, &rows.result))?;
        only_if(division.src1?.shape == sums.result.shape && are_same(&division.src1?, &clamping.dst))?;
        only_if(division.dst.shape == by_token && is_contiguous_f32(&division.dst))?;
        Some((vec![sum, clamp, divide], division.dst, Some([clamping.parameters[0], clamping.parameters[1]])))
    };
    let (later, weights, limits) = normalized().unwrap_or((Vec::new(), rows.result, None));
    only_if(
        is_safe_in_place(&logits, &Tensor { kind: Type::F32, ..order })
            && !weights.overlaps(&logits)
            && !weights.overlaps(&order),
    )?;
    at_last([vec![place, sort, lookup], later].concat(), Operation::TopkMoe(TopkMoe { logits, order, weights, limits }))
}

/// The experts times their weights, a chain of additions of one expert each, and perhaps one more of a residual.
pub fn sum_of_experts(schedule: &Schedule, place: usize) -> Option<Match> {
    let Operation::Elementwise(weighting) = schedule.operation(place)? else { return None };
    let (experts, weights, weighted) = (weighting.src0, weighting.src1?, weighting.dst);
    let [values, count @ (2..), tokens, 1] = experts.shape else { return None };
    only_if(weighting.function.op == "MUL" && weights.shape == [1, count, tokens, 1])?;
    only_if([experts, weights, weighted].iter().all(is_contiguous_f32))?;
    let readers = schedule.all_readers(place).filter(|readers| readers.len() as u64 == count)?;

    let expert = |index: u64| {
        let location = weighted.location + index * weighted.strides[1];
        Tensor { shape: [values, 1, tokens, 1], location, ..weighted }.permuted([0, 2, 1, 3])
    };
    let (mut members, mut result) = (vec![place], expert(0));
    for (index, &addition) in (1..).zip(&readers[1..]) {
        let Operation::Elementwise(step) = schedule.operation(addition)? else { return None };
        let continues = index == 1 || schedule.next(*members.last()?)?.0 == addition;
        only_if(continues && step.function.op == "ADD" && step.dst.shape == result.shape)?;
        only_if(are_same(&step.src0, &result) && are_same(&step.src1?, &expert(index)))?;
        members.push(addition);
        result = step.dst;
    }

    let residual = schedule.next(*members.last()?).and_then(|(next, operation)| {
        let (bias, step) = other_operand(operation, "ADD", &result)?;
        (bias.shape == result.shape && is_safe_in_place(&bias, &step.dst)).then_some((next, bias, step.dst))
    });
    let (bias, result) = residual.map_or((None, result), |(_, bias, result)| (Some(bias), result));
    members.extend(residual.map(|(next, ..)| next));
    only_if(result.elements() <= MAX_ITEMS)?;
    only_if(is_contiguous_f32(&result) && !result.overlaps(&experts) && !result.overlaps(&weights))?;
    at_last(members, Operation::MoeReduce(MoeReduce { experts, weights, bias, result }))
}
