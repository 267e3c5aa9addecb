//! MUL_MAT and MUL_MAT_ID in F32, for whatever the other kernels do not take: any weights, with any strides.

use super::cost::{Arithmetic, launches};
use super::mul_mat_vec_q::whole_weights;
use super::*;
use crate::ops::cost::repeated;

/// A router has few results for the tiles of `mul_mat_f`, and a gate few rows. Up to these numbers, they are better
/// taken a few columns at a time.
const MAX_SMALL_RESULTS: u64 = 8192;
const MAX_SMALL_ROWS: u64 = 16;

impl MulMat {
    pub(super) fn is_small(&self) -> bool {
        self.ids.is_none() && (self.rows() <= MAX_SMALL_ROWS || self.epilogue.dst.elements() <= MAX_SMALL_RESULTS)
    }

    pub(super) fn bind_vec_f(&self, weights: Weights, binder: &mut Binder) -> Result<()> {
        let columns = self.columns().min(MAX_VEC_COLUMNS);
        let row_work = self.row_work(Arithmetic::Floats, columns, None);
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
                columns,
            };
            let grid = Grid::new(problem.groups(tile.rows, columns), tile.group_size);
            binder.push(arguments.launch(consts, grid).costing(work))?;
        }
        Ok(())
    }

    pub(super) fn bind_f(&self, weights: Weights, binder: &mut Binder) -> Result<()> {
        use kernel::mul_mat_f::TILE_SIDE;
        let sorted = self.sort_by_expert(TILE_SIDE, binder)?;
        let row_work = self.row_work(Arithmetic::Floats, TILE_SIDE, sorted);
        let output = Output::of(&self.epilogue, binder)?;
        for (part, work) in launches(weights, row_work, binder.device) {
            let problem = self.problem(part, sorted, binder.device);
            let k_splits = tiles::mul_mat_f_k_splits(&problem);
            let SplitK { output: Output { chains, dst }, shape, reduction } =
                SplitK::bind(k_splits, output.starting_at(part.first_row), self.shape_argument(part.rows), binder)?;
            let arguments = kernel::MulMatF {
                src0: part.argument(),
                src1: binder.strided(&self.src1)?,
                dst,
                chains,
                shape,
                batch: self.batch_argument(binder)?,
                sorted: ExpertSort::argument(sorted),
                k_splits,
            };
            let consts = kernel::MulMatFConsts {
                src0_type: self.src0.kind,
                src0_vectorized: is_vectorizable(&self.src0, 8),
                src1_type: self.src1.kind,
                src1_vectorized: is_vectorizable(&self.src1, 8),
                sorted_by_expert: sorted.is_some(),
            };
            let [row_tiles, column_tiles, matrices] = problem.groups(TILE_SIDE, TILE_SIDE);
            let grid = Grid::new([row_tiles, column_tiles, matrices * k_splits], tiles::mul_mat_f_group_size(&problem));
            binder.push(arguments.launch(consts, grid).costing(work))?;
            if let Some(reduction) = reduction {
                binder.push(reduction)?;
            }
        }
        Ok(())
    }
}
