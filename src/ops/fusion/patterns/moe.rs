//! The steps before and after the matmuls of a mixture of experts.

use super::*;
use crate::kernels::MAX_ITEMS;
use crate::kernels::kernel::ClampLimits;
use crate::ops::moe::{MoeReduce, TopkMoe};

/// SOFT_MAX of the router's logits, ARGSORT, and GET_ROWS of the best experts' probabilities, which become their
/// weights. The weights may then be normalized.
pub fn topk_moe(schedule: &Schedule, position: usize) -> Option<Match> {
    let Operation::SoftMax(soft_max) = schedule.operation(position)? else { return None };
    let [sort, lookup] = schedule.all_readers(position)?[..] else { return None };
    let Operation::Argsort(argsort) = schedule.operation(sort)? else { return None };
    let Operation::GetRows(get_rows) = schedule.operation(lookup)? else { return None };
    let (logits, probabilities) = (soft_max.source, soft_max.result);
    let (ids, used_ids) = (argsort.dst, get_rows.ids?);
    let [n_experts, n_tokens, 1, 1] = logits.shape else { return None };
    let n_experts_used = used_ids.shape[1];

    only_if(soft_max.is_bare() && n_experts <= TopkMoe::MAX_EXPERTS)?;
    only_if(argsort.is_descending && are_same(&argsort.src0, &probabilities) && ids.shape == logits.shape)?;
    only_if(get_rows.src.shape == [1, n_experts, n_tokens, 1] && are_same(&get_rows.src, &probabilities))?;
    only_if(is_contiguous_f32(&get_rows.dst))?;
    // GET_ROWS must look up the first few of each token's sorted ids.
    let first_ids = Tensor { shape: [n_experts_used, n_tokens, 1, 1], ..ids }.permuted([3, 0, 1, 2]);
    only_if(used_ids.shape == first_ids.shape && n_experts_used <= n_experts && are_same(&used_ids, &first_ids))?;
    // The kernel always stores the ids, so they must have a reader outside the fusion, as the experts' matmuls are.
    only_if(schedule.flow.readers(schedule.last_node(sort)?).count() > 1)?;

    let mut members = vec![position, sort, lookup];
    let mut fused = TopkMoe { logits, ids, weights: get_rows.dst, sum_limits: None };
    if let Some(found) = normalization(schedule, lookup, &fused.weights, [n_experts_used, n_tokens, 1, 1]) {
        members.extend(found.members);
        fused.weights = found.dst;
        fused.sum_limits = Some(found.sum_limits);
    }
    // A group reads all its logits before it writes an id, and an id has the size of a logit.
    only_if(is_safe_in_place(&logits, &Tensor { kind: Type::F32, ..ids }))?;
    only_if(!fused.weights.overlaps(&logits) && !fused.weights.overlaps(&ids))?;
    at_last(members, Operation::TopkMoe(fused))
}

/// SUM_ROWS, CLAMP and DIV, which divide each token's weights by their sum.
struct Normalization {
    members: [usize; 3],
    sum_limits: ClampLimits,
    dst: Tensor,
}

/// The normalization of the `weights` that the step at `lookup` gives, if it takes them in this `shape`.
fn normalization(schedule: &Schedule, lookup: usize, weights: &Tensor, shape: [u64; 4]) -> Option<Normalization> {
    let [sum_position, div_position] = schedule.all_readers(lookup)?[..] else { return None };
    let Operation::SumRows(sum) = schedule.operation(sum_position)? else { return None };
    let (clamp_position, Operation::Elementwise(clamp)) = schedule.sole_reader(sum_position)? else { return None };
    let (last, Operation::Elementwise(div)) = schedule.sole_reader(clamp_position)? else { return None };
    let divisor = div.src1?;

    only_if(sum.factor == 1.0 && sum.source.shape == shape && are_same(&sum.source, weights))?;
    only_if(clamp.function.op == "CLAMP" && are_same(&clamp.src0, &sum.result))?;
    only_if(last == div_position && div.function.op == "DIV" && are_same(&div.src0, weights))?;
    only_if(divisor.shape == sum.result.shape && are_same(&divisor, &clamp.dst))?;
    only_if(div.dst.shape == shape && is_contiguous_f32(&div.dst))?;
    let [min, max, ..] = clamp.parameters;
    let members = [sum_position, clamp_position, div_position];
    Some(Normalization { members, sum_limits: ClampLimits { min, max }, dst: div.dst })
}

/// A MUL of the experts by their weights, a chain of ADDs of one expert each, and perhaps one more ADD of a residual.
pub fn moe_reduce(schedule: &Schedule, position: usize) -> Option<Match> {
    let Operation::Elementwise(mul) = schedule.operation(position)? else { return None };
    let (experts, weights, weighted) = (mul.src0, mul.src1?, mul.dst);
    let [row_length, n_experts_used @ (2..), n_tokens, 1] = experts.shape else { return None };
    only_if(mul.function.op == "MUL" && weights.shape == [1, n_experts_used, n_tokens, 1])?;
    only_if([experts, weights, weighted].iter().all(is_contiguous_f32))?;
    // There is a reader for each expert. The first ADD reads two of them, and so is listed twice.
    let readers = schedule.all_readers(position)?;
    only_if(readers.len() as u64 == n_experts_used)?;

    let view_of_expert = |expert: usize| {
        let location = weighted.location + expert as u64 * weighted.strides[1];
        Tensor { shape: [row_length, 1, n_tokens, 1], location, ..weighted }.permuted([0, 2, 1, 3])
    };
    let mut members = vec![position];
    let mut sum = view_of_expert(0);
    for expert in 1..readers.len() {
        let Operation::Elementwise(add) = schedule.operation(readers[expert])? else { return None };
        if expert > 1 {
            let (reader_of_sum, _) = schedule.sole_reader(readers[expert - 1])?;
            only_if(reader_of_sum == readers[expert])?;
        }
        only_if(add.function.op == "ADD" && add.dst.shape == sum.shape)?;
        only_if(are_same(&add.src0, &sum) && are_same(&add.src1?, &view_of_expert(expert)))?;
        members.push(readers[expert]);
        sum = add.dst;
    }

    let mut fused = MoeReduce { experts, weights, bias: None, result: sum };
    if let Some((next, operation)) = schedule.sole_reader(*readers.last()?)
        && let Some((residual, add)) = other_operand(operation, "ADD", &sum)
        && residual.shape == sum.shape
        && is_safe_in_place(&residual, &add.dst)
    {
        members.push(next);
        fused.bias = Some(residual);
        fused.result = add.dst;
    }
    only_if(fused.result.elements() <= MAX_ITEMS && is_contiguous_f32(&fused.result))?;
    only_if(!fused.result.overlaps(&experts) && !fused.result.overlaps(&weights))?;
    at_last(members, Operation::MoeReduce(fused))
}
