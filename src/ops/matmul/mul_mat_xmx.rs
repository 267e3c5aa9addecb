//! MUL_MAT and MUL_MAT_ID in prefill, on the matrix units: F16 or BF16 factors, and F32 sums.

use super::cost::{Arithmetic, launches};
use super::*;
use crate::memory::Scratch;

impl MulMat {
    fn xmx_tile_columns(&self, units: MatrixUnits) -> u64 {
        let wanted = if self.sorts_by_expert() {
            tiles::expert_columns(self.batch(), self.experts())
        } else {
            self.columns().next_power_of_two()
        };
        wanted.min(units.max_columns)
    }

    /// With `src0_abs_max`, the weights are F16 that have been multiplied by the gain for that magnitude.
    pub(super) fn bind_xmx(
        &self,
        units: MatrixUnits,
        weights: Weights,
        output: Output,
        src0_abs_max: Option<DeviceSpan>,
        binder: &mut Binder,
    ) -> Result<()> {
        let tile_columns = self.xmx_tile_columns(units);
        let sorted = self.sort_by_expert(tile_columns, binder)?;
        let src1 = self.src1_to_f16(units, sorted, binder)?;
        let gains = if self.src0.kind.is_quantized() { Some(self.row_gains(weights, binder)?) } else { None };

        let row_work = self.row_work(Arithmetic::MatrixUnits, tile_columns, sorted);
        for (part, work) in launches(weights, row_work, binder.device) {
            let problem = self.problem(part, sorted, binder.device);
            let src0_2d_loads = units.attention.has_2d_loads && part.suits_2d_loads();
            let tiles = tiles::mul_mat_xmx(&problem, units, tile_columns, src0_2d_loads);
            let k_splits = tiles::k_splits(&problem, units, tiles[0]);
            let SplitK { output: Output { chains, dst }, shape, reduction } =
                SplitK::bind(k_splits, output.starting_at(part.first_row), self.shape_argument(part.rows), binder)?;
            let arguments = kernel::MulMatXmx {
                src0: part.argument(),
                src1: src1.values,
                dst,
                chains,
                shape,
                batch: self.batch_argument(binder)?,
                sorted: ExpertSort::argument(sorted),
                src1_scales: src1.scales,
                row_gains: kernel::OptionalStrided {
                    data: gains.map(|gains| gains.span.after(part.first_row)),
                    strides: gains.map_or([0; 4], |gains| gains.strides),
                },
                src0_abs_max,
                k_splits,
            };

            let mut choices = Vec::new();
            for tile in tiles {
                let consts = kernel::MulMatXmxConsts {
                    src0_type: self.src0.kind,
                    src0_vectorized: is_vectorizable(&self.src0, 8),
                    sorted_by_expert: sorted.is_some(),
                    sub_group_rows: tile.sub_group_rows,
                    columns: tile.columns,
                    read_ahead: tile.reads_ahead,
                    src0_2d_loads: tile.src0_2d_loads,
                };
                choices.push((consts, tile.grid(&problem, units, k_splits)));
            }
            binder.push(binder.tunable(arguments, problem, &choices).costing(work))?;
            if let Some(reduction) = reduction {
                binder.push(reduction)?;
            }
        }
        Ok(())
    }

    fn row_gains(&self, weights: Weights, binder: &mut Binder) -> Result<RowGains> {
        if let Some(kept) = binder.memory.kept_gains(&self.src0)? {
            return Ok(kept);
        }
        let span = binder.scratch(Scratch::Gains, self.src0.rows())?;
        let (call, gains) = RowGains::measure(&self.src0, weights, span);
        binder.push(call)?;
        Ok(gains)
    }
}

/// A matmul whose `src0` is no tensor of the graph, but F16 rows that an op has just written to scratch, multiplied by
/// the gain for `abs_max`. The result has contiguous rows, and may be a part of a wider matrix.
pub fn bind_scratch_weights(
    binder: &mut Binder,
    units: MatrixUnits,
    weights: Weights,
    abs_max: DeviceSpan,
    src1: Tensor,
    epilogue: Epilogue,
) -> Result<()> {
    // A matmul takes the distance between the columns of `dst` from the number of rows that `src0` claims to have.
    let src0 = Tensor::contiguous(Type::F16, [src1.shape[0], epilogue.dst.strides[1] / 4, 1, 1], 0);
    let chains = binder.chains(&[&epilogue.chain])?;
    let output = Output { chains, dst: binder.result_of(&chains, 0, &epilogue.dst)? };
    let matmul =
        MulMat { src0, up: None, src1, prologue: None, ids: None, epilogue, src1_precision: PRECISION_DEFAULT };
    matmul.bind_xmx(units, weights, output, Some(abs_max), binder)
}
