//! The anchor that routes tokens to experts. At its core, an ARGSORT ranks the experts by their scores, and a GET_ROWS
//! takes the weights of the best. Whatever maps compute the scores and the weights become its chains.

use super::*;
use crate::kernels::kernel::{ExpertGroups, Function};
use crate::ops::copy::GetRows;
use crate::ops::moe::TopkMoe;

/// How many maps before the core are looked at.
const MAX_MAPS: usize = 6;

pub fn topk_moe(schedule: &mut Schedule, position: usize) -> Option<usize> {
    let Ranking { scores, ids, lookup, get_rows } = ranking(schedule, position)?;
    let [n_experts, n_tokens, 1, 1] = ids.shape else { return None };
    let used_ids = ids.part(0, 0, get_rows.dst.shape[1]);
    let shape = [n_experts, n_tokens, 1, 1];
    let (weights, result) = (get_rows.src.reshaped(shape)?, get_rows.dst.reshaped(used_ids.shape)?);
    // The kernel always stores the ids, and an ARGSORT that only ranks groups of experts is a part of a larger match.
    let other_readers = || schedule.readers(&ids).filter(|reader| *reader != lookup);
    only_if(other_readers().any(|reader| !matches!(schedule.operation(reader), Some(Operation::SetRows(_)))))?;
    let ranks_all = !are_only_readers_of(schedule, &ids, &used_ids);

    let mut members = vec![position, lookup];
    let (scores, groups) = match group_mask(schedule, &scores, position) {
        Some(mask) => {
            members.extend(mask.members);
            (mask.scores, Some(mask.groups))
        }
        None => (scores, None),
    };
    let mut fused = TopkMoe {
        soft_max_source: None,
        scores: Chain::load(Operand::direct(scores)),
        groups,
        ids,
        ranks_all,
        weights: Chain::load(Operand::direct(weights)),
        has_last_soft_max: false,
        divisor: None,
        epilogue: Epilogue::plain(result),
    };
    take_steps_after(schedule, &mut fused, &mut members);
    let (mut with_maps, mut all_members) = (fused.clone(), members.clone());
    take_steps_before(schedule, &mut with_maps, &mut all_members);
    schedule
        .try_to_fuse(&all_members, Operation::TopkMoe(with_maps))
        .or_else(|| schedule.try_to_fuse(&members, Operation::TopkMoe(fused)))
}

/// A descending ARGSORT, and the GET_ROWS that takes single values by the first few ids of each of its rows.
struct Ranking {
    scores: Tensor,
    ids: Tensor,
    lookup: usize,
    get_rows: GetRows,
}

fn ranking(schedule: &Schedule, position: usize) -> Option<Ranking> {
    let Operation::Argsort(sort) = schedule.operation(position)? else { return None };
    let [n_values, a, b, 1] = sort.dst.shape else { return None };
    only_if(sort.is_descending && sort.src0.shape == sort.dst.shape)?;
    schedule.readers(&sort.dst).find_map(|lookup| {
        let Operation::GetRows(get_rows) = schedule.operation(lookup)? else { return None };
        only_if(is_first_ids(&get_rows.ids?, &sort.dst) && get_rows.src.shape == [1, n_values, a, b])?;
        only_if(get_rows.src.kind == Type::F32 && is_contiguous_f32(&get_rows.dst))?;
        Some(Ranking { scores: sort.src0, ids: sort.dst, lookup, get_rows: get_rows.clone() })
    })
}

/// Whether `taken`, which has the coordinates of rows, is the start of each row of `ids`.
fn is_first_ids(taken: &Tensor, ids: &Tensor) -> bool {
    let first = ids.part(0, 0, taken.shape[1].min(ids.shape[0])).permuted([3, 0, 1, 2]);
    taken.producer == ids.producer && taken.is_same_view(&first)
}

/// Whether all that is ever read of the ids is `used`.
fn are_only_readers_of(schedule: &Schedule, ids: &Tensor, used: &Tensor) -> bool {
    let Some(node) = schedule.flow.producer(ids).filter(|node| schedule.flow.is_private(*node)) else { return false };
    let mut sources = schedule.flow.readers(node).iter().map(|own| schedule.graph[own.node].source(own.source));
    sources.all(|source| source.is_some_and(|source| source.has_same_elements(used)))
}

/// A SOFT_MAX of the used experts' weights, and a division by their sum.
fn take_steps_after(schedule: &Schedule, fused: &mut TopkMoe, members: &mut Vec<usize>) {
    let weights = fused.epilogue.dst;
    if let Some((position, Operation::SoftMax(soft_max))) = schedule.sole_reader(&weights)
        && soft_max.is_bare()
        && is_the_same(&soft_max.source, &weights)
    {
        members.push(position);
        (fused.has_last_soft_max, fused.epilogue.dst) = (true, soft_max.result);
    }
    if let Some(division) = division_by_sum(schedule, &fused.epilogue.dst) {
        members.extend(division.members);
        (fused.divisor, fused.epilogue.dst) = (Some(division.divisor), division.dst);
    }
}

fn is_the_same(a: &Tensor, b: &Tensor) -> bool {
    a.has_same_elements(b) && a.shape == b.shape
}

struct Division {
    members: Vec<usize>,
    divisor: (Function, [f32; 4]),
    dst: Tensor,
}

