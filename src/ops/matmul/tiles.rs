//! How each matmul kernel divides its work. A function that gives several tiles has the default first, and then the
//! others that the tuner tries.
//!
//! The defaults are reasoned from the [`DeviceProfile`] and from Intel's machine code, not timed on an Intel GPU. With
//! a real card, `GGML_SYCL_TUNE=1 GGML_SYCL_DEBUG=1` prints each tile's time, from which these rules can be improved.
//! A tile's numbers decide the order of a sum, so changing them changes results in the last bits.

use super::ExpertSort;
use super::merged::MAX_MEMBERS;
use crate::driver::{DeviceProfile, MatrixUnits};
use crate::ggml::Type;
use crate::kernels::Grid;
use crate::kernels::kernel::block::STRIP_ROWS;
use crate::kernels::kernel::mul_mat::MAX_VEC_COLUMNS;
use crate::kernels::kernel::row_slice::MAX_LOADS;
use crate::kernels::kernel::src1_f16::STAGE_VALUES;
use crate::kernels::kernel::sub_block::SUB_BLOCK_VALUES;
use crate::kernels::kernel::vec_glu::GLU_ROWS;
use crate::kernels::kernel::{mul_mat_f, mul_mat_q, mul_mat_xmx};
use std::fmt;

/// What one launch multiplies.
#[derive(Clone, Copy)]
pub struct Problem {
    /// Of the weights.
    pub format: Type,
    pub is_reordered: bool,
    /// Whether it is for the `mul_mat_vec_xmx` kernels.
    pub is_narrow: bool,
    pub k: u64,
    pub rows: u64,
    /// How those rows are divided among merged matmuls. Each starts a new tile.
    pub member_rows: [u64; MAX_MEMBERS],
    pub columns: u64,
    pub matrices: u64,
    /// Sorting by expert has fixed the columns of a tile.
    pub sorted: Option<ExpertSort>,
    pub device: DeviceProfile,
}

impl Problem {
    /// The grid of work-groups that each compute this many rows and columns of `dst`.
    pub fn groups(&self, rows: u64, columns: u64) -> [u64; 3] {
        let column_tiles = self.sorted.map_or(self.columns.div_ceil(columns), |sorted| sorted.tiles);
        [self.row_tiles(rows), column_tiles, self.matrices]
    }

    fn row_tiles(&self, tile_rows: u64) -> u64 {
        self.member_rows.iter().map(|rows| rows.div_ceil(tile_rows)).sum()
    }

    fn lanes_are_rows(&self) -> bool {
        self.is_reordered || self.is_narrow
    }

    fn max_k_splits(&self, min_values: u64) -> u64 {
        if self.matrices > 1 || self.sorted.is_some() { 1 } else { (self.k / min_values).max(1) }
    }

    /// The work-items that the device runs at once.
    fn device_items(&self) -> u64 {
        self.device.cores * self.narrow_units().map_or(self.device.items_per_core, |units| units.narrow_items_per_core)
    }

    fn narrow_units(&self) -> Option<MatrixUnits> {
        self.device.matrix_units.filter(|_| self.is_narrow)
    }
}

/// The shape as the tuning file has it.
impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        // Prompts come in every length, and similar ones suit the same tile.
        let columns = if self.columns <= MAX_VEC_COLUMNS { self.columns } else { self.columns.next_power_of_two() };
        write!(out, "{}x{}x{columns}x{}", self.k, self.rows, self.matrices)
    }
}

fn default_first<T: PartialEq>(default: T, mut others: Vec<T>) -> Vec<T> {
    others.retain(|tile| *tile != default);
    others.insert(0, default);
    others
}

fn power_of_two_at_most(number: u64) -> u64 {
    1 << number.ilog2()
}

/// Prefill tiles have at least this many columns.
const MIN_TILE_COLUMNS: u64 = 16;

/// The columns of a tile that takes all the (slot, token) pairs of most experts: a quarter more than their mean.
pub fn expert_columns(pairs: u64, experts: u64) -> u64 {
    (pairs * 5 / 4 / experts).next_power_of_two().max(MIN_TILE_COLUMNS)
}

// Decode with quantized weights: `mul_mat_vec_q` and its fusions.

/// A work-group takes `rows` rows of weights, and cuts each into `slices`. An item takes one slice of one row.
#[derive(Clone, Copy, PartialEq)]
pub struct VecTile {
    pub rows: u64,
    slices: u64,
    /// The sub-blocks that an item loads before it uses any.
    pub loads: u64,
    /// Whether it multiplies in floats rather than with `dp4a`.
    pub float_dot: bool,
    sub_group_override: Option<u64>,
}

