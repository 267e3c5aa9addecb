//! The ways in which each product kernel can divide its work, with the default for a device first.

use super::routing::Routing;
use super::{GluMulMat, MulMat};
use crate::driver::DeviceProfile;
use crate::ggml::Type;
use crate::kernels::kernel::{block::STRIP_ROWS, sub_block::SUB_BLOCK_VALUES};
use crate::kernels::{Call, LegacyTile};
use crate::memory::WeightPart;

/// As in `spirv/mat_mat_float.cl`.
pub const FLOAT_TILE: u64 = 64;

pub struct Tiling<'a> {
    pub product: &'a MulMat,
    pub rows: u64,
    pub is_reordered: bool,
    pub device: DeviceProfile,
    pub routing: Option<Routing>,
}

impl<'a> Tiling<'a> {
    pub fn new(product: &'a MulMat, part: WeightPart, device: DeviceProfile) -> Self {
        Self { product, rows: part.rows, is_reordered: part.is_reordered, device, routing: None }
    }

    pub fn offer(&self, call: Call, tiles: fn(&Self) -> Vec<LegacyTile>) -> Call {
        self.offer_these(call, tiles(self))
    }

    pub fn offer_these(&self, call: Call, tiles: Vec<LegacyTile>) -> Call {
        let (length, columns, matrices) =
            (self.product.weights.shape[0], self.product.columns(), self.product.matrices());
        // Prompts come in every length, and similar ones suit the same tile.
        let columns = if self.product.has_few_columns() { columns } else { columns.next_power_of_two() };
        call.choosing(format!("{length}x{}x{columns}x{matrices}", self.rows), tiles)
    }

    pub fn groups(&self, rows: u64, columns: u64) -> [u64; 3] {
        let column_tiles = self.routing.map_or(self.product.columns().div_ceil(columns), |routing| routing.tiles);
        [self.rows.div_ceil(rows), column_tiles, self.product.matrices()]
    }
}

pub fn default_first(default: LegacyTile, all: impl Iterator<Item = LegacyTile>) -> Vec<LegacyTile> {
    [default].into_iter().chain(all.filter(|tile| *tile != default)).collect()
}

pub fn mat_vec(tiling: &Tiling) -> Vec<LegacyTile> {
    vector_tiles(tiling, &[STRIP_ROWS, 2 * STRIP_ROWS], 1)
}

pub fn gated_mat_vec(tiling: &Tiling) -> Vec<LegacyTile> {
    vector_tiles(tiling, &[2 * GluMulMat::GROUP_ROWS], 2)
}

/// A group has one strip of each of a token's experts.
pub fn mixing_mat_vec(tiling: &Tiling) -> Vec<LegacyTile> {
    let ([_, _, experts, tokens], alone) = (tiling.product.result.shape, mat_vec(tiling)[0]);
    let tile = |slices: u64| LegacyTile {
        groups: [alone.groups[0], 1, tokens],
        items: STRIP_ROWS * experts * slices,
        ..alone
    };
    // Whole sub-groups of any width.
    let all = [1, 2, 4, 8]
        .map(tile)
        .into_iter()
        .filter(|tile| tile.items <= tiling.device.max_group_size && tile.items.is_multiple_of(32));
    let is_useful = |tile: &LegacyTile| {
        let fits_device = tile.items * tile.groups[0] * tokens <= tiling.device.cores * tiling.device.items_per_core;
        fits_device && tile.items <= experts * alone.items
    };
    let default = all.clone().rfind(is_useful).or(all.clone().next());
    default_first(default.expect("two slices for each expert fit"), all)
}