/// SUM_ROWS, perhaps one function of the sum, and DIV.
fn division_by_sum(schedule: &Schedule, weights: &Tensor) -> Option<Division> {
    let [first, last] = schedule.readers(weights).collect::<Vec<_>>()[..] else { return None };
    let (Operation::SumRows(sum), Operation::Elementwise(div)) =
        (schedule.operation(first)?, schedule.operation(last)?)
    else {
        return None;
    };
    only_if(schedule.is_only_for(weights, &[first, last]) && sum.factor == 1.0 && is_the_same(&sum.source, weights))?;
    only_if(div.function.op == "DIV" && is_the_same(&div.src0, weights) && is_contiguous_f32(&div.dst))?;

    let mut division = Division { members: vec![first, last], divisor: (Function::None, [0.0; 4]), dst: div.dst };
    let (mut total, (reader, operation)) = (sum.result, schedule.sole_reader(&sum.result)?);
    if reader != last {
        let Operation::Elementwise(map) = operation else { return None };
        only_if(map.src1.is_none() && is_the_same(&map.src0, &total) && map.dst.kind == Type::F32)?;
        division.members.push(reader);
        (division.divisor, total) = ((map.function.function, map.parameters), map.dst);
    }
    only_if(is_the_same(&div.src1?, &total) && schedule.is_only_for(&total, &[last]))?;
    Some(division)
}

/// The maps that only the members need, from the latest back, and at their root a SOFT_MAX.
fn take_steps_before(schedule: &Schedule, fused: &mut TopkMoe, members: &mut Vec<usize>) {
    for _ in 0..MAX_MAPS {
        let views: Vec<_> = direct_operands(&fused.scores).chain(direct_operands(&fused.weights)).collect();
        let taken = views.iter().filter(|view| schedule.is_only_for(view, members)).find_map(|view| {
            let (position, producer) = schedule.producer(view)?;
            Some((position, with_producer(fused, producer)?))
        });
        let Some((position, larger)) = taken else { return };
        members.push(position);
        *fused = larger;
    }
}

fn with_producer(fused: &TopkMoe, producer: &Operation) -> Option<TopkMoe> {
    let mut larger = fused.clone();
    let epilogue = match producer {
        Operation::SoftMax(soft_max) => {
            only_if(soft_max.is_bare() && fused.soft_max_source.is_none() && soft_max.result.shape == fused.ids.shape)?;
            // An input cannot be seen through a view, as an operand can.
            let reads_it = |view: &Tensor| view.producer == soft_max.result.producer;
            let mut views = direct_operands(&fused.scores).chain(direct_operands(&fused.weights)).filter(reads_it);
            only_if(views.all(|view| view.is_same_view(&soft_max.result)))?;
            larger.soft_max_source = Some(soft_max.source);
            Epilogue::plain(soft_max.result)
        }
        _ => producer.as_chain()?,
    };
    (larger.scores, larger.weights) =
        (with_inlined(&fused.scores, &epilogue)?, with_inlined(&fused.weights, &epilogue)?);
    Some(larger)
}

/// The nodes that set the scores outside the best groups of experts to -Inf.
struct GroupMask {
    members: Vec<usize>,
    /// Before the mask: (experts, tokens).
    scores: Tensor,
    groups: ExpertGroups,
}

/// `masked` is the source of the ARGSORT at `position`.
fn group_mask(schedule: &Schedule, masked: &Tensor, position: usize) -> Option<GroupMask> {
    // The best groups' scores are copied into a tensor of -Inf.
    let (scatter, Operation::SetRows(write)) = schedule.producer_only_for(masked, position)? else { return None };
    let (gather, Operation::GetRows(read)) = schedule.producer_only_for(&write.src, scatter)? else { return None };
    let canvas = schedule.graph[schedule.flow.producer(masked)?].source(2)?;
    let (fill, Operation::Elementwise(constant)) = schedule.producer_only_for(&canvas, scatter)? else { return None };
    let is_minus_infinity = match (constant.function.function, constant.parameters) {
        (Function::Fill, [value, ..]) | (Function::Scale, [0.0, value, ..]) => value == f32::NEG_INFINITY,
        _ => false,
    };
    let (grouped, best_groups) = (read.src, read.ids?);
    let [_, n_groups, n_tokens, 1] = grouped.shape else { return None };
    only_if(is_minus_infinity && constant.dst.is_same_view(&write.dst) && write.dst.shape == grouped.shape)?;
    only_if(is_contiguous_f32(&grouped) && write.dst.has_same_elements(masked) && masked.shape[1] == n_tokens)?;
    only_if(is_the_same(&write.src, &read.dst) && read.dst.kind == Type::F32 && write.ids == read.ids)?;

    // The groups are ranked by the sum of their two best scores.
    let (sort, Operation::Argsort(by_sum)) = schedule.producer(&best_groups)? else { return None };
    only_if(by_sum.is_descending && by_sum.src0.shape == by_sum.dst.shape && is_first_ids(&best_groups, &by_sum.dst))?;
    let (adder, Operation::SumRows(sum)) = schedule.producer_only_for(&by_sum.src0, sort)? else { return None };
    only_if(sum.factor == 1.0 && sum.source.shape == [2, n_groups, n_tokens, 1])?;
    only_if(by_sum.src0.shape == [n_groups, n_tokens, 1, 1] && by_sum.src0.has_same_elements(&sum.result))?;
    let (lookup, Operation::GetRows(two_best)) = schedule.producer_only_for(&sum.source, adder)? else { return None };
    let (within_groups, _) = schedule.producer(&two_best.ids?)?;
    let within = ranking(schedule, within_groups).filter(|within| within.lookup == lookup)?;
    only_if(is_the_same(&within.scores, &grouped) && two_best.src.has_same_elements(&grouped))?;
    only_if(two_best.dst.has_same_elements(&sum.source))?;

    Some(GroupMask {
        members: vec![scatter, gather, fill, sort, adder, lookup, within_groups],
        scores: grouped.with_shape(masked.shape),
        groups: ExpertGroups { count: n_groups, used: best_groups.shape[1] },
    })
}