/// With fewer values, a slice would spend longer on the reduction than on its weights.
const MIN_SLICE_VALUES: u64 = 128;
/// However short a row is, it may have this many slices.
const SHORT_ROW_SLICES: u64 = 4;
/// However many rows there are, a row of `dst` has this many slices by default.
const MIN_DEFAULT_SLICES: u64 = 8;
const MAX_REORDERED_SLICES: u64 = 32;
/// The slices of a plain row are the lanes of one sub-group, on every chip.
const MAX_PLAIN_SLICES: u64 = 16;
/// In floats, more would spill.
const MAX_FLOAT_DOT_LOADS: u64 = 2;
/// With XMX, more short blocks than this gain nothing.
const NARROW_SHORT_BLOCK_LOADS: u64 = 4;
const MIN_VEC_GROUP_SIZE: u64 = 64;
/// The sub-group size that the profile's limits on loads are for.
const USUAL_SUB_GROUP: u64 = 16;
const WIDEST_SUB_GROUP: u64 = 32;

impl VecTile {
    fn new(rows: u64, slices: u64, loads: u64) -> Self {
        Self { rows, slices, loads, float_dot: false, sub_group_override: None }
    }

    fn group_size(self) -> u64 {
        self.rows * self.slices
    }

    /// The limit for the formats with short blocks among `types`, if the tile is for one with long blocks. Else 0.
    pub fn short_block_loads(self, problem: &Problem, types: &[Type]) -> u64 {
        match types.iter().find(|kind| kind.block_values() == SUB_BLOCK_VALUES) {
            Some(&format) if problem.format.block_values() > SUB_BLOCK_VALUES => {
                power_of_two_at_most(loads_in_registers(&Problem { format, ..*problem }).clamp(1, self.loads))
            }
            _ => 0,
        }
    }

    pub fn grid(self, groups: [u64; 3]) -> Grid {
        Grid { sub_group_override: self.sub_group_override, ..Grid::new(groups, self.group_size()) }
    }
}

pub fn mul_mat_vec_q(problem: &Problem) -> Vec<VecTile> {
    // On the matrix units, all the lanes of a sub-group share their blocks of `src1`.
    let rows = if problem.is_narrow { problem.device.sub_group } else { STRIP_ROWS };
    with_other_vec_tiles(problem, default_vec_tile(problem, rows, 1), &[rows, 2 * rows])
}

/// A work-group's rows are fixed: those of one Q8_1 block of `dst`, in both gate and up.
pub fn mul_mat_vec_q_glu(problem: &Problem) -> Vec<VecTile> {
    let rows = 2 * GLU_ROWS;
    with_other_vec_tiles(problem, default_vec_tile(problem, rows, 2), &[rows])
}

/// A work-group takes one strip of rows in each of a token's experts, and the experts share its slices.
pub fn mul_mat_vec_q_moe_down(problem: &Problem, used_experts: u64) -> Vec<VecTile> {
    let unfused = default_vec_tile(problem, STRIP_ROWS, 1);
    let (mut tiles, mut default) = (Vec::new(), None);
    for expert_slices in [1, 2, 4, 8] {
        let tile = VecTile { slices: used_experts * expert_slices, ..unfused };
        if tile.group_size() > problem.device.max_group_size || !tile.group_size().is_multiple_of(WIDEST_SUB_GROUP) {
            continue;
        }
        // The default has as many slices as the device runs at once, but no more than the unfused kernel.
        let items = problem.rows.next_multiple_of(STRIP_ROWS) * problem.matrices * expert_slices;
        if default.is_none() || (items <= problem.device_items() && expert_slices <= unfused.slices) {
            default = Some(VecTile { loads: tile.loads.min(problem.device.item_limits.default_loads), ..tile });
        }
        tiles.push(tile);
    }
    default_first(default.expect("two slices for each expert fit"), tiles)
}

/// `weights_per_row` is how many rows of weights go into one row of `dst`.
fn default_vec_tile(problem: &Problem, rows: u64, weights_per_row: u64) -> VecTile {
    let mut slices = max_slices(problem, rows);
    if problem.lanes_are_rows() {
        // More slices than fill the device would only add reductions.
        let filling = problem.device_items() / (problem.rows * weights_per_row * problem.matrices);
        slices = slices.min(power_of_two_at_most(filling.max(MIN_DEFAULT_SLICES / weights_per_row)));
    }
    let loads = loads_in_registers(problem).clamp(1, sub_blocks_in_slice(problem, slices));
    VecTile::new(rows, slices, power_of_two_at_most(loads))
}

