//! GATED_DELTA_NET in prefill, a chunk of tokens at a time. `spirv/recurrent/chunk_coefficients.h` has the formulas.

use super::recurrence::BoundStates;
use super::*;
use crate::driver::{DeviceProfile, MatrixUnits};
use crate::kernels::kernel::RecurrenceRule;
use crate::kernels::kernel::chunk_coefficients::{CHUNK_TOKENS, COEFFICIENT_BYTES};
use crate::kernels::kernel::delta_net_chunks::{MAX_LANE_VECTORS, TEAM_LANES, TEAM_ROWS};
use crate::kernels::kernel::delta_net_xmx::TRADED_SUMS;
use crate::kernels::kernel::xmx_chunks::{SQUARE_VECTORS, XMX_CHUNK_TOKENS, XMX_COEFFICIENT_BYTES};
use crate::memory::Scratch;

/// On the vector engines, the kernel divides its prefetches among this many items.
const GROUP_SIZE: u64 = 128;
const GROUP_ROWS: u64 = GROUP_SIZE / TEAM_LANES * TEAM_ROWS;
/// A team's lanes have four of these columns each.
const TEAM_COLUMNS: u64 = 4 * TEAM_LANES;
/// With fewer, chunks would not pay for their second launch.
const MIN_PACKED_TOKENS: u64 = 16;
const MAX_COEFFICIENT_BYTES: u64 = 256 << 20;

/// Where a delta net's chunks are multiplied.
#[derive(Clone, Copy)]
pub(super) enum ChunkForm {
    VectorEngines,
    MatrixUnits { lanes: u64, tile_rows: u64 },
}

impl ChunkForm {
    fn tokens(self) -> u64 {
        match self {
            Self::VectorEngines => CHUNK_TOKENS,
            Self::MatrixUnits { .. } => XMX_CHUNK_TOKENS,
        }
    }

    fn coefficient_bytes(self) -> u64 {
        match self {
            Self::VectorEngines => COEFFICIENT_BYTES,
            Self::MatrixUnits { .. } => XMX_COEFFICIENT_BYTES,
        }
    }
}

impl Recurrence {
    fn chunks(&self, form: ChunkForm, n_snapshots: u64) -> kernel::Chunks {
        let n_packed_tokens = self.v.shape[2].saturating_sub(n_snapshots - 1);
        kernel::Chunks { n_chunks: n_packed_tokens.div_ceil(form.tokens()) + n_snapshots - 1, n_packed_tokens }
    }

    /// The chunks of all heads and sequences.
    fn all_chunks(&self, chunks: kernel::Chunks) -> Extent {
        Extent([1, self.v.shape[1], chunks.n_chunks, self.v.shape[3]])
    }

    /// How the device would take this in chunks, if it suits them.
    pub(super) fn in_chunks_on(&self, device: &DeviceProfile, snapshots: &Tensor) -> Option<ChunkForm> {
        let has_short_offsets = |input: &Tensor| input.strides[2].saturating_mul(input.shape[2]) <= MAX_ITEMS;
        let suits = self.rule == RecurrenceRule::DeltaNet
            && !self.has_decay_vector()
            && self.key_size().is_multiple_of(TEAM_COLUMNS)
            && self.key_size() <= MAX_LANE_VECTORS * TEAM_COLUMNS
            && self.are_inputs_vectorizable()
            && self.states.has_contiguous_rows()
            && [self.q, self.k, self.v].iter().all(has_short_offsets)
            && self.v.has_contiguous_rows()
            && 4 * self.v.elements() <= MAX_ITEMS;
        let on_matrix_units = device.matrix_units.filter(|_| self.are_states_vectorizable(snapshots));
        let forms = [
            on_matrix_units.map(|MatrixUnits { lanes, tile_rows, .. }| ChunkForm::MatrixUnits { lanes, tile_rows }),
            device.delta_net_chunks.and(Some(ChunkForm::VectorEngines)),
        ];
        forms.into_iter().flatten().find(|form| {
            let chunks = self.chunks(*form, snapshots.shape[2]);
            suits
                && chunks.n_packed_tokens >= MIN_PACKED_TOKENS
                && self.all_chunks(chunks).count() <= MAX_COEFFICIENT_BYTES / form.coefficient_bytes()
        })
    }

