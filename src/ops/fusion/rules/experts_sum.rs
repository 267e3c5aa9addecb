//! The anchor that sums each token's experts. llama.cpp writes it as an ADD for each expert but the first.

use super::*;
use crate::ops::moe::MoeReduce;

pub fn moe_reduce(schedule: &mut Schedule, position: usize) -> Option<usize> {
    let (first_term, _, mut sum) = addition(schedule.operation(position)?)?;
    let node = schedule.flow.producer(&first_term)?;
    let terms = schedule.graph[node].result;
    let [row_length, n_terms @ (2..), n_tokens, 1] = terms.shape else { return None };
    only_if(is_contiguous_f32(&terms) && sum.shape == [row_length, n_tokens, 1, 1])?;
    let is_term = |tensor: &Tensor, index| {
        let term = terms.part(1, index, 1).permuted([0, 2, 1, 3]);
        tensor.has_same_elements(&term) && tensor.shape == term.shape
    };
    only_if(is_term(&first_term, 0))?;

    let mut members = Vec::new();
    for index in 1..n_terms {
        let (adder, operation) =
            if index == 1 { (position, schedule.operation(position)?) } else { schedule.sole_reader(&sum)? };
        let (so_far, term, result) = addition(operation)?;
        only_if(is_term(&term, index) && (index == 1 || so_far.has_same_elements(&sum)) && result.shape == sum.shape)?;
        members.push(adder);
        sum = result;
    }
    let fused = MoeReduce { terms, prologue: None, epilogue: Epilogue::plain(sum) };
    schedule.try_to_fuse(&members, Operation::MoeReduce(fused))
}

/// The two sources and the result of an ADD in F32.
fn addition(operation: &Operation) -> Option<(Tensor, Tensor, Tensor)> {
    let Operation::Elementwise(add) = operation else { return None };
    only_if(add.function.op == "ADD" && add.dst.kind == Type::F32)?;
    Some((add.src0, add.src1?, add.dst))
}
