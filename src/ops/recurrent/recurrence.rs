//! The one form that GATED_DELTA_NET, SSM_SCAN, GATED_LINEAR_ATTN, RWKV_WKV6 and RWKV_WKV7 all take.
//! `spirv/recurrent/recurrence.cl` gives their formulas.

use super::token_by_token::MAX_KEY_SIZE;
use super::*;
use crate::driver::Work;
use crate::kernels::Chains;
use crate::kernels::kernel::{NormKind, OptionalStrided, RecurrenceRule, SnapshotLayout, StateChoice};
use crate::memory::Scratch;

/// The scratch that several sequences may take to be updated in place.
const MAX_DISPLACED_BYTES: u64 = 64 << 20;

/// All tensors but `ids` are F32. The inputs are indexed by (element, head, token, sequence).
#[derive(Clone)]
pub struct Recurrence {
    pub rule: RecurrenceRule,
    pub q: Tensor,
    pub k: Tensor,
    pub v: Tensor,
    pub decay: Tensor,
    pub rate: Option<Tensor>,
    pub probe: Option<Tensor>,
    pub refill: Option<Tensor>,
    /// Indexed by (column, row, head, sequence), with each head's matrix contiguous, transposed or not.
    pub states: Tensor,
    /// The state that each sequence starts from, if that is not its own.
    pub ids: Option<Tensor>,
    pub scale: f32,
    pub snapshots: Snapshots,
    /// The outputs, and then the snapshots.
    pub dst: Tensor,
    pub fused: Fused,
}

/// What other nodes would have done.
#[derive(Clone, Default)]
pub struct Fused {
    /// Of q and then of k, which are then the norms' sources.
    pub qk_norms: Option<[QkNorm; 2]>,
    /// These compute the rate and the decay, which are then not stored.
    pub rate: Option<Chain>,
    pub decay: Option<Chain>,
    /// Gets the snapshots in place of `dst`: (a sequence's state, sequences, snapshots).
    pub snapshots_dst: Option<Tensor>,
}

/// What a kernel gets of [`Fused::qk_norms`].
pub(super) struct NormArguments {
    pub are_there: bool,
    pub kind: NormKind,
    pub eps: [f32; 2],
    pub factors: [f32; 2],
}

impl Fused {
    pub(super) fn norm_arguments(&self) -> NormArguments {
        let norms = self.qk_norms.unwrap_or([QkNorm { kind: NormKind::Rms, eps: 0.0, factor: 0.0 }; 2]);
        let (eps, factors) = (norms.map(|norm| norm.eps), norms.map(|norm| norm.factor));
        NormArguments { are_there: self.qk_norms.is_some(), kind: norms[0].kind, eps, factors }
    }
}

/// The arguments of `spirv/recurrent/states.h`.
pub(super) struct BoundStates {
    pub initial: kernel::Strided,
    pub choice: StateChoice,
    pub snapshots: SnapshotLayout,
}

/// A norm of each head, times a factor.
#[derive(Clone, Copy)]
pub struct QkNorm {
    pub kind: NormKind,
    pub eps: f32,
    pub factor: f32,
}

/// The states after each of the last tokens.
#[derive(Clone, Copy)]
pub struct Snapshots {
    pub count: u64,
    pub is_newest_last: bool,
}

impl Snapshots {
    /// A ggml that knows only of the final state leaves the count at zero.
    pub fn newest_first(count: u32) -> Self {
        Self { count: count.max(1).into(), is_newest_last: false }
    }
}

impl Recurrence {
    pub(super) fn key_size(&self) -> u64 {
        self.k.shape[0]
    }

    pub fn has_decay_vector(&self) -> bool {
        self.decay.shape[0] == self.key_size()
    }

    /// The inputs that have a value for each column of the state.
    pub(super) fn column_inputs(&self) -> impl Iterator<Item = Tensor> {
        let decay = self.has_decay_vector().then_some(self.decay);
        [Some(self.q), Some(self.k), decay, self.probe, self.refill].into_iter().flatten()
    }