fn vector_tiles(tiling: &Tiling, group_rows: &[u64], operands: u64) -> Vec<LegacyTile> {
    let Tiling { product, device, .. } = tiling;
    let (length, block_values, columns) =
        (product.weights.shape[0], product.weights.kind.block_values(), product.columns());
    let tile = |rows, slices, depth| LegacyTile {
        groups: tiling.groups(rows / operands, columns),
        items: rows * slices,
        rows,
        columns,
        depth,
        ..LegacyTile::default()
    };
    // A slice has at least 128 values, or it would spend longer on the reduction than on its weights. A plain row's
    // slices are lanes of one sub-group.
    let useful = (length / block_values.max(128)).next_power_of_two().max(4);
    let most_slices =
        |rows: u64| useful.min(device.max_group_size / rows).min(if tiling.is_reordered { 32 } else { 16 });

    let filling = 1
        << (device.cores * device.items_per_core / (tiling.rows * operands * product.matrices()))
            .max(8 / operands)
            .ilog2();
    let slices = most_slices(group_rows[0]).min(if tiling.is_reordered { filling } else { 16 });
    // Enough loads in flight to cover memory's latency, as far as the registers go. With more columns, arithmetic
    // covers it. A long block decodes its scales once only if it is taken whole.
    let is_long = block_values > SUB_BLOCK_VALUES;
    let limits = device.item_limits;
    let units = if !is_long {
        limits.short_block_loads / columns
    } else if limits.q3_k_spills && product.weights.kind == Type::Q3_K {
        limits.long_block_loads / columns.pow(2)
    } else {
        (limits.long_block_loads / columns).min(8)
    };
    let deepest = |slices: u64| (length / slices).max(block_values) / SUB_BLOCK_VALUES;
    let depth = 1 << units.clamp(1, deepest(slices)).ilog2();

    let shapes = group_rows.iter().flat_map(|&rows| [2, 4, 8, 16, 32].map(|slices| (rows, slices)));
    let all = shapes.filter(|&(rows, slices)| slices <= most_slices(rows) && rows * slices >= 64).flat_map(
        |(rows, slices)| {
            let depths = [depth / 2, depth, depth * 2].into_iter();
            depths
                .filter(move |depth| (1..=deepest(slices).min(8)).contains(depth))
                .map(move |depth| tile(rows, slices, depth))
        },
    );
    let default = tile(group_rows[0], slices, depth);

    // A plain row's slices must fit in a sub-group, and the wider that is, the fewer registers an item has.
    let widths = device.other_sub_groups.iter().filter(|&&lanes| tiling.is_reordered || lanes >= slices);
    let other_widths = widths.map(|&lanes| LegacyTile { lanes, depth: (depth * 16 / lanes.max(16)).max(1), ..default });
    // The floats of a whole long block would spill.
    let in_floats = LegacyTile { float_dot: true, depth: depth.min(2), ..default };
    default_first(default, all.chain(other_widths).chain([in_floats]))
}

pub fn mat_mat(tiling: &Tiling) -> Vec<LegacyTile> {
    let tile = |(items, rows, columns)| LegacyTile {
        groups: tiling.groups(items * rows, columns),
        items,
        rows,
        columns,
        ..LegacyTile::default()
    };
    // Sorting has fixed an expert's columns.
    let fixed = tiling.routing.map(|routing| routing.tile_columns);
    let fits = |tile: &LegacyTile| {
        tile.rows * tile.columns <= tiling.device.item_registers / 2
            && fixed.is_none_or(|columns| columns == tile.columns)
    };
    // The largest tile that has the columns for it, and leaves work for every core.
    let suits = |tile: &LegacyTile| {
        tile.columns < 2 * tiling.product.columns() && tile.groups.iter().product::<u64>() >= 3 * tiling.device.cores
    };
    // Beside its sums, a row takes about 16 registers for its weights. With small registers two rows would spill.
    let has_room = |tile: &LegacyTile| tile.rows * (tile.columns + 16) <= tiling.device.item_registers * 3 / 4;
    let largest_first = [(128, 2, 32), (128, 2, 16), (128, 1, 32)].map(tile);
    let default = largest_first.into_iter().filter(fits).filter(has_room).find(suits);

    let all = [64, 128, 256]
        .into_iter()
        .flat_map(|items| [(1, 16), (1, 32), (2, 16), (2, 32)].map(|(rows, columns)| (items, rows, columns)));
    default_first(default.unwrap_or(tile((128, 1, fixed.unwrap_or(16)))), all.map(tile).filter(fits))
}

pub fn mat_vec_float(tiling: &Tiling) -> Vec<LegacyTile> {
    let (columns, sub_group) = (tiling.product.columns(), tiling.device.sub_group);
    // A few long rows, such as a router's, get a whole group each.
    let are_few =
        tiling.rows * tiling.product.matrices() * sub_group < tiling.device.cores * tiling.device.items_per_core / 4;
    let (items, rows) =
        if are_few && tiling.product.weights.shape[0] >= 1024 { (256, 1) } else { (128, 128 / sub_group) };
    vec![LegacyTile { groups: tiling.groups(rows, columns), items, rows, columns, ..LegacyTile::default() }]
}

pub fn mat_mat_float(tiling: &Tiling) -> Vec<LegacyTile> {
    vec![LegacyTile {
        groups: tiling.groups(FLOAT_TILE, FLOAT_TILE),
        items: 256,
        rows: 0,
        columns: 0,
        ..LegacyTile::default()
    }]
}
