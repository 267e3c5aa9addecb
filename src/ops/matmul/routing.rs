//! Sorts a batch's (slot, token) pairs by expert, on the device, so that one launch multiplies all the experts.

use super::MulMat;
use crate::driver::DeviceSpan;
use crate::error::Result;
use crate::kernels::{Call, Constant, Extent, Kernel};
use crate::memory::Scratch;
use crate::ops::Binder;

/// As in `spirv/sort_by_expert.cl`.
const MAX_EXPERTS: u64 = 1024;
const TILE_BYTES: u64 = 16;

/// What `sort_by_expert` wrote.
#[derive(Clone, Copy)]
pub struct Routing {
    /// The tiles, and after them the order.
    pub table: DeviceSpan,
    pub tiles: u64,
    pub tile_columns: u64,
}

impl Routing {
    pub fn order(&self) -> DeviceSpan {
        self.table.after(TILE_BYTES * self.tiles)
    }
}

impl MulMat {
    fn experts(&self) -> u64 {
        self.weights.shape[2]
    }

    pub(super) fn pairs(&self) -> u64 {
        self.result.shape[2] * self.result.shape[3]
    }

    /// Whether enough pairs share an expert that reading its weights once pays for the sorting.
    pub(super) fn is_grouped(&self) -> bool {
        let are_many = self.result.shape[3] > super::MAX_VECTOR_COLUMNS && self.pairs() >= 2 * self.experts();
        self.ids.is_some() && are_many && self.experts() <= MAX_EXPERTS
    }

    /// A tile that takes all the pairs of most experts.
    pub(super) fn expert_columns(&self) -> u64 {
        (self.pairs() * 5 / 4 / self.experts()).next_power_of_two().max(16)
    }

    /// Nothing unless the product is grouped. Products with the same ids share one sorting.
    pub(super) fn routing(&self, tile_columns: u64, binder: &mut Binder) -> Result<Option<Routing>> {
        let Some(ids) = self.ids.filter(|_| self.is_grouped()) else { return Ok(None) };
        // Each expert, and the ids that name none, may end with a tile that is not full.
        let tiles = self.pairs() / tile_columns + self.experts() + 1;
        let table = binder.scratch(Scratch::Routing, TILE_BYTES * tiles + 4 * self.pairs())?;
        if binder.needs_sorting(ids, self.experts(), tile_columns) {
            let call = Call::new(Kernel::SortByExpert)
                .constant(Constant::Columns, tile_columns)
                .strided(binder.input(&ids)?, ids.strides)
                .extent(Extent(ids.shape))
                .sizes([self.pairs(), self.experts(), tiles, 0])
                .pointer(table);
            binder.push(call.grid([1; 3], 512))?;
        }
        Ok(Some(Routing { table, tiles, tile_columns }))
    }
}