fn max_slices(problem: &Problem, rows: u64) -> u64 {
    let slice_values = problem.format.block_values().max(MIN_SLICE_VALUES);
    let by_length = (problem.k / slice_values).next_power_of_two().max(SHORT_ROW_SLICES);
    let by_group_size = problem.device.max_group_size / rows;
    let by_layout = if problem.lanes_are_rows() { MAX_REORDERED_SLICES } else { MAX_PLAIN_SLICES };
    by_length.min(by_group_size).min(by_layout)
}

fn sub_blocks_in_slice(problem: &Problem, slices: u64) -> u64 {
    (problem.k / slices).max(problem.format.block_values()) / SUB_BLOCK_VALUES
}

/// Loads in flight hide memory's latency, as far as the registers go. With more columns, arithmetic hides it. Formats
/// with long blocks get more, since they decode a block's scales only once if it is loaded whole.
fn loads_in_registers(problem: &Problem) -> u64 {
    let limits = problem.device.item_limits;
    if let Some(units) = problem.narrow_units() {
        let (has_two_tiles, is_short) =
            (problem.columns > MAX_VEC_COLUMNS, problem.format.block_values() == SUB_BLOCK_VALUES);
        let loads = units.narrow_loads[usize::from(has_two_tiles)];
        if has_two_tiles && limits.narrow_spills.contains(&problem.format.name()) {
            loads / 2
        } else if is_short {
            loads.min(NARROW_SHORT_BLOCK_LOADS)
        } else {
            loads
        }
    } else if problem.format.block_values() == SUB_BLOCK_VALUES {
        limits.short_block_loads / problem.columns
    } else if limits.long_unpacking_spills && ["q3_k", "nvfp4"].contains(&problem.format.name()) {
        limits.long_block_loads / problem.columns.pow(2)
    } else {
        (limits.long_block_loads / problem.columns).min(MAX_LOADS)
    }
}

fn with_other_vec_tiles(problem: &Problem, default: VecTile, row_counts: &[u64]) -> Vec<VecTile> {
    let mut tiles = Vec::new();
    for &rows in row_counts {
        for slices in [2, 4, 8, 16, 32] {
            if slices > max_slices(problem, rows) || rows * slices < MIN_VEC_GROUP_SIZE {
                continue;
            }
            for loads in [default.loads / 2, default.loads, default.loads * 2] {
                if (1..=sub_blocks_in_slice(problem, slices).min(MAX_LOADS)).contains(&loads) {
                    tiles.push(VecTile::new(rows, slices, loads));
                }
            }
        }
    }
    if problem.is_narrow {
        return default_first(default, tiles);
    }
    for &sub_group in problem.device.other_sub_groups {
        if problem.is_reordered || default.slices <= sub_group {
            // The wider a sub-group is, the fewer registers each of its items has.
            let loads = (default.loads * USUAL_SUB_GROUP / sub_group.max(USUAL_SUB_GROUP)).max(1);
            tiles.push(VecTile { sub_group_override: Some(sub_group), loads, ..default });
        }
    }
    tiles.push(VecTile { float_dot: true, loads: default.loads.min(MAX_FLOAT_DOT_LOADS), ..default });
    default_first(VecTile { loads: best_loads(problem, default.loads), ..default }, tiles)
}

/// Some formats are faster with fewer loads than the registers hold.
fn best_loads(problem: &Problem, in_registers: u64) -> u64 {
    let stalls = problem.device.item_limits.long_unpacking_stalls && problem.is_reordered;
    match (problem.format.name(), problem.columns) {
        // Beside many columns, its look-up takes so many registers that Intel's compiler would wait for each load.
        ("iq4_xs", MAX_VEC_COLUMNS) => 1,
        ("q2_k" | "q3_k" | "iq1_s" | "iq1_m" | "iq4_nl" | "mxfp4", 1 | 2) if stalls => in_registers.div_ceil(2),
        ("iq3_s", 1) if stalls => in_registers.div_ceil(2),
        _ => in_registers.min(problem.device.item_limits.default_loads),
    }
}

// Decode with other weights, and small matmuls: `mul_mat_vec_f`.

pub struct VecFloatTile {
    pub rows: u64,
    pub group_size: u64,
}

/// Rows of this length have work for a whole work-group.
const LONG_ROW_VALUES: u64 = 1024;

