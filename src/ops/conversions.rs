//! Remembers what scratch holds for matmuls, so that those with one `src1`, or with the same ids, share the launch that
//! converts or sorts it.

use crate::ggml::{Location, Tensor, Type};
use crate::memory::Scratch;
use std::ops::Range;

/// What a matmul's `src1` is converted to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// In tiles, if the blocks of a column are not 0. `spirv/quant/q8_1.h` describes both layouts.
    Q8_1 {
        column_blocks: u64,
    },
    F16(F16Form),
}

/// For the matrix units. `spirv/matmul/src1_f16.h` describes it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct F16Form {
    /// F16 or BF16.
    pub kind: Type,
    pub lane_values: u64,
    pub is_sorted: bool,
    /// Above 1, the columns are filters with so many pixels in each channel, and are stored pixel by pixel.
    pub window_pixels: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Converted {
    pub tensor: Tensor,
    pub form: Form,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Sorted {
    pub ids: Tensor,
    pub experts: u64,
    pub tile_columns: u64,
}

#[derive(Clone, Copy)]
struct Area {
    scratch: Scratch,
    holds: Option<Converted>,
}

/// There are two areas, since a kernel may read its `src1` from one while it writes the next matmul's to the other.
pub struct Conversions {
    newer: Area,
    older: Area,
    /// What [`Scratch::SharedActivations`] holds. Only a launch with two results writes there.
    second_result: Option<Converted>,
    sorted: Option<Sorted>,
}

impl Conversions {
    pub fn new() -> Self {
        let [newer, older] =
            [Scratch::Activations, Scratch::OtherActivations].map(|scratch| Area { scratch, holds: None });
        Self { newer, older, second_result: None, sorted: None }
    }

    /// The area for `wanted`, and whether it is there already. If not, the caller must have it written.
    pub fn claim(&mut self, wanted: Converted) -> (Scratch, bool) {
        if self.second_result == Some(wanted) {
            return (Scratch::SharedActivations, true);
        }
        if self.newer.holds != Some(wanted) {
            std::mem::swap(&mut self.newer, &mut self.older);
        }
        let is_there = self.newer.holds == Some(wanted);
        self.newer.holds = Some(wanted);
        (self.newer.scratch, is_there)
    }

    /// Says what [`Scratch::SharedActivations`] holds.
    pub fn set_second_result(&mut self, converted: Option<Converted>) {
        self.second_result = converted;
    }

    /// Whether the caller must sort these ids now. Columns in an earlier order are then of no more use.
    pub fn needs_sorting(&mut self, wanted: Sorted) -> bool {
        if self.sorted == Some(wanted) {
            return false;
        }
        self.sorted = Some(wanted);
        for area in [&mut self.newer, &mut self.older] {
            area.holds.take_if(|held| matches!(held.form, Form::F16(F16Form { is_sorted: true, .. })));
        }
        true
    }

    /// Forgets what was made from these bytes, which change.
    pub fn invalidate(&mut self, bytes: &Range<Location>) {
        self.newer.holds.take_if(|held| overlaps(&held.tensor, bytes));
        self.invalidate_all_but_newest(bytes);
    }

    /// For a launch that writes these bytes, and with them their converted form in the area that was claimed last.
    pub fn invalidate_all_but_newest(&mut self, bytes: &Range<Location>) {
        self.older.holds.take_if(|held| overlaps(&held.tensor, bytes));
        self.second_result.take_if(|held| overlaps(&held.tensor, bytes));
        self.sorted.take_if(|sorted| overlaps(&sorted.ids, bytes));
    }
}

fn overlaps(tensor: &Tensor, bytes: &Range<Location>) -> bool {
    let own = tensor.range();
    own.start < bytes.end && bytes.start < own.end
}
