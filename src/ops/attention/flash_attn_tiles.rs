//! FLASH_ATTN_EXT in tiles of half floats, on the matrix units or without them. `spirv/attention/tile_shape.h` says how
//! a group divides its work.

use super::flash_attn::{FlashAttn, FlashAttnKernel, MAX_SPLITS, Tiling};
use crate::driver::{AttentionTiles, DeviceProfile, Work};
use crate::ggml::{Tensor, Type};
use crate::kernels::kernel::flash_attn_tiles::{MASK_ROW_BYTES, OWN_SLM_BYTES};
use crate::kernels::kernel::tile_pieces::SQUARE_PITCH;
use crate::kernels::kernel::tile_shape::{MAX_Q_SLICE_VALUES, MAX_SLICE_VALUES, MAX_TILED_GROUP_SIZE, RUN_KEYS};
use crate::kernels::kernel::{FlashAttnMaskLoads, FlashAttnTileConsts, FlashAttnXmxConsts};
use crate::kernels::{Grid, MAX_SLM_OFFSET};
use crate::ops::{cost, is_vectorizable};

/// Fewer tokens with few keys take `flash_attn_vec`, which finishes them in one launch.
const MIN_PREFILL_TOKENS: u64 = 9;
const STAGES: [u64; 3] = [RUN_KEYS, 32, 16];
/// Of a 2D load. The kernel's 32-bit offsets within a stage need a bound too.
const MAX_ROW_STRIDE: u64 = 1 << 24;
/// The scratch for the splits' results. A device with more cores than this has MiB gets one for each, or the last wave
/// of a prompt would leave most of them idle.
const SPLIT_RESULT_MIB: u64 = 32;

/// How a group divides its work.
#[derive(Clone, Copy, PartialEq)]
struct Tile {
    sub_groups: u64,
    slice_values: u64,
    stage_keys: u64,
    k_2d_loads: bool,
}

/// An operation on a device.
struct Problem<'a> {
    attention: &'a FlashAttn,
    limits: AttentionTiles,
    cores: u64,
}

/// F32 and BF16 caches may hold numbers that F16 cannot.
fn can_be_staged(cache: &Tensor) -> bool {
    let fits_f16 =
        cache.kind.is_quantized() || ([Type::F16, Type::F8].contains(&cache.kind) && is_vectorizable(cache, 8));
    fits_f16 && cache.strides[1] <= MAX_ROW_STRIDE
}

fn suits_2d_loads(cache: &Tensor) -> bool {
    cache.kind == Type::F16 && cache.has_rows_for_2d_loads() && cache.rows_align_to(64)
}

impl FlashAttn {
    /// Nothing if `flash_attn_vec` should do the work, or must.
    pub(super) fn tiled(&self, device: &DeviceProfile) -> Option<Tiling> {
        let limits = device.matrix_units.map(|units| units.attention).or(device.attention_without_matrix_units)?;
        if self.n_tokens() < MIN_PREFILL_TOKENS && !self.has_many_keys() {
            return None;
        }
        if !(can_be_staged(&self.k) && can_be_staged(&self.v) && self.q.has_contiguous_rows()) {
            return None;
        }

        let problem = Problem { attention: self, limits, cores: device.cores };
        let default = problem.default_tile()?;
        let n_splits = problem.n_splits(default);
        // Both kernels have these constants, but each has a generated struct of its own.
        macro_rules! offered_as {
            ($consts:ident) => {{
                let consts = |Tile { slice_values, stage_keys, k_2d_loads, .. }| $consts {
                    k_type: self.k.kind,
                    v_type: self.v.kind,
                    k_head_size: self.k.shape[0],
                    v_head_size: self.v.shape[0],
                    has_kv_ids: self.kv_ids.is_some(),
                    has_softcap: self.softcap != 0.0,
                    v_is_k: self.is_v_in_k(),
                    mask_loads: problem.mask_loads(),
                    stage_keys,
                    slice_values,
                    k_2d_loads,
                };
                problem.offered(default).into_iter().map(|tile| (consts(tile), problem.grid(tile, n_splits))).collect()
            }};
        }
        let (kernel, value_work) = match device.matrix_units {
            Some(_) => (
                FlashAttnKernel::Xmx(offered_as!(FlashAttnXmxConsts)),
                Work { matrix_operations: 1, ..Work::default() },
            ),
            // Staging and the soft-max take up to as long as the multiplications.
            None => (FlashAttnKernel::Tile(offered_as!(FlashAttnTileConsts)), cost::arithmetic(2)),
        };
        Some(Tiling {
            kernel,
            grid: problem.grid(default, n_splits),
            group_queries: problem.queries(default),
            value_work,
        })
    }

