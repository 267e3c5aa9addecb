//! FLASH_ATTN_EXT. `spirv/attention/flash_attn.h` says what its queries, batches and splits are.

use super::flash_attn_vec;
use super::mask::{alibi, require_mask, require_sinks};
use crate::driver::{DeviceProfile, Work};
use crate::kernels::kernel::{
    FlashAttnCommon, FlashAttnTileConsts, FlashAttnVecConsts, FlashAttnXmxConsts, QuantizedCacheType,
};
use crate::kernels::{Call, Chains, Launcher, Word};
use crate::memory::Scratch;
use crate::ops::*;

/// A group of `flash_attn_combine` has an item for each split.
pub const MAX_SPLITS: u64 = MAX_GROUP_SIZE;

#[derive(Clone)]
pub struct FlashAttn {
    pub(in crate::ops) q: Tensor,
    pub(in crate::ops) k: Tensor,
    pub(in crate::ops) v: Tensor,
    pub(super) mask: Option<Tensor>,
    sinks: Option<Tensor>,
    /// For each sequence, the rows of K and V that are its keys.
    pub(super) kv_ids: Option<Tensor>,
    pub(in crate::ops) epilogue: Epilogue,
    scale: f32,
    max_bias: f32,
    pub(super) softcap: f32,
}

/// A kernel, and how it divides the work.
pub struct Tiling {
    pub kernel: FlashAttnKernel,
    /// For all of the work: (tiles of queries, splits, batches).
    pub grid: Grid,
    pub group_queries: u64,
    /// Of one query with one value of K or V.
    pub value_work: Work,
}

pub enum FlashAttnKernel {
    Vec(FlashAttnVecConsts),
    /// The default tile, and then the others that the tuner may choose.
    Xmx(Vec<(FlashAttnXmxConsts, Grid)>),
    /// The same without matrix units.
    Tile(Vec<(FlashAttnTileConsts, Grid)>),
}

/// How much of the grid one launch takes. It always takes all splits.
#[derive(Clone, Copy)]
struct LaunchSize {
    tiles: u64,
    batches: u64,
}

#[derive(Clone, Copy)]
struct SplitResults {
    means: DeviceSpan,
    log_weights: DeviceSpan,
}

fn is_cache_type(kind: Type) -> bool {
    kind.is_float() || QuantizedCacheType::from_word(kind.0).is_some()
}

impl FlashAttn {
    pub fn select(node: &Node) -> Selection<Self> {
        // Word 3 asks for a precision, and ours is the highest. Word 4 only promises that the mask is sparse.
        let ([q, k, v], dst) = (operands(node, 6, 5)?, node.result);
        let (mask, sinks, kv_ids) = (node.source(3), node.source(4), node.source(5));
        let (scale, max_bias, softcap) = (node.float(0), node.float(1), node.float(2));
        require(q.kind == Type::F32 && dst.kind == Type::F32 && dst.is_contiguous(), "Q or the result is not F32")?;
        require(is_cache_type(k.kind) && is_cache_type(v.kind), "the types of K and V have no kernel")?;
        let are_whole_vectors = k.shape[0].is_multiple_of(8) && v.shape[0].is_multiple_of(8);
        require(are_whole_vectors && flash_attn_vec::group_holds(1, 1, &k, &v), "the head size has no kernel")?;
        require(k.has_contiguous_rows() && v.has_contiguous_rows(), "the rows of K or V are not contiguous")?;

        let [head_size, n_tokens, n_heads, n_sequences] = q.shape;
        let kv_repeats = n_heads.is_multiple_of(k.shape[2]) && n_sequences.is_multiple_of(k.shape[3]);
        require(kv_repeats && head_size == k.shape[0] && k.shape[1..] == v.shape[1..], "the shapes do not fit")?;
        require(dst.shape == [v.shape[0], n_heads, n_tokens, n_sequences], "the result's shape does not fit")?;
        require_flat_index(&dst)?;
        require(mask.is_none_or(|mask| mask.kind == Type::F16), "the mask is not F16")?;
        if let Some(ids) = kv_ids {
            let are_lists = ids.kind == Type::I32 && ids.has_contiguous_rows() && ids.shape[1..] == [n_sequences, 1, 1];
            require(are_lists && ids.strides[1] <= MAX_ITEMS, "the lists of rows do not fit")?;
        }
        let attention = Self { q, k, v, mask, sinks, kv_ids, epilogue: Epilogue::plain(dst), scale, max_bias, softcap };
        require_mask(mask, [attention.n_keys(), n_tokens, n_heads, n_sequences])?;
        require_sinks(sinks, n_heads)?;
        Ok(attention)
    }

