//! The step of MUL_MAT_ID that sorts the (slot, token) pairs by expert, on the device, so that one launch multiplies
//! all the experts.

use super::*;
use crate::memory::Scratch;
use crate::ops::conversions::Sorted;
use kernel::sorted_pairs::EXPERT_TILE_BYTES;

const GROUP_SIZE: u64 = 512;

/// What `expert_sort` wrote.
#[derive(Clone, Copy)]
pub struct ExpertSort {
    /// An entry for each tile.
    table: DeviceSpan,
    /// The pairs' indices, in sorted order.
    pub order: DeviceSpan,
    pub tiles: u64,
    pub tile_columns: u64,
}

impl ExpertSort {
    /// Matmuls with the same ids share one launch.
    pub fn bind(ids: Tensor, n_experts: u64, n_pairs: u64, tile_columns: u64, binder: &mut Binder) -> Result<Self> {
        // Each expert, and the ids that name none, may end with a tile that is not full.
        let n_tiles = n_pairs / tile_columns + n_experts + 1;
        let table_bytes = EXPERT_TILE_BYTES * n_tiles;
        let scratch = binder.scratch(Scratch::Routing, table_bytes + 4 * n_pairs)?;
        let (table, order) = (scratch.part(0, table_bytes), scratch.after(table_bytes));
        if binder.conversions.needs_sorting(Sorted { ids, experts: n_experts, tile_columns }) {
            let arguments = kernel::ExpertSort {
                ids: binder.strided(&ids)?,
                ids_shape: Extent(ids.shape),
                n_pairs,
                n_experts,
                n_tiles,
                tiles: table,
                order,
            };
            binder.push(arguments.launch(kernel::ExpertSortConsts { tile_columns }, Grid::linear(1, GROUP_SIZE)))?;
        }
        Ok(Self { table, order, tiles: n_tiles, tile_columns })
    }

    pub fn argument(sorted: Option<Self>) -> kernel::SortedPairs {
        kernel::SortedPairs { tiles: sorted.map(|sorted| sorted.table), order: sorted.map(|sorted| sorted.order) }
    }
}