    fn is_v_in_k(&self) -> bool {
        let Self { k, v, .. } = self;
        let has_same_rows = (1..4).all(|axis| k.shape[axis] == 1 || k.strides[axis] == v.strides[axis]);
        k.location == v.location && k.kind == v.kind && v.shape[0] <= k.shape[0] && has_same_rows
    }
}

impl Problem<'_> {
    fn default_tile(&self) -> Option<Tile> {
        self.decode_tile().or_else(|| self.prefill_tile())
    }

    /// One group for all of a batch's queries, so that the cache is read once. Staging is most of the work, and narrow
    /// slices leave it the registers.
    fn decode_tile(&self) -> Option<Tile> {
        let slice_values = self.slice_values(self.limits.decode_slice_values)?;
        let slices = self.slices(slice_values);
        let sub_groups = (slices * self.query_tiles().max(self.min_tiles())).next_power_of_two();
        if sub_groups > self.limits.decode_sub_groups {
            return None;
        }
        self.with_longest_stage(sub_groups, slice_values, false)
    }

    /// The more queries a group has, the less staging there is for each.
    fn prefill_tile(&self) -> Option<Tile> {
        let Self { attention, limits, .. } = self;
        let slice_values = self.slice_values(limits.slice_values)?;
        let slices = self.slices(slice_values);
        let wanted_tiles = self.query_tiles().clamp(self.min_tiles(), limits.group_queries / limits.tile_rows);
        let largest = (slices * wanted_tiles).next_power_of_two().min(limits.max_sub_groups);
        let k_2d_loads =
            limits.has_2d_loads && attention.kv_ids.is_none() && [attention.k, attention.v].iter().all(suits_2d_loads);

        let sizes = (0..3).map(|halvings| largest >> halvings).filter(|size| *size >= slices.max(2));
        let mut tiles = sizes.filter_map(|size| self.with_longest_stage(size, slice_values, k_2d_loads));
        let tile = tiles.next()?;
        // A short prompt fills the device with smaller groups sooner than with splits.
        let is_short = attention.n_keys() <= 16 * RUN_KEYS && self.n_groups(tile) < 2 * self.resident_groups(tile);
        Some(if is_short { tiles.next().unwrap_or(tile) } else { tile })
    }

    /// The widest that leaves a sub-group the registers for its slices of Q and of the sums.
    fn slice_values(&self, most: u64) -> Option<u64> {
        let (k_size, v_size) = (self.attention.k.shape[0], self.attention.v.shape[0]);
        // Latent attention's heads of K are an eighth longer than those of V.
        let most_of_q = (most + most / 8).next_multiple_of(16);
        assert!(most <= MAX_SLICE_VALUES && most_of_q <= MAX_Q_SLICE_VALUES);
        let slices = v_size.div_ceil(most).max(k_size.div_ceil(most_of_q));
        let slice_values = if slices == 1 { v_size } else { v_size.div_ceil(slices).next_multiple_of(16) };
        (k_size.div_ceil(self.slices(slice_values)) <= most_of_q).then_some(slice_values)
    }

    /// The longest that leaves SLM for as many groups as a core has threads for, or else the shortest.
    fn with_longest_stage(&self, sub_groups: u64, slice_values: u64, k_2d_loads: bool) -> Option<Tile> {
        let tiles = STAGES.map(|stage_keys| Tile { sub_groups, slice_values, stage_keys, k_2d_loads });
        let mut tiles = tiles.into_iter().filter(|tile| self.fits(*tile));
        let fills_a_core = |tile: &Tile| self.groups_per_core(*tile) == self.limits.sub_groups_per_core / sub_groups;
        tiles.clone().find(fills_a_core).or_else(|| tiles.next_back())
    }

    /// The default comes first. The last are the tiles that version 1 of the tuning file knew.
    fn offered(&self, default: Tile) -> Vec<Tile> {
        let resized = [default.sub_groups / 2, 2 * default.sub_groups]
            .map(|size| self.with_longest_stage(size, default.slice_values, default.k_2d_loads));
        let restaged = STAGES.map(|stage_keys| Tile { stage_keys, ..default });
        let all_staged = [128, 256].map(|items| Tile {
            sub_groups: items / self.limits.lanes,
            stage_keys: 32,
            k_2d_loads: false,
            ..default
        });
        let mut tiles = vec![default];
        for tile in resized.into_iter().flatten().chain(restaged).chain(all_staged) {
            if self.fits(tile) && !tiles.contains(&tile) {
                tiles.push(tile);
            }
        }
        tiles
    }

    fn fits(&self, tile: Tile) -> bool {
        let (limits, [k_bytes, v_bytes, ..]) = (self.limits, self.slm_arrays(tile));
        assert!(limits.max_sub_groups * limits.lanes <= MAX_TILED_GROUP_SIZE);
        let has_items = (self.slices(tile.slice_values)..=limits.max_sub_groups).contains(&tile.sub_groups)
            && tile.sub_groups * limits.lanes >= tile.stage_keys;
        // The shares' offsets are mostly not constants.
        has_items && OWN_SLM_BYTES + k_bytes.max(v_bytes) <= MAX_SLM_OFFSET && self.slm(tile).is_some()
    }

    fn slices(&self, slice_values: u64) -> u64 {
        self.attention.v.shape[0].div_ceil(slice_values)
    }

    /// Of a batch.
    fn query_tiles(&self) -> u64 {
        self.attention.batch_queries().div_ceil(self.limits.tile_rows)
    }

    /// A slice's share of the shortest stage has work for 32 items, so a group has sub-groups for this many tiles even if
    /// it lacks the queries.
    fn min_tiles(&self) -> u64 {
        (32 / self.limits.lanes).max(2)
    }

    /// That a group has room for.
    fn queries(&self, tile: Tile) -> u64 {
        tile.sub_groups / self.slices(tile.slice_values) * self.limits.tile_rows
    }

    /// The bytes of a stage of K, of V, of the slices' shares of its scores, and of the queries' rows of the mask.
    fn slm_arrays(&self, tile: Tile) -> [u64; 4] {
        let slices = self.slices(tile.slice_values);
        let staged = |slice_values: u64| tile.stage_keys * slices * slice_values.div_ceil(16) * SQUARE_PITCH;
        let queries = self.queries(tile).min(self.query_tiles() * self.limits.tile_rows);
        [
            if tile.k_2d_loads { 0 } else { staged(self.attention.k.shape[0].div_ceil(slices)) },
            if self.limits.has_transposing_loads && self.attention.is_v_in_k() { 0 } else { staged(tile.slice_values) },
            if slices > 1 { 4 * slices * queries * tile.stage_keys } else { 0 },
            MASK_ROW_BYTES * queries,
        ]
    }

    /// What the device sets aside for a group. Nothing if no group can have that much.
    fn slm(&self, tile: Tile) -> Option<u64> {
        let bytes = OWN_SLM_BYTES + self.slm_arrays(tile).iter().sum::<u64>();
        self.limits.slm_kib.iter().map(|kib| kib << 10).find(|size| *size >= bytes)
    }

    fn groups_per_core(&self, tile: Tile) -> u64 {
        let by_slm = self.slm(tile).map_or(1, |bytes| (self.limits.core_slm_kib << 10) / bytes);
        by_slm.min(self.limits.sub_groups_per_core / tile.sub_groups)
    }

    fn resident_groups(&self, tile: Tile) -> u64 {
        self.cores * self.groups_per_core(tile)
    }

    /// For each split.
    fn n_groups(&self, tile: Tile) -> u64 {
        self.attention.batch_queries().div_ceil(self.queries(tile)) * self.attention.n_batches()
    }

    /// The number with which the last wave of groups ends soonest.
    fn n_splits(&self, tile: Tile) -> u64 {
        let runs = self.attention.n_keys().div_ceil(RUN_KEYS);
        // Reading Q and writing the result take a group about as long as this many runs of keys. Combining a split's
        // result adds half of that.
        let overhead = 1 + self.queries(tile).min(self.attention.batch_queries()) / 32;
        let time = |splits: &u64| {
            let overhead = if *splits > 1 { overhead + overhead / 2 } else { overhead };
            (self.n_groups(tile) * splits).div_ceil(self.resident_groups(tile)) * (runs.div_ceil(*splits) + overhead)
        };
        let by_scratch = (SPLIT_RESULT_MIB.max(self.cores) << 20) / (4 * self.attention.epilogue.dst.elements());
        (1..=runs.min(by_scratch).min(MAX_SPLITS)).min_by_key(time).unwrap_or(1)
    }

    fn grid(&self, tile: Tile, n_splits: u64) -> Grid {
        let groups =
            [self.attention.batch_queries().div_ceil(self.queries(tile)), n_splits, self.attention.n_batches()];
        Grid { slm_arrays: self.slm_arrays(tile), ..Grid::new(groups, tile.sub_groups * self.limits.lanes) }
    }

    fn mask_loads(&self) -> FlashAttnMaskLoads {
        let has_whole_runs = self.attention.n_keys().is_multiple_of(RUN_KEYS);
        match self.attention.mask {
            None => FlashAttnMaskLoads::None,
            Some(mask) if mask.rows_align_to(16) && has_whole_runs => FlashAttnMaskLoads::Vectorized,
            Some(_) => FlashAttnMaskLoads::Scalar,
        }
    }
}
