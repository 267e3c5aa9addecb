//! The step of MUL_MAT and MUL_MAT_ID that converts `src1` for the matrix units, or computes it in that form.

use super::*;
use crate::ops::conversions::Form;
use kernel::src1_f16::STAGE_VALUES;

/// A tile loads whole cache lines past the last column, and stores nothing that it makes of them.
const OVERRUN_BYTES: u64 = kernel::mul_mat_xmx::MAX_COLUMNS * 64;
/// Columns of up to this many values get the smallest work-group.
const SHORT_COLUMN: u64 = 512;

/// What `src1_to_f16` wrote.
pub struct ConvertedSrc1 {
    pub values: kernel::Strided,
    /// For each column, the inverse of its gain.
    pub scales: DeviceSpan,
}

impl MulMat {
    /// Launches nothing if scratch still has the converted form.
    pub(super) fn src1_to_f16(
        &self,
        units: MatrixUnits,
        sorted: Option<ExpertSort>,
        binder: &mut Binder,
    ) -> Result<ConvertedSrc1> {
        let kind = if self.src0.kind == Type::BF16 { Type::BF16 } else { Type::F16 };
        // A lane reads a sub-block of quantized weights at once, or 16 bytes of floats.
        let lane_values = if self.src0.kind.is_quantized() { kernel::sub_block::SUB_BLOCK_VALUES } else { 8 };
        let all_columns = self.epilogue.dst.rows();
        let scale_bytes = (4 * all_columns).next_multiple_of(128);
        let column_bytes = 2 * self.k().next_multiple_of(STAGE_VALUES);

        let form = Form::F16 { kind, lane_values, is_sorted: sorted.is_some() };
        let bytes = scale_bytes + all_columns * column_bytes + OVERRUN_BYTES;
        let (scales, is_there) = binder.area_for(self.src1, form, bytes)?;
        let values = scales.after(scale_bytes);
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
                dst_type: kind,
                lane_values,
                sorted_by_expert: sorted.is_some(),
            };
            // The kernel's reduction has a lane for each sub-group.
            let group_size = if self.k() <= SHORT_COLUMN { 32 } else { units.lanes.pow(2).min(MAX_GROUP_SIZE) };
            binder.push(arguments.launch(consts, Grid::linear(all_columns, group_size)))?;
        }
        let matrix_bytes = self.columns() * column_bytes;
        let strides = [0, 0, matrix_bytes, matrix_bytes * self.src1.shape[2]];
        Ok(ConvertedSrc1 { values: kernel::Strided { data: values, strides }, scales })
    }
}
