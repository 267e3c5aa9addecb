//! Several MUL_MATs of one `src1`, such as Q, K and V, in one launch. Their formats may differ.

use super::mul_mat_vec_q::{vec_q_call, whole_weights, with_mixed_formats};
use super::*;
use crate::driver::Work;
use crate::kernels::Chains;
use crate::ops::cost::repeated;

pub(super) const MAX_MEMBERS: usize = kernel::members::MAX_MEMBERS as usize;

#[derive(Clone)]
pub struct MergedMulMat {
    pub(in crate::ops) members: Vec<MulMat>,
}

/// What all the kernels take.
pub(super) struct Members {
    pub weights: [crate::kernels::Weights; MAX_MEMBERS],
    pub results: kernel::MergedResults,
    pub member_types: [u64; MAX_MEMBERS],
    pub chains: Chains,
    /// Each that occurs, in ggml's order, and then the last again.
    pub types: [Type; MAX_MEMBERS],
    pub parts: Vec<WeightPart>,
}

impl MulMat {
    /// Whether it may be a member at all.
    pub(in crate::ops) fn is_mergeable_on(&self, device: &DeviceProfile) -> bool {
        let has_kernel = if self.takes_vec_kernel_on(device) {
            self.can_quantize_src1() || (self.src0.kind.is_float() && self.src0.has_contiguous_rows())
        } else {
            self.matrix_units_on(device).is_some_and(|units| self.is_faster_merged(units, device))
                && self.has_plain_operands()
        };
        has_kernel && self.ids.is_none() && self.up.is_none() && self.matrices() == 1
    }
}

impl MergedMulMat {
    pub const MAX_MEMBERS: usize = MAX_MEMBERS;

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let first = &self.members[0];
        let is_quantized = first.src0.kind.is_quantized();
        let is_alike = |member: &MulMat| {
            member.converted_src1(&binder.device) == first.converted_src1(&binder.device)
                && member.src1 == first.src1
                && member.src0.kind.is_quantized() == is_quantized
        };
        fits(
            self.members.iter().all(|member| member.is_mergeable_on(&binder.device) && is_alike(member)),
            "the matmuls differ",
        )?;
        fits(self.members.len() <= MAX_MEMBERS, "there are too many matmuls")?;
        let members = self.arguments(binder)?;
        match first.matrix_units_on(&binder.device) {
            Some(units) => self.bind_xmx(units, members, binder),
            None if is_quantized => self.bind_q(members, binder),
            None => self.bind_f(members, binder),
        }
    }

    fn arguments(&self, binder: &mut Binder) -> Result<Members> {
        let parts = whole_weights(self.members.iter().map(|member| member.src0), binder)?;
        let chains = binder.chains(&Vec::from_iter(self.members.iter().map(|member| &member.epilogue.chain)))?;
        let (mut weights, mut dsts) = ([parts[0].argument().unread(); MAX_MEMBERS], [None; MAX_MEMBERS]);
        let (mut member_rows, mut member_types) = ([0; MAX_MEMBERS], [0; MAX_MEMBERS]);
        for (index, member) in self.members.iter().enumerate() {
            member.epilogue.require_contiguous_f32()?;
            weights[index] = parts[index].argument();
            dsts[index] = Some(binder.result_of(&chains, index as u64, &member.epilogue.dst)?);
            member_rows[index] = member.rows();
            member_types[index] = member.src0.kind.0.into();
        }
        let [dst_0, dst_1, dst_2, dst_3] = dsts;
        let results = kernel::MergedResults { dst_0, dst_1, dst_2, dst_3, member_rows };

        let mut kinds: Vec<_> = self.members.iter().map(|member| member.src0.kind).collect();
        kinds.sort_by_key(|kind| kind.0);
        kinds.dedup();
        let types = std::array::from_fn(|index| kinds[index.min(kinds.len() - 1)]);
        Ok(Members { weights, results, member_types, chains, types, parts })
    }

    /// As if it were one matmul with all the rows.
    pub(super) fn problem(&self, members: &Members, device: DeviceProfile) -> Problem {
        let member_rows = members.results.member_rows;
        Problem {
            rows: member_rows.iter().sum(),
            member_rows,
            ..self.members[0].problem(members.parts[0], None, device)
        }
    }

    pub(super) fn work(&self, arithmetic: cost::Arithmetic, tile_columns: u64) -> Work {
        let each = |member: &MulMat| repeated(member.row_work(arithmetic, tile_columns, None), member.rows());
        self.members.iter().map(each).fold(Work::default(), crate::ops::cost::together)
    }

    fn bind_q(&self, members: Members, binder: &mut Binder) -> Result<()> {
        let (first, [weights_0, weights_1, weights_2, weights_3]) = (&self.members[0], members.weights);
        let problem = with_mixed_formats(self.problem(&members, binder.device), &members.types)?;
        let ([type_0, type_1, type_2, type_3], src1) = (members.types, first.quantized_src1(binder)?.data);
        let call = vec_q_call! {
            binder, problem, first.is_narrow_on(&binder.device), tiles::mul_mat_vec_q(&problem);
            MulMatVecQMerged | MulMatVecXmxMerged {
                weights_0,
                weights_1,
                weights_2,
                weights_3,
                results: members.results,
                member_types: members.member_types,
                src1,
                k: first.k(),
                n_columns: first.columns(),
                chains: members.chains
            };
            |tile| MulMatVecQMergedConsts | MulMatVecXmxMergedConsts {
                type_0,
                type_1,
                type_2,
                type_3,
                short_block_loads: tile.short_block_loads(&problem, &members.types)
            }, problem.groups(tile.rows, problem.columns)
        };
        binder.push(call.costing(self.work(cost::Arithmetic::Dp4a, first.columns())))
    }

    fn bind_f(&self, members: Members, binder: &mut Binder) -> Result<()> {
        let (first, [weights_0, weights_1, weights_2, weights_3]) = (&self.members[0], members.weights);
        let arguments = kernel::MulMatVecFMerged {
            weights_0,
            weights_1,
            weights_2,
            weights_3,
            results: members.results,
            member_types: members.member_types,
            src1: binder.strided(&first.src1)?,
            k: first.k(),
            chains: members.chains,
        };
        let problem = self.problem(&members, binder.device);
        let tile = tiles::mul_mat_vec_f(&problem);
        let [type_0, type_1, type_2, type_3] = members.types;
        let consts = kernel::MulMatVecFMergedConsts {
            type_0,
            type_1,
            type_2,
            type_3,
            src0_vectorized: self.members.iter().all(|member| is_vectorizable(&member.src0, 8)),
            src1_type: first.src1.kind,
            src1_vectorized: is_vectorizable(&first.src1, 8),
            rows: tile.rows,
            columns: first.columns(),
        };
        let grid = Grid::new(problem.groups(tile.rows, problem.columns), tile.group_size);
        binder.push(arguments.launch(consts, grid).costing(self.work(cost::Arithmetic::Floats, first.columns())))
    }
}
