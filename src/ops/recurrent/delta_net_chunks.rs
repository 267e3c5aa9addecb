//! GATED_DELTA_NET in prefill, a chunk of tokens at a time. `spirv/recurrent/chunk_coefficients.h` has the formulas.

use super::recurrence::BoundStates;
use super::*;
use crate::driver::{DeltaNetChunks, DeviceProfile};
use crate::kernels::kernel::RecurrenceRule;
use crate::kernels::kernel::chunk_coefficients::{CHUNK_TOKENS, COEFFICIENT_BYTES};
use crate::kernels::kernel::delta_net_chunks::{MAX_LANE_VECTORS, TEAM_LANES, TEAM_ROWS};
use crate::memory::Scratch;

/// The kernel divides its prefetches among this many items.
const GROUP_SIZE: u64 = 128;
const GROUP_ROWS: u64 = GROUP_SIZE / TEAM_LANES * TEAM_ROWS;
/// A team's lanes have four of these columns each.
const TEAM_COLUMNS: u64 = 4 * TEAM_LANES;
/// With fewer, chunks would not pay for their second launch.
const MIN_PACKED_TOKENS: u64 = 16;
/// This also keeps the index of an output within 32 bits.
const MAX_COEFFICIENT_BYTES: u64 = 256 << 20;

impl Recurrence {
    fn chunks(&self, n_snapshots: u64) -> kernel::Chunks {
        let n_packed_tokens = self.v.shape[2].saturating_sub(n_snapshots - 1);
        kernel::Chunks { n_chunks: n_packed_tokens.div_ceil(CHUNK_TOKENS) + n_snapshots - 1, n_packed_tokens }
    }

    /// The chunks of all heads and sequences.
    fn all_chunks(&self, chunks: kernel::Chunks) -> Extent {
        Extent([1, self.v.shape[1], chunks.n_chunks, self.v.shape[3]])
    }

    /// How the device would take this in chunks, if it suits them.
    pub(super) fn in_chunks_on(&self, device: &DeviceProfile, snapshots: &Tensor) -> Option<DeltaNetChunks> {
        let chunks = self.chunks(snapshots.shape[2]);
        let has_short_offsets = |input: &Tensor| input.strides[2].saturating_mul(input.shape[2]) <= MAX_ITEMS;
        let suits = self.rule == RecurrenceRule::DeltaNet
            && !self.has_decay_vector()
            && self.key_size().is_multiple_of(TEAM_COLUMNS)
            && self.key_size() <= MAX_LANE_VECTORS * TEAM_COLUMNS
            && self.are_inputs_vectorizable()
            && self.states.has_contiguous_rows()
            && [self.q, self.k, self.v].iter().all(has_short_offsets)
            && self.v.has_contiguous_rows()
            && chunks.n_packed_tokens >= MIN_PACKED_TOKENS
            && self.all_chunks(chunks).count() <= MAX_COEFFICIENT_BYTES / COEFFICIENT_BYTES;
        device.delta_net_chunks.filter(|_| suits)
    }

    pub(super) fn bind_chunks(&self, form: DeltaNetChunks, states: BoundStates, binder: &mut Binder) -> Result<()> {
        let ([n_rows, n_heads, n_tokens, n_sequences], key_size) = (self.v.shape, self.key_size());
        let (q, k, broadcast) = (binder.strided(&self.q)?, binder.strided(&self.k)?, self.broadcast());
        let chunks = self.chunks(states.snapshots.count);
        let extent = self.all_chunks(chunks);
        let coefficients = binder.scratch(Scratch::Coefficients, extent.count() * COEFFICIENT_BYTES)?;

        let ((decay, rate, chains), norms) = (self.bind_gates(binder)?, self.fused.norm_arguments());
        let arguments = kernel::DeltaNetCoefficients {
            q,
            k,
            decay,
            rate,
            broadcast,
            dst: coefficients,
            chunks,
            scale: self.scale,
            extent,
            qk_eps: norms.eps,
            qk_factors: norms.factors,
            chains,
        };
        let consts =
            kernel::DeltaNetCoefficientsConsts { key_size, normalizes_qk: norms.are_there, qk_norm_kind: norms.kind };
        let groups = extent.count().div_ceil(GROUP_SIZE / binder.device.sub_group);
        binder.push(arguments.launch(consts, Grid::linear(groups, GROUP_SIZE)))?;

        let groups = Extent([n_rows / GROUP_ROWS, n_heads, 1, n_sequences]);
        let arguments = kernel::DeltaNetChunks {
            q,
            k,
            v: binder.strided(&self.v)?,
            broadcast,
            coefficients,
            states: states.initial,
            choice: states.choice,
            dst: binder.span(&self.outputs())?,
            snapshots: states.snapshots,
            chunks,
            n_tokens,
            groups,
        };
        let consts = kernel::DeltaNetChunksConsts { key_size, read_ahead: form.reads_ahead };
        binder.push(arguments.launch(consts, Grid::linear(groups.count(), GROUP_SIZE)).costing(self.work()))
    }
}
