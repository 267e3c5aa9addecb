//! ARGSORT: each chunk of a row is sorted in SLM, and the chunks are then merged in pairs.

use super::*;

const CHUNK_LENGTH: u64 = kernel::rank::MAX_SLM_KEYS;
/// A key and an index.
const ENTRY_BYTES: u64 = 8;

#[derive(Clone)]
pub struct Argsort {
    pub(in crate::ops) src0: Tensor,
    /// For TOP_K it has shorter rows than `src0`, and gets only the first indices.
    pub(in crate::ops) dst: Tensor,
    pub(in crate::ops) is_descending: bool,
}

impl Argsort {
    pub fn select(node: &Node) -> Selection<Self> {
        require(node.parameters[0] <= 1, "the order is unknown")?;
        let [src0] = operands(node, 1, 1)?;
        require(src0.shape == node.result.shape, "the shapes differ")?;
        Self::new(src0, node.result, node.parameters[0] == 1)
    }

    pub(super) fn new(src0: Tensor, dst: Tensor, is_descending: bool) -> Selection<Self> {
        require(src0.kind == Type::F32 && dst.kind == Type::I32, "the types have no kernel")?;
        let fits = dst.shape[0] <= src0.shape[0] && dst.shape[1..] == src0.shape[1..];
        require(fits && dst.is_contiguous(), "the shapes do not fit")?;
        require_groups(Extent::in_vectors(src0.shape, CHUNK_LENGTH).0)?;
        Ok(Self { src0, dst, is_descending })
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let row_length = self.src0.shape[0];
        if row_length <= CHUNK_LENGTH {
            return self.sort_chunks(&Batch { first_row: 0, n_rows: self.src0.rows() }, None, binder);
        }
        let row_bytes = ENTRY_BYTES * row_length;
        for batch in batches(self.src0.rows(), 2 * row_bytes) {
            let entries = PingPong::new(binder, batch.n_rows * row_bytes)?;
            self.sort_chunks(&batch, Some(entries.written_by(0)), binder)?;
            self.merge_chunks(&batch, entries, binder)?;
        }
        Ok(())
    }

    /// Writes the entries to `sorted`, or without that the indices to `dst`.
    fn sort_chunks(&self, batch: &Batch, sorted: Option<DeviceSpan>, binder: &mut Binder) -> Result<()> {
        let row_length = self.src0.shape[0];
        let arguments = kernel::Argsort {
            src0: binder.strided(&self.src0)?,
            dst: binder.span(&self.dst)?,
            sorted,
            row_length,
            dst_row_length: self.dst.shape[0],
            first_row: batch.first_row,
            chunks: Extent::in_vectors(self.src0.shape, CHUNK_LENGTH),
        };
        // An item compares a pair of entries at a time.
        let group_size = if row_length <= 128 { 64 } else { 256 };
        let grid = Grid::linear(row_length.div_ceil(CHUNK_LENGTH) * batch.n_rows, group_size);
        binder.push(arguments.launch(kernel::ArgsortConsts { descending: self.is_descending }, grid))
    }

    /// Sorting the chunks was pass 0. Each further pass doubles the length of the sorted runs.
    fn merge_chunks(&self, batch: &Batch, entries: PingPong, binder: &mut Binder) -> Result<()> {
        let (row_length, dst_row_length) = (self.src0.shape[0], self.dst.shape[0]);
        let dst = binder.span(&self.dst)?.after(4 * batch.first_row * dst_row_length);
        let extent = Extent([row_length, batch.n_rows, 1, 1]);
        let last_pass = row_length.div_ceil(CHUNK_LENGTH).next_power_of_two().ilog2();
        for pass in 1..=last_pass {
            let arguments = kernel::ArgsortMerge {
                entries: entries.written_by(pass - 1),
                merged: (pass < last_pass).then_some(entries.written_by(pass)),
                dst,
                run_length: CHUNK_LENGTH << (pass - 1),
                dst_row_length,
                extent,
            };
            binder.push(arguments.launch(kernel::ArgsortMergeConsts {}, Grid::of_items(extent.count())))?;
        }
        Ok(())
    }
}
