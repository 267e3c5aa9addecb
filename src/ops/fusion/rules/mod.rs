//! The rules of fusion. None knows a model, and none checks an address.
//!
//! There are four: chain maps, absorb a chain into an anchor, redirect a load or a store, and merge anchors that share
//! a source. MoE routing, the sum of the experts, and the way of Q, K and V to attention have kernels of their own, and
//! so are anchors that a rule must first recognize.

mod absorb;
mod chain;
mod experts_sum;
mod heads;
mod merge;
mod redirect;
mod routing;

use super::Schedule;
use crate::ggml::{Tensor, Type};
use crate::ops::elementwise::{Operand, Value};
use crate::ops::{Chain, Epilogue, Operation};

/// Tries one fusion for the step at a position. Gives the position of the fused step.
type Rule = fn(&mut Schedule, usize) -> Option<usize>;

/// Each runs over the whole graph before the next. Where two could take the same map, the earlier one gets it.
const RULES: [Rule; 18] = [
    // These match nodes that chaining would hide.
    routing::topk_moe,
    experts_sum::moe_reduce,
    redirect::concat_into_ssm_conv,
    redirect::store_of_state,
    redirect::load_of_state,
    redirect::copy_of_source,
    chain::maps,
    absorb::im2col_into_matmul,
    absorb::terms_into_moe_reduce,
    absorb::moe_reduce_into_matmul,
    merge::gate_and_up,
    merge::shared_expert_into_down,
    absorb::chain_into_an_anchor,
    absorb::chain_into_prologue,
    absorb::norms_into_recurrence,
    heads::concat,
    heads::projection,
    absorb::source_into_norm,
];

/// These come last, since an anchor that shares its launch takes in no more maps.
const MERGING_RULES: [Rule; 4] =
    [merge::shared_expert_into_glu, merge::matmuls, merge::routers_into_norm, heads::merge_projections];

pub fn apply_all(schedule: &mut Schedule) {
    for rule in RULES.into_iter().chain(MERGING_RULES) {
        for start in 0..schedule.steps.len() {
            let mut position = start;
            while let Some(fused) = rule(schedule, position) {
                position = fused;
            }
        }
    }
}

/// With `?`, ends a rule that does not match.
fn only_if(condition: bool) -> Option<()> {
    condition.then_some(())
}

fn is_contiguous_f32(tensor: &Tensor) -> bool {
    tensor.kind == Type::F32 && tensor.is_contiguous()
}

/// The operands of a chain that are not tables.
fn direct_operands(chain: &Chain) -> impl Iterator<Item = Tensor> {
    chain.operands().iter().filter(|operand| operand.table.is_none()).map(|operand| operand.view)
}

/// `chain` with the steps of `producer` in place of the loads of its result. Nothing if that would compute an element
/// several times over.
fn with_inlined(chain: &Chain, producer: &Epilogue) -> Option<Chain> {
    chain.substituted(|inlined, operand| {
        if operand.view.producer != producer.dst.producer {
            return Some(inlined.add_operand(operand));
        }
        let is_cheap = producer.chain.steps().is_empty() || operand.view.elements() <= producer.dst.elements();
        only_if(operand.table.is_none() && is_cheap)?;
        Some(inlined.append_whole(&producer.chain_for(&operand.view)?, Value::Input(0)))
    })
}
