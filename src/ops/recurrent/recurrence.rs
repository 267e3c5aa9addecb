//! The one form that all layers with a matrix of state take: the arguments of `spirv/recurrence.cl`.

use super::*;
use crate::driver::Work;

const ITEMS: u64 = 128;
const LARGEST_KEY: u64 = 256;
/// The kernel's local memory.
const STAGED_FOURS: u64 = 1024;
const STAGED_ROWS: u64 = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    Delta,
    StateSpace,
    GatedLinear,
    Rwkv6,
    Rwkv7,
}

/// The inputs are indexed by (value, head, token, sequence).
pub struct Recurrence {
    pub rule: Rule,
    pub queries: Tensor,
    pub keys: Tensor,
    pub values: Tensor,
    pub decays: Tensor,
    pub rates: Option<Tensor>,
    pub probes: Option<Tensor>,
    pub refills: Option<Tensor>,
    /// Indexed by (column, row, head, sequence), with each head's matrix contiguous, transposed or not.
    pub states: Tensor,
    /// The state that each sequence starts from, if that is not its own.
    pub ids: Option<Tensor>,
    pub scale: f32,
    pub snapshots: Snapshots,
    /// The outputs, and then the snapshots.
    pub result: Tensor,
}

/// The states after each of the last tokens.
#[derive(Clone, Copy)]
pub struct Snapshots {
    pub count: u64,
    pub is_newest_last: bool,
}

impl Snapshots {
    /// Hosts that know only of the final state leave the count at zero.
    pub fn newest_first(count: u32) -> Self {
        Self { count: count.max(1).into(), is_newest_last: false }
    }
}

impl Recurrence {
    fn has_decay_vector(&self) -> bool {
        self.decays.shape[0] == self.keys.shape[0]
    }

    fn vectors(&self) -> impl Iterator<Item = Tensor> {
        let decays = Some(self.decays).filter(|_| self.has_decay_vector());
        [Some(self.queries), Some(self.keys), decays, self.probes, self.refills].into_iter().flatten()
    }

    /// The lanes that share a row.
    fn team(&self) -> u64 {
        (self.keys.shape[0].next_power_of_two() / 8).clamp(4, 16)
    }

    /// The fours that a lane has of a row.
    fn depth(&self) -> u64 {
        self.keys.shape[0].div_ceil(4 * self.team())
    }

    fn group_rows(&self) -> u64 {
        let team_rows = if self.depth() > 2 { 1 } else { 2 };
        team_rows * ITEMS / self.team()
    }

    fn groups(&self) -> [u64; 4] {
        let [rows, heads, _, sequences] = self.values.shape;
        [rows.div_ceil(self.group_rows()), heads, 1, sequences]
    }

    fn snapshot_values(&self) -> u64 {
        let [rows, heads, _, sequences] = self.values.shape;
        self.keys.shape[0] * rows * heads * sequences
    }

    pub fn into_operation(self) -> Selection<Operation> {
        let ([rows, heads, tokens, sequences], size) = (self.values.shape, self.keys.shape[0]);
        require(size <= LARGEST_KEY, "a head has more than 256 keys")?;
        require(rows * heads <= MAX_ITEMS, "there are too many rows")?;
        require_groups(self.groups())?;
        require(self.vectors().all(|vector| vector.has_contiguous_rows()), "the rows are not contiguous")?;
        let is_shared_evenly = |t: &Tensor| t.shape[2] == tokens && sequences.is_multiple_of(t.shape[3]);
        let expected =
            self.snapshot_values().saturating_mul(self.snapshots.count).saturating_add(self.values.elements());
        require(
            self.vectors().all(|vector| vector.shape[0] == size)
                && [self.queries, self.keys].iter().all(is_shared_evenly)
                && self.result.is_contiguous()
                && self.result.elements() == expected,
            "the shapes do not fit",
        )?;
        unfused(move |binder| self.bind(binder))
    }

    fn bind(&self, binder: &mut Binder) -> Result<()> {
        let ([rows, heads, tokens, sequences], size) = (self.values.shape, self.keys.shape[0]);
        let token_fours = self.vectors().count() as u64 * self.team() * self.depth();
        let staged_tokens = 1 << (STAGED_FOURS / token_fours).min(STAGED_ROWS / self.group_rows()).ilog2();

        let (first_snapshot, snapshot_bytes) = (4 * self.values.elements(), 4 * self.snapshot_values());
        let (newest, older) = match self.snapshots.is_newest_last {
            true => (first_snapshot + (self.snapshots.count - 1) * snapshot_bytes, -snapshot_bytes.cast_signed()),
            false => (first_snapshot, snapshot_bytes.cast_signed()),
        };
        let [column, row, ..] = self.states.strides;
        let are_states_wide =
            is_vectorizable(&self.states, 4) && (self.result.location + first_snapshot).is_multiple_of(16);

        let mut call = Call::new(Kernel::Recurrence)
            .constant(Constant::Mode, self.rule as u32)
            .constant(Constant::HasSecond, self.has_decay_vector())
            .constant(Constant::SourceWide, self.vectors().all(|vector| is_vectorizable(&vector, 4)))
            .constant(Constant::SecondWide, are_states_wide)
            .constant(Constant::KeySize, size)
            .constant(Constant::Depth, self.depth())
            .constant(Constant::Rows, self.group_rows())
            .constant(Constant::Columns, if tokens == 1 { 1u64 } else { staged_tokens });
        let required = [self.queries, self.keys, self.values, self.decays].map(Some);
        for tensor in required.iter().chain(&[self.rates, self.probes, self.refills, Some(self.states)]) {
            call = call.strided(binder.optional(tensor)?, optional_strides(tensor));
        }
        let [queries, keys] = [self.queries.shape, self.keys.shape];
        let call = call
            .pointer(binder.optional(&self.ids)?)
            .pointer(binder.output(&self.result)?)
            .value(newest)
            .value(older)
            .value([column, row, 4 * size * rows, 4 * size * rows * heads])
            .sizes([self.snapshots.count])
            .value(self.scale)
            .sizes([rows, tokens, rows * heads / self.decays.shape[1], self.states.shape[3]])
            .sizes([queries[1], sequences / queries[3], keys[1], sequences / keys[3]]);
        // Each value of the state takes up to eight operations a token, and moves once for each snapshot.
        let value_work = Work { operations: 8 * tokens, matrix_operations: 0, bytes: 4 + 4 * self.snapshots.count };
        let work = cost::repeated(value_work, self.snapshot_values());
        binder.push(group_for_each(call, self.groups(), ITEMS).costing(work))
    }
}
