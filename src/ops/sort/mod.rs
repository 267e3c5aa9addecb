//! ARGSORT and TOP_K, on rows of any length.

use super::*;
use crate::kernels::{Call, Constant, Extent, Kernel};
use crate::memory::Scratch;

/// What one group sorts: `MAX_RANKED` in `spirv/sort/rank.h`.
const SORTED_PART: u64 = 1024;
/// What one group selects from: `LONGEST_PART` in `spirv/top_k.cl`.
const SELECTED_PART: u64 = 8192;
/// TOP_K sorts rows up to this length, which is quicker than selecting.
const LONGEST_SORTED_FOR_TOP: u64 = 256;
/// Rows are taken in batches whose scratch stays below this, unless one row needs more.
const BATCH_BYTES: u64 = 64 << 20;

/// The result may have shorter rows than the source, and then holds the start of the order.
#[derive(Clone)]
pub struct Argsort {
    pub(super) source: Tensor,
    pub(super) result: Tensor,
    pub(super) is_descending: bool,
}

impl Argsort {
    pub fn select(node: &Node) -> Selection<Self> {
        require(node.parameters[0] <= 1, "the order is unknown")?;
        let [source] = operands(node, 1, 1)?;
        require(source.shape == node.result.shape, "the shapes differ")?;
        Self::new(source, node.result, node.parameters[0] == 1)
    }

    fn new(source: Tensor, result: Tensor, is_descending: bool) -> Selection<Self> {
        require(source.kind == Type::F32 && result.kind == Type::I32, "the types have no kernel")?;
        let fits = result.shape[0] <= source.shape[0] && result.shape[1..] == source.shape[1..];
        require(fits && result.is_contiguous(), "the shapes do not fit")?;
        require_groups(Extent::in_vectors(source.shape, SORTED_PART).0)?;
        Ok(Self { source, result, is_descending })
    }

    /// The first row and the number of rows of each batch.
    fn batches(&self, scratch_for_row: u64) -> impl Iterator<Item = (u64, u64)> + use<> {
        let rows = self.source.rows();
        let batch = BATCH_BYTES.checked_div(scratch_for_row).map_or(rows, |batch| batch.max(1));
        (0..rows).step_by(batch as usize).map(move |first| (first, batch.min(rows - first)))
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let (length, kept) = (self.source.shape[0], self.result.shape[0]);
        let (source, order) = (binder.input(&self.source)?, binder.output(&self.result)?);
        let parts = Extent::in_vectors(self.source.shape, SORTED_PART);
        let entry_bytes = if length > SORTED_PART { 8 * length } else { 0 };

        for (first_row, rows) in self.batches(2 * entry_bytes) {
            let half = rows * entry_bytes;
            let scratch = (half > 0).then(|| binder.scratch(Scratch::Partials, 2 * half)).transpose()?;
            let area = |turn: u32| scratch.map(|scratch| scratch.part(u64::from(turn % 2) * half, half));
            let call = Call::new(Kernel::Argsort)
                .constant(Constant::Mode, self.is_descending)
                .strided(source, self.source.strides)
                .pointer(order)
                .pointer(area(0))
                .sizes([length])
                .sizes([kept])
                .sizes([first_row])
                .extent(parts);
            binder.push(call.grid([parts.0[0] * rows, 1, 1], if length <= 128 { 64 } else { 256 }))?;

            let merges = parts.0[0].next_power_of_two().ilog2();
            for turn in 0..merges {
                let call = Call::new(Kernel::MergeRuns)
                    .pointer(area(turn))
                    .pointer(area(turn + 1).filter(|_| turn + 1 < merges))
                    .pointer(order.after(4 * first_row * kept))
                    .sizes([SORTED_PART << turn])
                    .sizes([kept]);
                binder.push(call.over(Extent([length, rows, 1, 1])))?;
            }
        }
        Ok(())
    }

    /// Rounds in which each part of a row keeps its best, until one part is left.
    fn bind_selection(&self, binder: &mut Binder) -> Result<()> {
        let wanted = self.result.shape[0];
        let (source, result) = (binder.input(&self.source)?, binder.output(&self.result)?);
        // Shorter parts keep more cores busy, but leave more for the next round.
        let part = if wanted <= 128 { SELECTED_PART / 2 } else { SELECTED_PART };
        let survivors = |length: u64| length / part * wanted + wanted.min(length % part);
        let list_bytes = if self.source.shape[0] > part { 4 * survivors(self.source.shape[0]) } else { 0 };

        for (first_row, rows) in self.batches(2 * list_bytes) {
            let (mut length, mut candidates, half) = (self.source.shape[0], None, rows * list_bytes);
            for turn in 0.. {
                let is_last = length <= SELECTED_PART;
                let (part, kept) = if is_last { (length, wanted) } else { (part, survivors(length)) };
                let chosen = match is_last {
                    true => result.after(4 * first_row * wanted),
                    false => binder.scratch(Scratch::Partials, 2 * half)?.part(turn % 2 * half, half),
                };
                let [_, a, b, c] = self.source.shape;
                let call = Call::new(Kernel::TopK)
                    .constant(Constant::Indexed, turn > 0)
                    .strided(source, self.source.strides)
                    .pointer(candidates)
                    .pointer(chosen)
                    .sizes([length, part, wanted, kept])
                    .sizes([first_row])
                    .extent(Extent([length.div_ceil(part), a, b, c]));
                binder.push(call.grid([length.div_ceil(part) * rows, 1, 1], 256))?;
                if is_last {
                    break;
                }
                (length, candidates) = (kept, Some(chosen));
            }
        }
        Ok(())
    }
}

/// ggml leaves the order of the result open.
pub fn top_k(node: &Node) -> Selection<Operation> {
    let [source] = operands(node, 1, 0)?;
    let sort = Argsort::new(source, node.result, true)?;
    let [length, wanted] = [source.shape[0], node.result.shape[0]];
    let selects = length > LONGEST_SORTED_FOR_TOP && (length <= SELECTED_PART || wanted <= SELECTED_PART / 2);
    unfused(move |binder| if selects { sort.bind_selection(binder) } else { sort.bind(binder) })
}