    pub(super) fn n_tokens(&self) -> u64 {
        self.q.shape[1]
    }

    pub(super) fn n_keys(&self) -> u64 {
        self.kv_ids.map_or(self.k.shape[1], |ids| ids.shape[0])
    }

    /// With fewer, the launch that combines splits costs decode more than they save.
    pub(super) fn has_many_keys(&self) -> bool {
        self.n_keys() > 256
    }

    /// Q's heads for each KV head.
    pub(super) fn gqa_ratio(&self) -> u64 {
        self.q.shape[2] / self.k.shape[2]
    }

    pub(super) fn batch_queries(&self) -> u64 {
        self.n_tokens() * self.gqa_ratio()
    }

    pub(super) fn n_batches(&self) -> u64 {
        self.k.shape[2] * self.q.shape[3]
    }

    /// Of one tile of queries, in all the splits.
    fn tile_work(&self, tiling: &Tiling) -> Work {
        let values = cost::product_of([tiling.group_queries, self.n_keys(), self.k.shape[0] + self.v.shape[0]]);
        cost::repeated(tiling.value_work, values)
    }

    fn launch_size(&self, tiling: &Tiling, device: &DeviceProfile) -> LaunchSize {
        let [n_tiles, _, n_batches] = tiling.grid.groups;
        let max_tiles = cost::max_in_a_launch(n_tiles * n_batches, self.tile_work(tiling), device);
        LaunchSize { tiles: (max_tiles / n_batches).clamp(1, n_tiles), batches: max_tiles.min(n_batches) }
    }

    /// Nothing unless the keys are split.
    fn split_results(&self, n_splits: u64, binder: &mut Binder) -> Result<Option<SplitResults>> {
        if n_splits == 1 {
            return Ok(None);
        }
        let dst = &self.epilogue.dst;
        let mean_bytes = 4 * dst.elements() * n_splits;
        let scratch = binder.scratch(Scratch::Partials, mean_bytes + 4 * dst.rows() * n_splits)?;
        Ok(Some(SplitResults { means: scratch.part(0, mean_bytes), log_weights: scratch.after(mean_bytes) }))
    }

    /// For the first launch.
    fn common_arguments(
        &self,
        splits: Option<SplitResults>,
        dst: DeviceSpan,
        binder: &mut Binder,
    ) -> Result<FlashAttnCommon> {
        let Self { q, k, v, .. } = self;
        // The kernels divide by the mask's sizes even if there is none.
        let mask = self.mask.unwrap_or(*q);
        Ok(FlashAttnCommon {
            q: binder.span(q)?,
            q_strides: q.strides,
            k: binder.span(k)?,
            k_strides: k.strides,
            v: binder.span(v)?,
            v_strides: v.strides,
            mask: binder.optional_span(&self.mask)?,
            mask_strides: mask.strides,
            sinks: binder.optional_span(&self.sinks)?,
            dst: splits.map_or(dst, |splits| splits.means),
            split_log_weights: splits.map(|splits| splits.log_weights),
            n_tokens: self.n_tokens(),
            n_keys: self.n_keys(),
            gqa_ratio: self.gqa_ratio(),
            n_kv_heads: k.shape[2],
            sequence_ratio: q.shape[3] / k.shape[3],
            n_mask_heads: mask.shape[2],
            n_mask_sequences: mask.shape[3],
            scale: if self.softcap == 0.0 { self.scale } else { self.scale / self.softcap },
            softcap: self.softcap,
            kv_ids: binder.optional_span(&self.kv_ids)?,
            kv_ids_stride: self.kv_ids.map_or(0, |ids| ids.strides[1] / 4),
            last_kv_row: k.shape[1] - 1,
            first_tile: 0,
            first_batch: 0,
        })
    }

