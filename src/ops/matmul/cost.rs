//! What a product's launches have to do, and the rows of the weights that each takes.

use super::MulMat;
use super::routing::Routing;
use crate::driver::{DeviceProfile, Work};
use crate::kernels::Kernel;
use crate::memory::{WeightPart, Weights};
use crate::ops::cost::{most_in_a_launch, product_of, repeated};

/// A launch takes whole multiples of this many rows, which are whole strips and whole tiles.
const ROW_STEP: u64 = 256;

impl MulMat {
    /// For one row of the weights. A tile costs the same however few of its columns exist, and reads the row anew.
    pub(super) fn row_work(&self, kernel: Kernel, tile_columns: u64, routing: Option<Routing>) -> Work {
        let tiles = routing.map_or(self.columns().div_ceil(tile_columns), |routing| routing.tiles) * self.matrices();
        let multiplications = product_of([tiles, tile_columns, self.weights.shape[0]]);
        let reading = Work { bytes: tiles.saturating_mul(self.weights.row_bytes()), ..Work::default() };
        match kernel {
            Kernel::MatrixProduct => Work { matrix_operations: multiplications, ..reading },
            Kernel::MatVec | Kernel::MatMat => Work { operations: multiplications / 4, ..reading },
            _ => Work { operations: multiplications, ..reading },
        }
    }

    /// For a launch of `mat_vec` over this many rows, of this product's weights or of others like them.
    pub(super) fn vector_work(&self, rows: u64) -> Work {
        repeated(self.row_work(Kernel::MatVec, self.columns(), None), rows)
    }
}

/// The rows that each launch takes, with their work.
pub fn launches(weights: Weights, row_work: Work, device: DeviceProfile) -> impl Iterator<Item = (WeightPart, Work)> {
    let cut = move |part: WeightPart| {
        let steps = most_in_a_launch(part.rows.div_ceil(ROW_STEP), repeated(row_work, ROW_STEP), &device);
        part.chunks(steps * ROW_STEP)
    };
    weights.parts().flat_map(cut).map(move |part| (part, repeated(row_work, part.rows)))
}
