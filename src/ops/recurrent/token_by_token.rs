//! A [`Recurrence`] in the kernel that takes them all, one token after the other. `spirv/recurrent/recurrence.cl` says
//! how a group divides its rows among teams of lanes.

use super::recurrence::BoundStates;
use super::*;
use crate::kernels::kernel::recurrence::{
    MAX_LANE_VECTORS, MAX_LANE_VECTORS_FOR_TWO_ROWS, MAX_TEAM_LANES, SLM_ROW_INPUTS, SLM_VECTORS,
};

const GROUP_SIZE: u64 = 128;
const MIN_REGISTERS_TO_NORMALIZE_TILES: u64 = 128;
const MIN_TEAM_LANES: u64 = 4;
pub(super) const MAX_KEY_SIZE: u64 = 4 * MAX_LANE_VECTORS * MAX_TEAM_LANES;

impl Recurrence {
    /// The lanes that share a row. If possible, each gets few enough vectors that the team can take two rows.
    fn team_lanes(&self) -> u64 {
        let lane_columns = 4 * MAX_LANE_VECTORS_FOR_TWO_ROWS;
        (self.key_size().next_power_of_two() / lane_columns).clamp(MIN_TEAM_LANES, MAX_TEAM_LANES)
    }

    /// The `float4`s that a lane has of a row.
    fn lane_vectors(&self) -> u64 {
        self.key_size().div_ceil(4 * self.team_lanes())
    }

    fn group_rows(&self) -> u64 {
        let team_rows = if self.lane_vectors() > MAX_LANE_VECTORS_FOR_TWO_ROWS { 1 } else { 2 };
        team_rows * GROUP_SIZE / self.team_lanes()
    }

    /// The tokens that are staged at a time: in prefill, the largest power of two that SLM has room for.
    fn tile_tokens(&self) -> u64 {
        if self.v.shape[2] == 1 {
            return 1;
        }
        let token_vectors = self.column_inputs().count() as u64 * self.team_lanes() * self.lane_vectors();
        let room = (SLM_VECTORS / token_vectors).min(SLM_ROW_INPUTS / self.group_rows());
        1 << room.ilog2()
    }

    pub(super) fn groups(&self) -> Extent {
        let [n_rows, n_heads, _, n_sequences] = self.v.shape;
        Extent([n_rows.div_ceil(self.group_rows()), n_heads, 1, n_sequences])
    }

    pub(super) fn bind_token_by_token(
        &self,
        snapshots: &Tensor,
        states: BoundStates,
        binder: &mut Binder,
    ) -> Result<()> {
        let ([n_rows, n_heads, n_tokens, _], groups, norms) =
            (self.v.shape, self.groups(), self.fused.norm_arguments());
        let has_registers = self.tile_tokens() == 1 || binder.device.item_registers >= MIN_REGISTERS_TO_NORMALIZE_TILES;
        fits(!norms.are_there || has_registers, "the norms would spill")?;
        let (decay, rate, chains) = self.bind_gates(binder)?;
        let arguments = kernel::Recurrence {
            q: binder.strided(&self.q)?,
            k: binder.strided(&self.k)?,
            v: binder.strided(&self.v)?,
            decay,
            rate,
            probe: binder.optional_strided(&self.probe)?,
            refill: binder.optional_strided(&self.refill)?,
            states: states.initial,
            choice: states.choice,
            dst: binder.span(&self.outputs())?,
            snapshots: states.snapshots,
            scale: self.scale,
            n_rows,
            n_tokens,
            rows_per_rate: n_rows * n_heads / self.decay.shape[1],
            broadcast: self.broadcast(),
            groups,
            qk_eps: norms.eps,
            qk_factors: norms.factors,
            chains,
        };
        let consts = kernel::RecurrenceConsts {
            rule: self.rule,
            has_decay_vector: self.has_decay_vector(),
            inputs_vectorized: self.are_inputs_vectorizable(),
            states_vectorized: self.are_states_vectorizable(snapshots),
            key_size: self.key_size(),
            lane_vectors: self.lane_vectors(),
            group_rows: self.group_rows(),
            tile_tokens: self.tile_tokens(),
            normalizes_qk: norms.are_there,
            qk_norm_kind: norms.kind,
        };
        binder.push(arguments.launch(consts, Grid::linear(groups.count(), GROUP_SIZE)).costing(self.work()))
    }
}