    pub(super) fn are_inputs_vectorizable(&self) -> bool {
        self.column_inputs().all(|input| is_vectorizable(&input, 4))
    }

    pub(super) fn are_states_vectorizable(&self, snapshots: &Tensor) -> bool {
        is_vectorizable(&self.states, 4) && snapshots.rows_align_to(16)
    }

    pub(super) fn broadcast(&self) -> kernel::QkBroadcast {
        let n_sequences = self.v.shape[3];
        kernel::QkBroadcast {
            n_q_heads: self.q.shape[1],
            sequences_per_q: n_sequences / self.q.shape[3],
            n_k_heads: self.k.shape[1],
            sequences_per_k: n_sequences / self.k.shape[3],
        }
    }

    pub(super) fn outputs(&self) -> Tensor {
        self.dst.with_shape([self.v.elements(), 1, 1, 1])
    }

    /// Of one snapshot of all heads and sequences.
    fn snapshot_elements(&self) -> u64 {
        let [n_rows, n_heads, _, n_sequences] = self.v.shape;
        self.key_size() * n_rows * n_heads * n_sequences
    }

    /// The part of `dst` that follows the outputs: (a sequence's state, sequences, snapshots).
    pub fn own_snapshots(&self) -> Tensor {
        let n_sequences = self.v.shape[3];
        let shape = [self.snapshot_elements() / n_sequences, n_sequences, self.snapshots.count, 1];
        Tensor { location: self.dst.location + 4 * self.v.elements(), ..self.dst.with_shape(shape) }
    }

    fn snapshot_layout(&self, snapshots: &Tensor, data: DeviceSpan) -> SnapshotLayout {
        let (count, [_, sequence_stride, snapshot_stride, _]) = (snapshots.shape[2], snapshots.strides);
        let (offset, step) = if self.snapshots.is_newest_last {
            ((count - 1) * snapshot_stride, -snapshot_stride.cast_signed())
        } else {
            (0, snapshot_stride.cast_signed())
        };
        // A head's matrix is transposed if the initial one is.
        let [column_stride, row_stride, ..] = self.states.strides;
        let head_bytes = 4 * self.key_size() * self.v.shape[0];
        SnapshotLayout { data, offset, step, strides: [column_stride, row_stride, head_bytes, sequence_stride], count }
    }

    /// Each element of the state takes up to eight operations a token, is read once, and is written for each snapshot.
    pub(super) fn work(&self) -> Work {
        let n_tokens = self.v.shape[2];
        let element_work = Work { operations: 8 * n_tokens, matrix_operations: 0, bytes: 4 + 4 * self.snapshots.count };
        cost::repeated(element_work, self.snapshot_elements())
    }

    pub fn into_operation(self) -> Selection<Operation> {
        let [n_rows, n_heads, n_tokens, n_sequences] = self.v.shape;
        require(self.key_size() <= MAX_KEY_SIZE, "a head has more than 256 keys")?;
        require(n_rows * n_heads <= MAX_ITEMS, "there are too many rows")?;
        require_groups(self.groups().0)?;
        require(self.column_inputs().all(|input| input.has_contiguous_rows()), "the rows are not contiguous")?;
        let broadcasts = |input: Tensor| input.shape[2] == n_tokens && n_sequences.is_multiple_of(input.shape[3]);
        let all_snapshots = self.snapshot_elements().saturating_mul(self.snapshots.count);
        require(
            self.column_inputs().all(|input| input.shape[0] == self.key_size())
                && broadcasts(self.q)
                && broadcasts(self.k)
                && self.dst.is_contiguous()
                && self.dst.elements() == all_snapshots.saturating_add(self.v.elements()),
            "the shapes do not fit",
        )?;
        Ok(Operation::Recurrence(self))
    }

