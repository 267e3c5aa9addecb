//! FLASH_ATTN_EXT. `spirv/attention/flash_attn.h` says what its queries, batches and splits are.

use super::flash_attn_vec;
use super::mask::{alibi, require_mask, require_sinks};
use crate::driver::{DeviceProfile, Work};
use crate::kernels::kernel::{FlashAttnCommon, FlashAttnVecConsts, FlashAttnXmxConsts, QuantizedCacheType};
use crate::kernels::{Chains, Word};
use crate::memory::Scratch;
use crate::ops::*;

/// A group of `flash_attn_combine` has an item for each split.
pub const MAX_SPLITS: u64 = MAX_GROUP_SIZE;
const MAX_SCRATCH_PER_LAUNCH: u64 = 16 << 20;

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
    pub split_keys: u64,
    pub group_queries: u64,
    /// Bytes that each group needs for itself.
    pub group_scratch: u64,
    /// Of one query with one value of K or V.
    pub value_work: Work,
}

pub enum FlashAttnKernel {
    Vec(FlashAttnVecConsts),
    /// The tuner may choose `doubled_grid`, whose groups have twice the queries.
    Xmx {
        consts: FlashAttnXmxConsts,
        doubled_grid: Grid,
    },
}

/// How much of the grid one launch takes. It always takes all splits.
#[derive(Clone, Copy)]
struct LaunchSize {
    tiles: u64,
    batches: u64,
}

#[derive(Default)]
struct ScratchSpans {
    of_groups: Option<DeviceSpan>,
    /// Only with several splits.
    splits: Option<SplitResults>,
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
        let [n_tiles, n_splits, n_batches] = tiling.grid.groups;
        let by_time = cost::max_in_a_launch(n_tiles * n_batches, self.tile_work(tiling), device);
        let by_scratch = MAX_SCRATCH_PER_LAUNCH.checked_div(tiling.group_scratch * n_splits).unwrap_or(u64::MAX);
        let max_tiles = by_time.min(by_scratch).max(1);
        LaunchSize { tiles: (max_tiles / n_batches).clamp(1, n_tiles), batches: max_tiles.min(n_batches) }
    }

    fn scratch(&self, tiling: &Tiling, launch: LaunchSize, binder: &mut Binder) -> Result<ScratchSpans> {
        let n_splits = tiling.grid.groups[1];
        // Twice, so that there is room if the tuner doubles the groups.
        let group_bytes = 2 * tiling.group_scratch * launch.tiles * n_splits * launch.batches;
        let stored_splits = if n_splits > 1 { n_splits } else { 0 };
        let mean_bytes = 4 * self.epilogue.dst.elements() * stored_splits;
        let weight_bytes = 4 * self.epilogue.dst.rows() * stored_splits;

        let mut spans = ScratchSpans::default();
        let bytes = group_bytes + mean_bytes + weight_bytes;
        if bytes == 0 {
            return Ok(spans);
        }
        let scratch = binder.scratch(Scratch::Partials, bytes)?;
        if group_bytes > 0 {
            spans.of_groups = Some(scratch.part(0, group_bytes));
        }
        if n_splits > 1 {
            let (means, log_weights) = (scratch.part(group_bytes, mean_bytes), scratch.after(group_bytes + mean_bytes));
            spans.splits = Some(SplitResults { means, log_weights });
        }
        Ok(spans)
    }

    /// For the first launch.
    fn common_arguments(
        &self,
        tiling: &Tiling,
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
            split_keys: tiling.split_keys,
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
        let tiling = match binder.device.matrix_units {
            Some(units) if self.suits_matrix_units() => self.xmx_tiling(units, &binder.device),
            _ => self.vec_tiling(&binder.device),
        };
        let launch = self.launch_size(&tiling, &binder.device);
        let scratch = self.scratch(&tiling, launch, binder)?;
        let can_finish = scratch.splits.is_some() || matches!(tiling.kernel, FlashAttnKernel::Vec(_));
        fits(can_finish || self.epilogue.chain.is_empty(), "flash_attn_xmx has no epilogue")?;
        self.epilogue.require_vectorizable_operands()?;
        let (epilogue, dst) = binder.epilogue(&self.epilogue)?;
        let chains = if scratch.splits.is_some() { Chains::default() } else { epilogue };
        let common = self.common_arguments(&tiling, scratch.splits, dst, binder)?;
        let alibi = alibi(self.q.shape[2], self.max_bias);
        // Only the kernel that finishes the result can quantize it, and `flash_attn_xmx` never does.
        let dst_q8_1 = match (&tiling.kernel, scratch.splits) {
            (FlashAttnKernel::Vec(_), None) => binder.quantized_output(&self.epilogue.dst)?,
            _ => None,
        };

        let [n_tiles, n_splits, n_batches] = tiling.grid.groups;
        for first_batch in (0..n_batches).step_by(launch.batches as usize) {
            for first_tile in (0..n_tiles).step_by(launch.tiles as usize) {
                let own_tiles = launch.tiles.min(n_tiles - first_tile);
                let own_batches = launch.batches.min(n_batches - first_batch);
                let grid = Grid { groups: [own_tiles, n_splits, own_batches], ..tiling.grid };
                let common = FlashAttnCommon { first_tile, first_batch, ..common };
                let call = match tiling.kernel {
                    FlashAttnKernel::Vec(consts) => {
                        kernel::FlashAttnVec { common, alibi, dst_q8_1, chains }.launch(consts, grid)
                    }
                    FlashAttnKernel::Xmx { consts, doubled_grid } => {
                        let q_fragments = scratch.of_groups.expect("the tiling of flash_attn_xmx asks for scratch");
                        let arguments = kernel::FlashAttnXmx { common, alibi, q_fragments };
                        // `first_tile` counts the default tiles, so work that takes several launches has no choice.
                        if grid == tiling.grid {
                            binder.tunable(arguments, self.tuning_shape(), &[(consts, grid), (consts, doubled_grid)])
                        } else {
                            arguments.launch(consts, grid)
                        }
                    }
                };
                let bytes = cost::product_of([own_batches, self.n_keys(), self.k.row_bytes() + self.v.row_bytes()]);
                let work = Work { bytes, ..cost::repeated(self.tile_work(&tiling), own_tiles * own_batches) };
                binder.push(call.costing(work))?;
            }
        }
        match scratch.splits {
            Some(splits) => self.combine(splits, n_splits, epilogue, dst, binder),
            None => Ok(()),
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
        let consts = kernel::FlashAttnCombineConsts { v_head_size: self.v.shape[0] };
        binder.push(arguments.launch(consts, Grid::linear(self.epilogue.dst.rows(), MAX_SPLITS)))
    }
}