    pub(super) fn bind_chunks(&self, form: ChunkForm, states: BoundStates, binder: &mut Binder) -> Result<()> {
        let ([n_rows, n_heads, n_tokens, n_sequences], key_size) = (self.v.shape, self.key_size());
        let (q, k, broadcast) = (binder.strided(&self.q)?, binder.strided(&self.k)?, self.broadcast());
        let chunks = self.chunks(form, states.snapshots.count);
        let extent = self.all_chunks(chunks);
        let coefficients = binder.scratch(Scratch::Coefficients, extent.count() * form.coefficient_bytes())?;

        // The kernels of the two forms have the same parameters, but each has generated structs of its own.
        let ((decay, rate, chains), norms) = (self.bind_gates(binder)?, self.fused.norm_arguments());
        macro_rules! first_step {
            ($kernel:ident, $consts:ident, $grid:expr) => {{
                let (dst, scale, qk_eps, qk_factors) = (coefficients, self.scale, norms.eps, norms.factors);
                kernel::$kernel { q, k, decay, rate, broadcast, dst, chunks, scale, extent, qk_eps, qk_factors, chains }
                    .launch(
                        kernel::$consts { key_size, normalizes_qk: norms.are_there, qk_norm_kind: norms.kind },
                        $grid,
                    )
            }};
        }
        binder.push(match form {
            ChunkForm::VectorEngines => {
                let groups = extent.count().div_ceil(GROUP_SIZE / binder.device.sub_group);
                first_step!(DeltaNetCoefficients, DeltaNetCoefficientsConsts, Grid::linear(groups, GROUP_SIZE))
            }
            ChunkForm::MatrixUnits { .. } => {
                first_step!(
                    DeltaNetXmxCoefficients,
                    DeltaNetXmxCoefficientsConsts,
                    Grid::linear(extent.count(), key_size)
                )
            }
        })?;

        let (v, dst) = (binder.strided(&self.v)?, binder.span(&self.outputs())?);
        let BoundStates { initial: states, choice, snapshots } = states;
        macro_rules! second_step {
            ($kernel:ident, $consts:expr, $grid:expr, $group_rows:expr) => {{
                let groups = Extent([n_rows / $group_rows, n_heads, 1, n_sequences]);
                kernel::$kernel {
                    q,
                    k,
                    v,
                    broadcast,
                    coefficients,
                    states,
                    choice,
                    dst,
                    snapshots,
                    chunks,
                    n_tokens,
                    groups,
                }
                .launch($consts, $grid(groups.count()))
            }};
        }
        let call = match form {
            ChunkForm::VectorEngines => {
                let consts = kernel::DeltaNetChunksConsts { key_size };
                second_step!(DeltaNetChunks, consts, |groups| Grid::linear(groups, GROUP_SIZE), GROUP_ROWS)
            }
            ChunkForm::MatrixUnits { lanes, tile_rows } => {
                let most_rows = key_size / lanes * tile_rows;
                let stages_apart = 2 * n_rows / most_rows * n_heads * n_sequences <= binder.device.cores;
                let (group_rows, group_size) =
                    if stages_apart { (most_rows / 2, 3 * key_size) } else { (most_rows, 2 * key_size) };
                let squares = 3 * key_size / XMX_CHUNK_TOKENS + 2;
                let slm_bytes = 16 * SQUARE_VECTORS * squares + 2 * TRADED_SUMS * group_rows * 8 * 4;
                let grid = |groups| Grid { slm_arrays: [slm_bytes, 0, 0, 0], ..Grid::linear(groups, group_size) };
                second_step!(DeltaNetXmx, kernel::DeltaNetXmxConsts { key_size, stages_apart }, grid, group_rows)
            }
        };
        binder.push(call.costing(self.work()))
    }
}