/// A row has a sub-group. But a few long rows, such as a router's, would leave the device idle, and get a group each.
pub fn mul_mat_vec_f(problem: &Problem) -> VecFloatTile {
    let sub_group = problem.device.sub_group;
    let all_rows: u64 = problem.groups(1, MAX_VEC_COLUMNS).iter().product();
    if all_rows * sub_group <= problem.device_items() / 4 && problem.k >= LONG_ROW_VALUES {
        VecFloatTile { rows: 1, group_size: 256 }
    } else {
        VecFloatTile { rows: 128 / sub_group, group_size: 128 }
    }
}

// Prefill in floats: `mul_mat_f`.

/// A split of K has at least this many values.
const MIN_FLOAT_SPLIT_VALUES: u64 = 128;

/// The more sums an item has, the less it reads from SLM for each.
pub fn mul_mat_f_group_size(problem: &Problem) -> u64 {
    mul_mat_f::TILE_SIDE.pow(2) / problem.device.item_limits.mul_mat_f_sums
}

/// Into how many parts K is split, so that a matmul with few tiles, such as a router's, still fills the device.
pub fn mul_mat_f_k_splits(problem: &Problem) -> u64 {
    let groups: u64 = problem.groups(mul_mat_f::TILE_SIDE, mul_mat_f::TILE_SIDE).iter().product();
    let filling = problem.device.cores * problem.device.mul_mat_f_groups_per_core / groups;
    filling.clamp(1, problem.max_k_splits(MIN_FLOAT_SPLIT_VALUES))
}

// Prefill without matrix units: `mul_mat_q`.

/// An item computes `item_rows` rows for all of the work-group's columns.
#[derive(Clone, Copy, PartialEq)]
pub struct QTile {
    group_size: u64,
    pub item_rows: u64,
    pub columns: u64,
}

/// The default is the first of these that suits, and else the smallest tile.
const Q_TILES_BY_PREFERENCE: [QTile; 3] = [
    QTile { group_size: 128, item_rows: 2, columns: 32 },
    QTile { group_size: 128, item_rows: 2, columns: 16 },
    QTile { group_size: 128, item_rows: 1, columns: 32 },
];
/// Beside its sums, a row takes about this many registers for its weights.
const WEIGHT_REGISTERS: u64 = 16;
/// A larger tile must leave each core this many work-groups.
const MIN_GROUPS_PER_CORE: u64 = 3;

impl QTile {
    pub fn grid(self, problem: &Problem) -> Grid {
        Grid::new(problem.groups(self.group_size * self.item_rows, self.columns), self.group_size)
    }

    fn is_possible(self, problem: &Problem) -> bool {
        let sums_fit = self.item_rows * self.columns <= problem.device.item_registers / 2;
        sums_fit && problem.sorted.is_none_or(|sorted| sorted.tile_columns == self.columns)
    }

    fn suits(self, problem: &Problem) -> bool {
        let registers = self.item_rows * (self.columns + WEIGHT_REGISTERS);
        let is_mostly_used = self.columns < 2 * problem.columns;
        let fills_device = self.grid(problem).group_count() >= MIN_GROUPS_PER_CORE * problem.device.cores;
        self.is_possible(problem)
            && registers <= problem.device.item_registers * 3 / 4
            && is_mostly_used
            && fills_device
    }
}

pub fn mul_mat_q(problem: &Problem) -> Vec<QTile> {
    let min_columns = problem.sorted.map_or(MIN_TILE_COLUMNS, |sorted| sorted.tile_columns);
    let smallest = QTile { group_size: 128, item_rows: 1, columns: min_columns };
    let default = Q_TILES_BY_PREFERENCE.into_iter().find(|tile| tile.suits(problem)).unwrap_or(smallest);

    let mut tiles = Vec::new();
    for group_size in [64, 128, 256] {
        for item_rows in 1..=mul_mat_q::MAX_ITEM_ROWS {
            for columns in [MIN_TILE_COLUMNS, mul_mat_q::MAX_COLUMNS] {
                tiles.push(QTile { group_size, item_rows, columns });
            }
        }
    }
    tiles.retain(|tile| tile.is_possible(problem));
    default_first(default, tiles)
}

// Prefill on the matrix units: `mul_mat_xmx`.

/// A sub-group computes `sub_group_rows` rows for all of the work-group's columns.
#[derive(Clone, Copy, PartialEq)]
pub struct XmxTile {
    group_size: u64,
    pub sub_group_rows: u64,
    pub columns: u64,
    /// Whether it loads what it needs next while it multiplies, which takes registers.
    pub reads_ahead: bool,
    pub src0_2d_loads: bool,
}

/// From this many columns on, a sub-group takes the profile's `wide_tile_rows`.
const WIDE_TILE_COLUMNS: u64 = 64;
/// A split of K has at least this many values.
const MIN_SPLIT_VALUES: u64 = 4 * STAGE_VALUES;

