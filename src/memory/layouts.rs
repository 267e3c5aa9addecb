//! Which bytes are reordered, and the changes from one layout to the other. `spirv/quant/block.h` describes both.
//!
//! A change is queued like any other work, so what was queued before it still sees the old layout. It bumps the epoch,
//! so no plan that was made before it runs after it.

use super::scratch::Area;
use super::{Addresses, Memory, Scratch};
use crate::config;
use crate::driver::DeviceSpan;
use crate::error::{Error, Result, if_room};
use crate::ggml::{Location, Tensor};
use crate::kernels::kernel::block::STRIP_ROWS;
use crate::kernels::{Call, Extent, Grid, Launcher, kernel};
use std::{collections::BTreeMap, ops::Range};
use tracing::debug;

/// The limit of the scratch that a change uses, unless one strip is larger.
const CHUNK_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Reordered,
    /// Something needs ggml's layout again and again, so reordering would go back and forth.
    StaysPlain,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    ToReordered,
    ToPlain,
}

/// Why bytes are needed in ggml's layout.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// The app reads them once. The next matmul may reorder them again.
    Read,
    /// The app overwrites every one of them.
    Overwrite,
    /// The app overwrites some of them.
    Change,
    /// A kernel reads or writes them, and will again when its graph repeats.
    InGraph,
}

#[derive(Default)]
pub struct Layouts {
    /// Whole tensors that do not overlap, by their first byte.
    tensors: BTreeMap<Location, (Tensor, State)>,
    /// The row gains of the reordered tensors that the matrix units have read, by their first byte.
    pub(super) gains: BTreeMap<Location, Area>,
}

/// The rows of a contiguous tensor that reordering touches: its whole strips.
pub(super) fn rows_in_strips(tensor: &Tensor) -> u64 {
    tensor.rows() / STRIP_ROWS * STRIP_ROWS
}

impl Layouts {
    fn overlapping(&self, range: &Range<Location>) -> impl Iterator<Item = (Tensor, State)> {
        let before_end = self.tensors.range(..range.end).rev().map(|(_, entry)| *entry);
        before_end.take_while(|(tensor, _)| !range.is_empty() && tensor.range().end > range.start)
    }

    pub(super) fn reordered_in(&self, range: &Range<Location>) -> Vec<Tensor> {
        self.overlapping(range).filter(|(_, state)| *state == State::Reordered).map(|(tensor, _)| tensor).collect()
    }

    fn has_any_in(&self, range: &Range<Location>) -> bool {
        self.overlapping(range).next().is_some()
    }

    pub(super) fn without_gains(&self) -> Self {
        Self { tensors: self.tensors.clone(), gains: BTreeMap::new() }
    }

    pub fn forget(&mut self, range: &Range<Location>) {
        self.tensors.retain(|start, _| !range.contains(start));
        self.gains.retain(|start, _| !range.contains(start));
    }

    /// The reordered tensor of which `view` is some rows, if it is read as reordered.
    pub fn reordered_around(&self, view: &Tensor) -> Option<Tensor> {
        let (whole, _) = self.overlapping(&view.range()).next()?;
        (self.reordered_rows(view) > 0).then_some(whole)
    }

    /// How many of the first rows of each of `view`'s matrices can be read as reordered. Zero unless the view has
    /// the reordered tensor's rows and starts each matrix at a strip.
    pub fn reordered_rows(&self, view: &Tensor) -> u64 {
        let range = view.range();
        let Some((whole, State::Reordered)) = self.overlapping(&range).next() else { return 0 };
        let (row_bytes, whole_range) = (whole.row_bytes(), whole.range());
        let same_rows = view.kind == whole.kind && view.shape[0] == whole.shape[0] && view.has_contiguous_rows();
        if !same_rows || view.strides[1] != row_bytes || range.start < whole_range.start || range.end > whole_range.end
        {
            return 0;
        }
        let offset = range.start - whole_range.start;
        if !view.used_strides(2).chain([offset]).all(|bytes| bytes.is_multiple_of(STRIP_ROWS * row_bytes)) {
            return 0;
        }
        let available = rows_in_strips(&whole).saturating_sub(offset / row_bytes);
        let is_one_matrix = view.rows() == view.shape[1];
        if is_one_matrix {
            return available.min(view.shape[1]);
        }
        // One count must hold for all the matrices, so they are reordered in full or not at all.
        if range.end - range.start <= available * row_bytes { view.shape[1] } else { 0 }
    }
}

impl Memory {
    /// The span of `range`, with every byte in it in ggml's layout.
    pub(super) fn resolve(&mut self, range: &Range<Location>, purpose: Use) -> Result<DeviceSpan> {
        let span = self.raw(range)?;
        if matches!(purpose, Use::Overwrite | Use::Change) {
            self.check_writable(range)?;
        }
        for tensor in self.layouts.reordered_in(range) {
            let is_covered = range.start <= tensor.location && tensor.range().end <= range.end;
            let is_replaced = purpose == Use::Overwrite && is_covered;
            if !is_replaced {
                debug!("restoring {tensor:?}");
                let scratch = self.room_to_restore(&tensor)?;
                self.change_layout(&tensor, scratch, Direction::ToPlain)?;
            }
            self.layouts.tensors.remove(&tensor.location);
            self.layouts.gains.remove(&tensor.location);
            if !is_replaced && purpose != Use::Read {
                self.layouts.tensors.insert(tensor.location, (tensor, State::StaysPlain));
            }
            self.note_change_of_tensors();
        }
        Ok(span)
    }

