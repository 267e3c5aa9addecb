//! MUL_MAT and MUL_MAT_ID in F32, for whatever the other kernels do not take: any weights, with any strides.

use super::cost::{Arithmetic, launches};
use super::mul_mat_vec_q::whole_weights;
use super::*;
use crate::ops::cost::repeated;

impl MulMat {
    pub(super) fn bind_vec_f(&self, weights: Weights, binder: &mut Binder) -> Result<()> {
        let row_work = self.row_work(Arithmetic::Floats, self.columns(), None);
        let row_work = repeated(row_work, 1 + u64::from(self.up.is_some()));
        let mut up = None;
        if let Some(tensor) = self.up {
            let is_alike = tensor.kind == self.src0.kind && tensor.strides == self.src0.strides;
            fits(is_alike && tensor.kind.is_float(), "gate and up are not floats of one layout")?;
            up = Some(whole_weights([tensor], binder)?[0]);
        }
        let output = Output::of(&self.epilogue, binder)?;
        for (part, work) in launches(weights, row_work, binder.device) {
            let Output { chains, dst } = output.starting_at(part.first_row);
            let problem = self.problem(part, None, binder.device);
            let tile = tiles::mul_mat_vec_f(&problem);
            let arguments = kernel::MulMatVecF {
                src0: part.argument(),
                up: up.map_or(part.argument().unread(), |up| up.with_rows_of(part).argument()),
                src1: binder.strided(&self.src1)?,
                dst,
                chains,
                shape: self.shape_argument(part.rows),
                batch: self.batch_argument(binder)?,
            };
            let consts = kernel::MulMatVecFConsts {
                src0_type: self.src0.kind,
                src0_vectorized: self.up.iter().chain([&self.src0]).all(|weights| is_vectorizable(weights, 8)),
                has_up: up.is_some(),
                src1_type: self.src1.kind,
                src1_vectorized: is_vectorizable(&self.src1, 8),
                rows: tile.rows,
                columns: self.columns(),
            };
            let grid = Grid::new(problem.groups(tile.rows, self.columns()), tile.group_size);
            binder.push(arguments.launch(consts, grid).costing(work))?;
        }
        Ok(())
    }

    pub(super) fn bind_f(&self, weights: Weights, binder: &mut Binder) -> Result<()> {
        use kernel::mul_mat_f::{TILE_ITEMS, TILE_SIDE};
        let sorted = self.sort_by_expert(TILE_SIDE, binder)?;
        let row_work = self.row_work(Arithmetic::Floats, TILE_SIDE, sorted);
        let output = Output::of(&self.epilogue, binder)?;
        for (part, work) in launches(weights, row_work, binder.device) {
            let Output { chains, dst } = output.starting_at(part.first_row);
            let arguments = kernel::MulMatF {
                src0: part.argument(),
                src1: binder.strided(&self.src1)?,
                dst,
                chains,
                shape: self.shape_argument(part.rows),
                batch: self.batch_argument(binder)?,
                sorted: ExpertSort::argument(sorted),
            };
            let consts = kernel::MulMatFConsts {
                src0_type: self.src0.kind,
                src0_vectorized: is_vectorizable(&self.src0, 8),
                src1_type: self.src1.kind,
                src1_vectorized: is_vectorizable(&self.src1, 8),
                sorted_by_expert: sorted.is_some(),
            };
            let groups = self.problem(part, sorted, binder.device).groups(TILE_SIDE, TILE_SIDE);
            binder.push(arguments.launch(consts, Grid::new(groups, TILE_ITEMS)).costing(work))?;
        }
        Ok(())
    }
}
