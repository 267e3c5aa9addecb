//! The step of MUL_MAT and MUL_MAT_ID that converts `src1` for the matrix units, or computes it in that form.

use super::*;
use crate::ops::binder::F16Area;
use crate::ops::conversions::{Converted, F16Form, Form};

/// Columns of up to this many values get the smallest work-group.
const SHORT_COLUMN: u64 = 512;

/// What `src1_to_f16` wrote.
pub struct ConvertedSrc1 {
    pub values: kernel::Strided,
    /// For each column, the inverse of its gain.
    pub scales: DeviceSpan,
}

impl MulMat {
    fn f16_form(&self) -> F16Form {
        F16Form {
            kind: if self.src0.kind == Type::BF16 { Type::BF16 } else { Type::F16 },
            // A lane reads a sub-block of quantized weights at once, or 16 bytes of floats.
            lane_values: if self.src0.kind.is_quantized() { kernel::sub_block::SUB_BLOCK_VALUES } else { 8 },
            is_sorted: self.sorts_by_expert(),
            window_pixels: self.image.as_ref().map_or(0, |image| image.window_pixels()),
        }
    }

    /// The form of `src1` that the kernel which computes that could write too.
    pub(in crate::ops) fn converted_src1(&self, device: &DeviceProfile) -> Option<Converted> {
        let form = if self.matrix_units_on(device).is_none() {
            self.can_quantize_src1().then_some(Form::Q8_1 { column_blocks: self.q8_1_column_blocks(device) })
        } else {
            let is_one_matrix = self.ids.is_none() && self.matrices() == 1;
            (is_one_matrix && self.has_plain_operands()).then(|| Form::F16(self.f16_form()))
        };
        Some(Converted { tensor: self.src1, form: form? })
    }

    /// Launches nothing if scratch still has the converted form.
    pub(super) fn src1_to_f16(
        &self,
        units: MatrixUnits,
        sorted: Option<ExpertSort>,
        binder: &mut Binder,
    ) -> Result<ConvertedSrc1> {
        let (form, all_columns) = (self.f16_form(), self.epilogue.dst.rows());
        let (F16Area { scales, values, column_bytes }, is_there) = binder.f16_area(self.src1, form, all_columns)?;
        if !is_there {
            let are_vectors = |chain: &Chain| chain.is_vectorizable() && self.k().is_multiple_of(8);
            fits(self.prologue.as_ref().is_none_or(are_vectors), "an operand is not aligned")?;
            let src = Some(self.src1).filter(|_| self.prologue.is_none());
            let arguments = kernel::Src1ToF16 {
                src: binder.optional_strided(&src)?,
                chains: binder.chains(&Vec::from_iter(&self.prologue))?,
                sorted_order: sorted.map(|sorted| sorted.order),
                dst: values,
                scales,
                k: self.k(),
                n_columns: self.columns(),
                ne12: self.src1.shape[2],
                groups: Extent::of_rows(self.epilogue.dst.shape),
            };
            let consts = kernel::Src1ToF16Consts {
                src_type: self.src1.kind,
                vectorized: src.is_some_and(|src| is_vectorizable(&src, 8)),
                dst_type: form.kind,
                matrix_lanes: units.lanes,
                lane_values: form.lane_values,
                sorted_by_expert: sorted.is_some(),
                window_pixels: form.window_pixels,
            };
            let group_size = if self.k() <= SHORT_COLUMN { 32 } else { MAX_GROUP_SIZE };
            binder.push(arguments.launch(consts, Grid::linear(all_columns, group_size)))?;
        }
        let matrix_bytes = self.columns() * column_bytes;
        let strides = [0, 0, matrix_bytes, matrix_bytes * self.src1.shape[2]];
        Ok(ConvertedSrc1 { values: kernel::Strided { data: values, strides }, scales })
    }
}