    /// Keeps the bytes that a graph writes from being reordered, by that graph or a later one.
    pub fn keep_plain(&mut self, written: &Tensor) -> Result<()> {
        self.resolve(&written.range(), Use::InGraph)?;
        if !self.layouts.has_any_in(&written.range()) {
            self.layouts.tensors.insert(written.location, (*written, State::StaysPlain));
        }
        Ok(())
    }

    /// Does nothing unless the tensor is a weight, plain, and free to change.
    pub(super) fn reorder(&mut self, tensor: &Tensor) -> Result<()> {
        // With several matrices, no strip may straddle two.
        let fits_strips = tensor.shape[1].is_multiple_of(STRIP_ROWS) || tensor.rows() == tensor.shape[1];
        let is_weight = tensor.is_persistent_leaf && tensor.kind.is_quantized() && tensor.is_contiguous();
        let is_aligned = tensor.location.is_multiple_of(16);
        if !(is_weight && fits_strips && rows_in_strips(tensor) > 0 && is_aligned) {
            return Ok(());
        }
        if self.layouts.has_any_in(&tensor.range()) {
            return Ok(());
        }
        let (_, buffer) = self.buffer(&tensor.range())?;
        if buffer.is_imported {
            return Ok(());
        }
        let state = match if_room(self.scratch_to_reorder(tensor))? {
            Some(None) => State::StaysPlain,
            Some(Some(scratch)) => {
                debug!("reordering {tensor:?}");
                self.change_layout(tensor, scratch, Direction::ToReordered)?;
                State::Reordered
            }
            None => {
                self.warn_once(
                    "neither the device nor the host has room to reorder weights, so they stay plain and slower",
                );
                debug!("no room to reorder {tensor:?}");
                State::StaysPlain
            }
        };
        self.layouts.tensors.insert(tensor.location, (*tensor, state));
        self.note_change_of_tensors();
        Ok(())
    }

    /// Nothing if the kernels for its format compute wrongly.
    fn scratch_to_reorder(&mut self, tensor: &Tensor) -> Result<Option<DeviceSpan>> {
        // The proof comes second, so that it finds the scratch at its full size.
        self.scratch(Scratch::Transfers, chunk_bytes(tensor))?;
        if config::get().self_check && !self.prove_reordering(tensor)? {
            return Ok(None);
        }
        self.scratch(Scratch::Transfers, chunk_bytes(tensor)).map(Some)
    }

    /// Restoring cannot be skipped, so it makes do with one strip at a time, and with the staging slots' memory.
    fn room_to_restore(&mut self, tensor: &Tensor) -> Result<DeviceSpan> {
        if let Some(scratch) = if_room(self.scratch(Scratch::Transfers, chunk_bytes(tensor)))? {
            return Ok(scratch);
        }
        self.staging.release();
        self.scratch(Scratch::Transfers, STRIP_ROWS * tensor.row_bytes())
    }

    /// The kernel cannot work in place, so each chunk of strips is first copied to `scratch`.
    fn change_layout(&mut self, tensor: &Tensor, scratch: DeviceSpan, direction: Direction) -> Result<()> {
        let strips = self.raw(&tensor.range())?.part(0, rows_in_strips(tensor) * tensor.row_bytes());
        for (offset, chunk) in strips.chunks(scratch.size()) {
            let call = reorder_call(tensor, chunk, scratch, direction);
            match self.gpu.copy(scratch, chunk).and_then(|()| self.kernels.run(call)) {
                Ok(()) => {}
                Err(error) if offset == 0 => return Err(error),
                Err(error) => return Err(Error::Faulty(format!("{tensor:?} is left in two layouts: {error}"))),
            }
        }
        Ok(())
    }
}

/// Fills `dst` with strips that have this tensor's rows.
pub(super) fn reorder_call(tensor: &Tensor, dst: DeviceSpan, src: DeviceSpan, direction: Direction) -> Call {
    let consts = kernel::ReorderConsts { format: tensor.kind, to_reordered: direction == Direction::ToReordered };
    let extent = Extent([STRIP_ROWS, tensor.blocks()[0], dst.size() / (STRIP_ROWS * tensor.row_bytes()), 1]);
    kernel::Reorder { src, dst, extent }.launch(consts, Grid::of_items(extent.count()))
}

fn chunk_bytes(tensor: &Tensor) -> u64 {
    let strip_bytes = STRIP_ROWS * tensor.row_bytes();
    (CHUNK_BYTES / strip_bytes).clamp(1, tensor.rows() / STRIP_ROWS) * strip_bytes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ggml::Type;

    const ROW: u64 = 68;

    fn q8_0(shape: [u64; 4], first_row: u64) -> Tensor {
        Tensor::contiguous(Type(8), shape, 4096 + first_row * ROW)
    }

    #[test]
    fn only_views_that_start_at_a_strip_are_read_as_reordered() {
        let whole = q8_0([64, 70, 1, 1], 0);
        let layouts = Layouts { tensors: [(whole.location, (whole, State::Reordered))].into(), ..Layouts::default() };
        for (view, rows) in [
            (whole, 64),
            (q8_0([64, 5, 1, 1], 16), 5),
            (q8_0([64, 22, 1, 1], 48), 16),
            (q8_0([64, 32, 2, 1], 0), 32),
            (q8_0([64, 6, 1, 1], 64), 0),
            (q8_0([64, 16, 1, 1], 3), 0),
            (q8_0([64, 35, 2, 1], 0), 0),
            (q8_0([128, 16, 1, 1], 0), 0),
            (q8_0([64, 80, 1, 1], 0), 0),
            (Tensor { shape: [32, 16, 1, 1], ..whole }, 0),
        ] {
            assert_eq!(layouts.reordered_rows(&view), rows, "{view:?}");
        }
    }
}
