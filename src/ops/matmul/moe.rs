//! An MoE layer's quantized matmuls in decode: down with the sum over the experts, and for one token a shared expert in
//! the launches of the others.

use super::mul_mat_vec_q::{whole_weights, with_mixed_formats};
use super::tiles::VecTile;
use super::*;
use crate::kernels::Call;
use crate::kernels::kernel::vec_glu::GLU_ROWS;
use crate::ops::cost::together;

impl MulMat {
    /// With more tokens, a launch of its own reads a shared expert once for all of them.
    pub(in crate::ops) fn suits_shared_expert_of(&self, routed: &Self) -> bool {
        let have_one_token = self.columns() == 1 && self.matrices() == 1 && routed.epilogue.dst.shape[3] == 1;
        let have_kernel = self.suits_mul_mat_vec_q() && routed.suits_mul_mat_vec_q();
        self.ids.is_none() && routed.ids.is_some() && have_one_token && have_kernel
    }
}

/// The gate and up of one token's experts, and those of the shared expert, which has the same `src1`.
#[derive(Clone)]
pub struct SharedGlu {
    pub(in crate::ops) routed: MulMat,
    pub(in crate::ops) shared: Rc<MulMat>,
}

impl SharedGlu {
    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        binder.push_with_second_result(&self.shared.epilogue.dst, |binder, q8_1| self.call(q8_1, binder))
    }

    fn call(&self, shared_dst_q8_1: Option<DeviceSpan>, binder: &mut Binder) -> Result<Call> {
        let Self { routed, shared } = self;
        let [up, shared_up] = [routed.up, shared.up].map(|up| up.expect("the rule takes only gates with their ups"));
        fits(routed.k() == shared.k(), "the sources differ")?;
        routed.check_glu(up)?;
        shared.check_glu(shared_up)?;
        let weights = [routed.src0, up, shared.src0, shared_up];
        let (parts, types) = (whole_weights(weights, binder)?, weights.map(|weights| weights.kind));
        let matrices = routed.matrices() + shared.rows().div_ceil(routed.rows());
        let problem = Problem { matrices, ..routed.problem(parts[0], None, binder.device) };
        let problem = with_mixed_formats(problem, &types)?;

        let chains = binder.chains(&[&routed.epilogue.chain, &shared.epilogue.chain])?;
        let arguments = kernel::MulMatVecQSharedGlu {
            gate: parts[0].argument(),
            up: parts[1].argument(),
            src1: routed.quantized_src1(binder)?,
            dst: binder.result_of(&chains, 0, &routed.epilogue.dst)?,
            dst_q8_1: binder.quantized_output(&routed.epilogue.dst)?,
            shape: routed.shape_argument(routed.rows()),
            batch: routed.batch_argument(binder)?,
            shared_gate: parts[2].argument(),
            shared_up: parts[3].argument(),
            shared_dst: binder.result_of(&chains, 1, &shared.epilogue.dst)?,
            shared_dst_q8_1,
            shared_n_rows: shared.rows(),
            chains,
        };
        let choice = |tile @ VecTile { rows, loads, float_dot, .. }| {
            let [gate_type, up_type, shared_gate_type, shared_up_type] = types;
            let consts = kernel::MulMatVecQSharedGluConsts {
                gate_type,
                up_type,
                shared_gate_type,
                shared_up_type,
                columns: 1,
                rows,
                loads,
                float_dot,
                short_block_loads: tile.short_block_loads(&problem, &types),
            };
            (consts, tile.grid(problem.groups(GLU_ROWS, 1)))
        };
        let choices = Vec::from_iter(tiles::mul_mat_vec_q_glu(&problem).into_iter().map(choice));
        let work = together(routed.vec_q_work(2 * routed.rows()), shared.vec_q_work(2 * shared.rows()));
        Ok(binder.tunable(arguments, problem, &choices).costing(work))
    }
}

/// The down matmul of an MoE layer with the sum of each token's experts.
#[derive(Clone)]
pub struct MoeDown {
    /// Its epilogue is not used.
    pub(in crate::ops) down: MulMat,
    /// From the matmul's result to an expert's term, at (row, slot, token).
    pub(in crate::ops) terms: Chain,
    /// The down matmul of a shared expert, whose product is the epilogue's second input. Its own is not used.
    pub(in crate::ops) shared: Option<Rc<MulMat>>,
    pub(in crate::ops) epilogue: Epilogue,
}

impl MoeDown {
    /// More would not leave each expert two slices of a work-group.
    const MAX_SLOTS: u64 = 16;

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let Self { down, terms, shared, epilogue } = self;
        let [_, _, used_experts, tokens] = down.epilogue.dst.shape;
        // A shared expert counts as many times as its rows are longer.
        let shared_slots = shared.as_ref().map_or(0, |shared| shared.k().div_ceil(down.k()));
        let slots = used_experts + shared_slots;
        fits(down.ids.is_some() && down.up.is_none() && down.suits_mul_mat_vec_q(), "the matmul has another kernel")?;
        fits(slots <= Self::MAX_SLOTS, "too many experts are used")?;
        let parts = whole_weights([down.src0].into_iter().chain(shared.as_ref().map(|shared| shared.src0)), binder)?;
        fits(parts[0].is_reordered, "the weights are not reordered")?;
        epilogue.require_contiguous_f32()?;

        let chains = binder.chains(&[terms, &epilogue.chain])?;
        let (src0, src1) = (parts[0].argument(), down.quantized_src1(binder)?);
        let dst = binder.result_of(&chains, 1, &epilogue.dst)?;
        let (shape, batch) = (down.shape_argument(down.rows()), down.batch_argument(binder)?);
        let problem = Problem { matrices: slots * tokens, ..down.problem(parts[0], None, binder.device) };
        let grid = |tile: VecTile| tile.grid([down.rows().div_ceil(tile.rows), 1, tokens]);
        let work = down.vec_q_work(down.rows());

        let Some(shared) = shared else {
            let choice = |tile @ VecTile { rows, loads, float_dot, .. }| {
                (kernel::MulMatVecQMoeDownConsts { used_experts, columns: 1, rows, loads, float_dot }, grid(tile))
            };
            let choices = Vec::from_iter(tiles::mul_mat_vec_q_moe_down(&problem, slots).into_iter().map(choice));
            let arguments = kernel::MulMatVecQMoeDown { src0, src1, dst, shape, batch, chains };
            return binder.push(binder.tunable(arguments, problem, &choices).costing(work));
        };

        let types @ [routed_type, shared_type] = [down.src0.kind, shared.src0.kind];
        let problem = with_mixed_formats(problem, &types)?;
        let choice = |tile @ VecTile { rows, loads, float_dot, .. }| {
            let consts = kernel::MulMatVecQSharedDownConsts {
                used_experts,
                routed_type,
                shared_type,
                shared_slots,
                columns: 1,
                rows,
                loads,
                float_dot,
                short_block_loads: tile.short_block_loads(&problem, &types),
            };
            (consts, grid(tile))
        };
        let choices = Vec::from_iter(tiles::mul_mat_vec_q_moe_down(&problem, slots).into_iter().map(choice));
        let (shared_src0, shared_k) = (parts[1].argument(), shared.k());
        let shared_src1 = shared.quantized_src1(binder)?.data;
        let arguments =
            kernel::MulMatVecQSharedDown { src0, src1, dst, shape, batch, shared_src0, shared_src1, shared_k, chains };
        let work = together(work, shared.vec_q_work(shared.rows()));
        binder.push(binder.tunable(arguments, problem, &choices).costing(work))
    }
}
