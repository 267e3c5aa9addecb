//! Estimates a matmul's work, and cuts its rows into launches that stay short.

use super::*;
use crate::driver::Work;
use crate::ops::cost::{max_in_a_launch, product_of, repeated};

/// A launch takes whole multiples of this many rows, which are whole strips and whole tiles.
const ROW_STEP: u64 = 256;

/// The instructions that a kernel multiplies with.
#[derive(Clone, Copy)]
pub enum Arithmetic {
    Floats,
    /// Four multiplications in one instruction.
    Dp4a,
    MatrixUnits,
}

impl MulMat {
    /// For one row of the weights. A tile costs the same however few of its columns exist, and reads the row anew.
    pub(super) fn row_work(&self, arithmetic: Arithmetic, tile_columns: u64, sorted: Option<ExpertSort>) -> Work {
        let tiles = sorted.map_or(self.columns().div_ceil(tile_columns), |sorted| sorted.tiles) * self.matrices();
        let multiplications = product_of([tiles, tile_columns, self.k()]);
        let reading = Work { bytes: tiles.saturating_mul(self.src0.row_bytes()), ..Work::default() };
        match arithmetic {
            Arithmetic::Floats => Work { operations: multiplications, ..reading },
            Arithmetic::Dp4a => Work { operations: multiplications / 4, ..reading },
            Arithmetic::MatrixUnits => Work { matrix_operations: multiplications, ..reading },
        }
    }
}

/// The rows that each launch takes, with their work.
pub fn launches(weights: Weights, row_work: Work, device: DeviceProfile) -> Vec<(WeightPart, Work)> {
    let mut launches = Vec::new();
    for part in weights.parts() {
        let steps = max_in_a_launch(part.rows.div_ceil(ROW_STEP), repeated(row_work, ROW_STEP), &device);
        launches.extend(part.chunks(steps * ROW_STEP).map(|chunk| (chunk, repeated(row_work, chunk.rows))));
    }
    launches
}
