//! MUL_MAT and MUL_MAT_ID of quantized weights in prefill, on chips without matrix units.

use super::cost::{Arithmetic, launches};
use super::*;

impl MulMat {
    pub(super) fn bind_q(&self, weights: Weights, binder: &mut Binder) -> Result<()> {
        let tile_columns = tiles::expert_columns(self.batch(), self.experts()).min(kernel::mul_mat_q::MAX_COLUMNS);
        let sorted = self.sort_by_expert(tile_columns, binder)?;
        let src1 = self.quantized_src1(binder)?;
        let row_work = self.row_work(Arithmetic::Dp4a, tile_columns, sorted);
        let output = Output::of(&self.epilogue, binder)?;
        for (part, work) in launches(weights, row_work, binder.device) {
            let Output { chains, dst } = output.starting_at(part.first_row);
            let arguments = kernel::MulMatQ {
                src0: part.argument(),
                src1,
                dst,
                chains,
                shape: self.shape_argument(part.rows),
                batch: self.batch_argument(binder)?,
                sorted: ExpertSort::argument(sorted),
            };
            let (problem, mut choices) = (self.problem(part, sorted, binder.device), Vec::new());
            for tile in tiles::mul_mat_q(&problem) {
                let consts = kernel::MulMatQConsts {
                    sorted_by_expert: sorted.is_some(),
                    item_rows: tile.item_rows,
                    columns: tile.columns,
                };
                choices.push((consts, tile.grid(&problem)));
            }
            binder.push(binder.tunable(arguments, problem, &choices).costing(work))?;
        }
        Ok(())
    }
}