impl XmxTile {
    fn sub_groups(self, units: MatrixUnits) -> u64 {
        self.group_size / units.lanes
    }

    pub fn grid(self, problem: &Problem, units: MatrixUnits, k_splits: u64) -> Grid {
        let [row_tiles, column_tiles, matrices] =
            problem.groups(self.sub_groups(units) * self.sub_group_rows, self.columns);
        Grid::new([row_tiles, column_tiles, matrices * k_splits], self.group_size)
    }
}

/// The sub-groups of a group share their reads of src1. So the wider a tile is the larger its group, as long as that
/// leaves few sub-groups without rows and no core without a group.
fn default_xmx_tile(problem: &Problem, units: MatrixUnits, columns: u64, src0_2d_loads: bool) -> XmxTile {
    let sub_group_rows = if columns >= WIDE_TILE_COLUMNS { units.wide_tile_rows } else { units.narrow_tile_rows };
    let smallest = XmxTile { group_size: 128, sub_group_rows, columns, reads_ahead: units.prefetches, src0_2d_loads };
    let suits = |tile: &XmxTile| {
        let tile_rows = tile.sub_groups(units) * sub_group_rows;
        let padded_rows = problem.row_tiles(tile_rows) * tile_rows;
        tile.group_size <= units.max_default_group_size.min(4 * columns)
            && padded_rows <= problem.rows * 9 / 8
            && tile.grid(problem, units, problem.max_k_splits(MIN_SPLIT_VALUES)).group_count() >= problem.device.cores
    };
    [512, 256].map(|group_size| XmxTile { group_size, ..smallest }).into_iter().find(suits).unwrap_or(smallest)
}

/// Tiles of twice the usual columns unpack and read the weights half as often. But so few of them run at once that a
/// last wave which is partly empty takes that gain back.
fn double_xmx_tile(problem: &Problem, units: MatrixUnits, usual: XmxTile) -> Option<XmxTile> {
    let tile = XmxTile { columns: 2 * usual.columns, reads_ahead: false, ..usual };
    let (groups, wave) =
        (tile.grid(problem, units, 1).group_count(), units.double_tiles_per_core? * problem.device.cores);
    let are_columns_used =
        problem.columns.next_multiple_of(tile.columns) == problem.columns.next_multiple_of(usual.columns);
    let fills_waves = 6 * groups >= 5 * groups.next_multiple_of(wave);
    (usual.columns == units.max_columns && problem.sorted.is_none() && are_columns_used && fills_waves).then_some(tile)
}

/// `src0_2d_loads` says whether the weights and the chip allow them.
pub fn mul_mat_xmx(problem: &Problem, units: MatrixUnits, default_columns: u64, src0_2d_loads: bool) -> Vec<XmxTile> {
    let default = default_xmx_tile(problem, units, default_columns, src0_2d_loads);
    let mut tiles = Vec::new();
    for columns in [default_columns / 2, default_columns, 2 * default_columns] {
        let is_possible = match problem.sorted {
            Some(sorted) => columns == sorted.tile_columns,
            None => (MIN_TILE_COLUMNS..=mul_mat_xmx::MAX_COLUMNS).contains(&columns) && columns < 2 * problem.columns,
        };
        for sub_group_rows in [units.tile_rows, 2 * units.tile_rows] {
            if !is_possible || sub_group_rows * columns / units.lanes > units.max_item_sums {
                continue;
            }
            let tile = XmxTile { sub_group_rows, columns, ..default };
            for (group_size, reads_ahead) in [(128, false), (256, false), (128, true), (256, true)] {
                tiles.push(XmxTile { group_size, reads_ahead, src0_2d_loads: false, ..tile });
            }
            if src0_2d_loads {
                tiles.extend([128, 256].map(|group_size| XmxTile { group_size, ..tile }));
            }
            if units.max_default_group_size > 256 {
                tiles.push(XmxTile { group_size: units.max_default_group_size, ..tile });
            }
        }
    }
    default_first(double_xmx_tile(problem, units, default).unwrap_or(default), tiles)
}

/// Into how many parts K is split, so that a matmul with few tiles still fills the device. All tiles share the number.
pub fn k_splits(problem: &Problem, units: MatrixUnits, default: XmxTile) -> u64 {
    let sub_groups = default.grid(problem, units, 1).group_count() * default.sub_groups(units);
    let filling = problem.device.cores * units.sub_groups_per_core / sub_groups;
    filling.clamp(1, problem.max_k_splits(MIN_SPLIT_VALUES))
}