    /// Gives the copies, and the first sequence's slot. There are none unless several sequences, which start from any
    /// slots of a cache, end in adjacent slots of it.
    fn copy_displaced_states(&self, snapshots: &Tensor, binder: &mut Binder) -> Result<Option<(DeviceSpan, u64)>> {
        let (states, [state_values, n_sequences, n_snapshots, _]) = (&self.states, snapshots.shape);
        let (pitch, bytes) = (states.strides[3], n_sequences * snapshots.row_bytes());
        let Some(ids) = self.ids.filter(|_| self.fused.snapshots_dst.is_some() && states.contains(snapshots)) else {
            return Ok(None);
        };
        let are_adjacent =
            snapshots.strides[1] == pitch && (n_snapshots == 1 || snapshots.strides[2] >= n_sequences * pitch);
        if !are_adjacent || !(2..=MAX_SEQUENCES).contains(&n_sequences) || bytes > MAX_DISPLACED_BYTES {
            return Ok(None);
        }
        let arguments = kernel::CopyDisplacedStates {
            states: binder.span(states)?,
            state_stride: pitch / 4,
            ids: binder.span(&ids)?,
            n_states: states.shape[3],
            first_slot: (snapshots.location - states.location) / pitch,
            copies: binder.scratch(Scratch::Partials, bytes)?,
            state_values,
        };
        let groups = state_values.div_ceil(MAX_GROUP_SIZE).min(binder.device.cores);
        let call =
            arguments.launch(kernel::CopyDisplacedStatesConsts {}, Grid::new([groups, n_sequences, 1], MAX_GROUP_SIZE));
        binder.push(call.costing(Work { bytes: 2 * bytes, ..Work::default() }))?;
        Ok(Some((arguments.copies, arguments.first_slot)))
    }

    fn bind_states(&self, snapshots: &Tensor, binder: &mut Binder) -> Result<BoundStates> {
        let is_alike = self.states.part(3, 0, 1).range().end - self.states.location == snapshots.row_bytes();
        let are_aligned = is_alike && are_slots_aligned(&self.states, 3, snapshots, 2);
        let displaced = if are_aligned { self.copy_displaced_states(snapshots, binder)? } else { None };
        let bound = BoundStates {
            initial: binder.strided(&self.states)?,
            choice: StateChoice {
                ids: binder.optional_span(&self.ids)?,
                n_states: self.states.shape[3],
                displaced: displaced.map(|(copies, _)| copies),
                displaced_stride: snapshots.row_bytes(),
                displaced_first_slot: displaced.map_or(0, |(_, first_slot)| first_slot),
            },
            snapshots: self.snapshot_layout(snapshots, binder.span(snapshots)?),
        };
        if are_aligned && (self.v.shape[3] == 1 || displaced.is_some()) {
            binder.may_overwrite(bound.initial.data, bound.snapshots.data);
        }
        Ok(bound)
    }

    /// The decay and the rate, and the chains that compute those of them that are not stored.
    pub(super) fn bind_gates(&self, binder: &mut Binder) -> Result<(OptionalStrided, OptionalStrided, Chains)> {
        let (Fused { rate, decay, .. }, empty) = (&self.fused, Chain::EMPTY);
        Ok((
            binder.optional_strided(&Some(self.decay).filter(|_| decay.is_none()))?,
            binder.optional_strided(&self.rate.filter(|_| rate.is_none()))?,
            binder.chains(&[rate, decay].map(|chain| chain.as_ref().unwrap_or(&empty)))?,
        ))
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        fits(self.column_inputs().all(|input| input.has_contiguous_rows()), "the rows are not contiguous")?;
        let have_kernel = |[q, k]: [QkNorm; 2]| q.kind == k.kind && q.kind != NormKind::Layer;
        fits(self.fused.qk_norms.is_none_or(have_kernel), "the norms have no kernel")?;
        let snapshots = self.fused.snapshots_dst.unwrap_or_else(|| self.own_snapshots());
        let states = self.bind_states(&snapshots, binder)?;
        match self.in_chunks_on(&binder.device, &snapshots) {
            Some(form) => self.bind_chunks(form, states, binder),
            None => self.bind_token_by_token(&snapshots, states, binder),
        }
    }
}
