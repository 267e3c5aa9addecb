//! MoE routing: the fusion of all that lies between the router's logits and the experts' ids and weights.

use super::*;
use crate::kernels::kernel::topk_moe::MAX_ITEM_EXPERTS;
use crate::kernels::kernel::{ExpertGroups, Function};

/// The chains are at (expert, token), and the epilogue at (slot, token).
#[derive(Clone)]
pub struct TopkMoe {
    /// Contiguous logits, whose SOFT_MAX is the input of both chains.
    pub(in crate::ops) soft_max_source: Option<Tensor>,
    /// What the experts are ranked by.
    pub(in crate::ops) scores: Chain,
    pub(in crate::ops) groups: Option<ExpertGroups>,
    /// Contiguous, with room for all the experts.
    pub(in crate::ops) ids: Tensor,
    /// Whether the ids of the unused experts are needed too.
    pub(in crate::ops) ranks_all: bool,
    /// What an expert's weight starts as.
    pub(in crate::ops) weights: Chain,
    /// Whether the used experts' weights go through a SOFT_MAX.
    pub(in crate::ops) has_last_soft_max: bool,
    /// If they are then divided by a function of their sum, that function and its parameters.
    pub(in crate::ops) divisor: Option<(Function, [f32; 4])>,
    pub(in crate::ops) epilogue: Epilogue,
}

impl TopkMoe {
    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let ([n_experts, n_tokens, ..], n_experts_used) = (self.ids.shape, self.epilogue.dst.shape[0]);
        // Whole sub-groups on every device.
        let group_size = n_experts.next_multiple_of(32).min(MAX_GROUP_SIZE);
        let item_experts = n_experts.div_ceil(group_size);
        let groups = self.groups.unwrap_or(ExpertGroups { count: 1, used: 1 });
        fits(item_experts <= MAX_ITEM_EXPERTS, "there are too many experts")?;
        fits(n_experts_used.max(groups.count) <= group_size, "too many experts are used")?;
        self.epilogue.require_contiguous_f32()?;

        let chains = binder.chains(&[&self.weights, &self.scores, &self.epilogue.chain])?;
        let (sum_function, sum_parameters) = self.divisor.unwrap_or((Function::None, [0.0; 4]));
        let arguments = kernel::TopkMoe {
            logits: binder.optional_span(&self.soft_max_source)?,
            ids: binder.span(&self.ids)?,
            weights: binder.result_of(&chains, 2, &self.epilogue.dst)?,
            n_experts,
            n_experts_used,
            n_ranked: if self.ranks_all { n_experts } else { n_experts_used },
            groups,
            sum_parameters,
            chains,
        };
        // A group reads all of its token's values before it writes an id.
        for read in chains.direct_operands(0).chain(chains.direct_operands(1)).chain(arguments.logits) {
            binder.works_in_place(read, arguments.ids);
        }
        let consts = kernel::TopkMoeConsts {
            soft_max_first: self.soft_max_source.is_some(),
            has_groups: self.groups.is_some(),
            soft_max_last: self.has_last_soft_max,
            normalizes: self.divisor.is_some(),
            sum_function,
            item_experts,
        };
        binder.push(arguments.launch(consts, Grid::linear(n_tokens, group_size)))
    }
}
