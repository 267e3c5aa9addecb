//! MUL_MAT and MUL_MAT_ID in prefill, on the matrix units: F16 or BF16 factors, and F32 sums.

use super::cost::{Arithmetic, launches};
use super::*;
use crate::memory::Scratch;

impl MulMat {
    pub(super) fn xmx_tile_columns(&self, units: MatrixUnits) -> u64 {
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
        let gains = self.row_gains(weights, 0, self.src0.rows(), binder)?;

        let row_work = self.row_work(Arithmetic::MatrixUnits, tile_columns, sorted);
        for (part, work) in launches(weights, row_work, binder.device) {
            let problem = self.problem(part, sorted, binder.device);
            let suits_2d_loads = match &self.image {
                Some(image) => image.suits_2d_loads(units.tile_rows),
                None => part.suits_2d_loads(),
            };
            let src0_2d_loads = units.attention.has_2d_loads && suits_2d_loads;
            let tiles = tiles::mul_mat_xmx(&problem, units, tile_columns, src0_2d_loads);
            let k_splits = tiles::k_splits(&problem, units, tiles[0]);
            let SplitK { output: Output { chains, dst }, shape, reduction } =
                SplitK::bind(k_splits, output.starting_at(part.first_row), self.shape_argument(part.rows), binder)?;
            let batch = self.batch_argument(binder)?;
            // The two kernels share most parameters and constants, but each has generated structs of its own.
            macro_rules! launched {
                ($kernel:ident { $($arguments:tt)* }, $consts:ident { $($constants:tt)* }) => {{
                    let arguments = kernel::$kernel {
                        src1: src1.values,
                        dst,
                        chains,
                        shape,
                        batch,
                        sorted: ExpertSort::argument(sorted),
                        src1_scales: src1.scales,
                        row_gains: kernel::OptionalStrided {
                            data: gains.map(|gains| gains.span.after(part.first_row)),
                            strides: gains.map_or([0; 4], |gains| gains.strides),
                        },
                        src0_abs_max,
                        k_splits,
                        $($arguments)*
                    };
                    let choice = |tile: &tiles::XmxTile| {
                        let consts = kernel::$consts {
                            sorted_by_expert: sorted.is_some(),
                            sub_group_rows: tile.sub_group_rows,
                            columns: tile.columns,
                            read_ahead: tile.reads_ahead,
                            src0_2d_loads: tile.src0_2d_loads,
                            $($constants)*
                        };
                        (consts, tile.grid(&problem, units, k_splits))
                    };
                    binder.tunable(arguments, problem, &tiles.iter().map(choice).collect::<Vec<_>>())
                }};
            }
            let call = match &self.image {
                Some(image) => launched!(
                    MulMatXmxPatches {
                        src0: kernel::Strided { data: weights.span, strides: [0; 4] },
                        layout: image.layout,
                        first_patch: part.first_row
                    },
                    MulMatXmxPatchesConsts {}
                ),
                None => launched!(
                    MulMatXmx { src0: part.argument() },
                    MulMatXmxConsts { src0_type: self.src0.kind, src0_vectorized: is_vectorizable(&self.src0, 8) }
                ),
            };
            binder.push(call.costing(work))?;
            if let Some(reduction) = reduction {
                binder.push(reduction)?;
            }
        }
        Ok(())
    }

    /// Floats have none. Those that are not kept go to scratch, from `first_row` on among the launch's `all_rows`.
    pub(super) fn row_gains(
        &self,
        weights: Weights,
        first_row: u64,
        all_rows: u64,
        binder: &mut Binder,
    ) -> Result<Option<RowGains>> {
        if !self.src0.kind.is_quantized() {
            return Ok(None);
        }
        if let Some(kept) = binder.memory.kept_gains(&self.src0)? {
            return Ok(Some(kept));
        }
        let span = binder.scratch(Scratch::Gains, all_rows)?.part(first_row, self.src0.rows());
        let (call, gains) = RowGains::measure(&self.src0, weights, span);
        binder.push(call)?;
        Ok(Some(gains))
    }
}