    /// The sizes for which the tuner chooses one tile. Stored tuning files have this text in their keys.
    fn tuning_shape(&self) -> String {
        let (queries, keys) = (self.batch_queries().next_power_of_two(), self.n_keys().next_power_of_two());
        format!("{queries}x{keys}x{}", self.n_batches())
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let tiling = self.tiled(&binder.device).unwrap_or_else(|| self.vec_tiling(&binder.device));
        let launch = self.launch_size(&tiling, &binder.device);
        let [n_tiles, n_splits, n_batches] = tiling.grid.groups;
        let splits = self.split_results(n_splits, binder)?;
        let can_finish = splits.is_some() || matches!(tiling.kernel, FlashAttnKernel::Vec(_));
        fits(can_finish || self.epilogue.chain.is_empty(), "the tiled kernels have no epilogue")?;
        self.epilogue.require_vectorizable_operands()?;
        let (epilogue, dst) = binder.epilogue(&self.epilogue)?;
        let chains = if splits.is_some() { Chains::default() } else { epilogue };
        let common = self.common_arguments(splits, dst, binder)?;
        let alibi = alibi(self.q.shape[2], self.max_bias);
        // Only the kernel that finishes the result can quantize it, and the tiled ones never do.
        let dst_q8_1 = match (&tiling.kernel, splits) {
            (FlashAttnKernel::Vec(_), None) => binder.quantized_output(&self.epilogue.dst)?,
            _ => NOT_QUANTIZED,
        };

        for first_batch in (0..n_batches).step_by(launch.batches as usize) {
            for first_tile in (0..n_tiles).step_by(launch.tiles as usize) {
                let own_tiles = launch.tiles.min(n_tiles - first_tile);
                let own_batches = launch.batches.min(n_batches - first_batch);
                let grid = Grid { groups: [own_tiles, n_splits, own_batches], ..tiling.grid };
                let common = FlashAttnCommon { first_tile, first_batch, ..common };
                let call = match &tiling.kernel {
                    FlashAttnKernel::Vec(consts) => {
                        kernel::FlashAttnVec { common, alibi, dst_q8_1, chains }.launch(*consts, grid)
                    }
                    FlashAttnKernel::Xmx(tiles) => {
                        self.tiled_call(kernel::FlashAttnXmx { common, alibi }, tiles, grid, binder)
                    }
                    FlashAttnKernel::Tile(tiles) => {
                        self.tiled_call(kernel::FlashAttnTile { common, alibi }, tiles, grid, binder)
                    }
                };
                let bytes = cost::product_of([own_batches, self.n_keys(), self.k.row_bytes() + self.v.row_bytes()]);
                let work = Work { bytes, ..cost::repeated(self.tile_work(&tiling), own_tiles * own_batches) };
                binder.push(call.costing(work))?;
            }
        }
        match splits {
            Some(splits) => self.combine(splits, n_splits, epilogue, dst, binder),
            None => Ok(()),
        }
    }

    fn tiled_call<K>(&self, arguments: K, tiles: &[(K::Consts, Grid)], grid: Grid, binder: &Binder) -> Call
    where
        K: Launcher<Grid = Grid>,
    {
        let (consts, whole_grid) = tiles[0];
        // `first_tile` counts the default tiles, so work that takes several launches has no choice.
        if grid == whole_grid {
            binder.tunable(arguments, self.tuning_shape(), tiles)
        } else {
            arguments.launch(consts, grid)
        }
    }

    fn combine(
        &self,
        splits: SplitResults,
        n_splits: u64,
        chains: Chains,
        dst: DeviceSpan,
        binder: &mut Binder,
    ) -> Result<()> {
        let arguments = kernel::FlashAttnCombine {
            split_means: splits.means,
            split_log_weights: splits.log_weights,
            dst,
            dst_q8_1: binder.quantized_output(&self.epilogue.dst)?,
            n_splits,
            rows: Extent::of_rows(self.epilogue.dst.shape),
            chains,
        };
        let (rows, v_head_size) = (self.epilogue.dst.rows(), self.v.shape[0]);
        // Long heads of few tokens would leave most cores idle, and those of a prompt most items.
        let is_few = rows < 4 * binder.device.cores;
        let head_parts = if is_few && v_head_size.is_multiple_of(128) { v_head_size / 128 } else { 1 };
        let group_size = if is_few || n_splits > 16 { MAX_SPLITS } else { (v_head_size / 4).next_multiple_of(32) };
        let consts = kernel::FlashAttnCombineConsts { v_head_size, head_parts };
        binder.push(arguments.launch(consts, Grid::new([rows, head_parts, 1], group_size)))
    }
}
