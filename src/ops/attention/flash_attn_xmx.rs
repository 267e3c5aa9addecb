//! FLASH_ATTN_EXT for prefill, on the matrix units.

use super::flash_attn::{FlashAttn, FlashAttnKernel, MAX_SPLITS, Tiling};
use crate::driver::{DeviceProfile, MatrixUnits, Work};
use crate::ggml::{Tensor, Type};
use crate::kernels::Grid;
use crate::kernels::kernel::flash_attn_xmx::{MAX_SLICE_VALUES, MAX_STAGE_KEYS, MMA_SLM_TILES, XMX_SLM_TILES};
use crate::kernels::kernel::{FlashAttnMaskLoads, FlashAttnXmxConsts};
use crate::ops::is_vectorizable;

const GROUP_SIZE: u64 = 128;
const MAX_K_HEAD_SIZE: u64 = 576;
const MIN_TOKENS: u64 = 9;
const MIN_STAGE_KEYS: u64 = 16;
/// A split is a multiple of this.
const MIN_SPLIT_KEYS: u64 = 256;

/// How many keys the SLM has room for. A tile is 8 x 16 values.
const fn keys_in_slm(units: MatrixUnits, k_head_size: u64, slice_values: u64) -> u64 {
    units.attention_slm_tiles * 8 * 16 / (k_head_size.next_multiple_of(16) + slice_values)
}

/// The kernel's arrays have their sizes before a device is known.
const fn assert_kernel_has_room(units: MatrixUnits, slm_tiles: u64) {
    assert!(units.attention_slm_tiles == slm_tiles);
    assert!(units.attention_values <= MAX_SLICE_VALUES && units.attention_stage_keys <= MAX_STAGE_KEYS);
    assert!(keys_in_slm(units, MAX_K_HEAD_SIZE, units.attention_values) >= MIN_STAGE_KEYS);
}

const _: () = {
    assert_kernel_has_room(MatrixUnits::XMX_8, XMX_SLM_TILES);
    assert_kernel_has_room(MatrixUnits::XMX_16, XMX_SLM_TILES);
    assert_kernel_has_room(MatrixUnits::MMA, MMA_SLM_TILES);
};

/// F32 and BF16 caches may hold numbers that F16 cannot.
fn can_be_staged(cache: &Tensor) -> bool {
    cache.kind.is_quantized() || ([Type::F16, Type::F8].contains(&cache.kind) && is_vectorizable(cache, 8))
}

impl FlashAttn {
    pub(super) fn suits_matrix_units(&self) -> bool {
        let Self { q, k, v, .. } = self;
        let has_kernel = can_be_staged(k) && can_be_staged(v) && k.shape[0] <= MAX_K_HEAD_SIZE;
        has_kernel && self.n_tokens() >= MIN_TOKENS && q.has_contiguous_rows()
    }

    pub(super) fn xmx_tiling(&self, units: MatrixUnits, device: &DeviceProfile) -> Tiling {
        let Self { k, v, .. } = self;
        let (k_head_size, v_head_size, n_keys, n_batches) = (k.shape[0], v.shape[0], self.n_keys(), self.n_batches());
        // A slice of V is made of the chunks that an item stages: eight floats, or a quantized sub-block.
        let n_slices = v_head_size.div_ceil(units.attention_values);
        let slice_values = v_head_size.div_ceil(n_slices).next_multiple_of(v.kind.block_values().clamp(8, 32));
        let stage_keys = 1 << keys_in_slm(units, k_head_size, slice_values).min(units.attention_stage_keys).ilog2();

        let group_queries = |group_size: u64| group_size / units.lanes * units.tile_rows;
        let n_tiles = |group_size: u64| self.batch_queries().div_ceil(group_queries(group_size)) * n_slices;
        // The keys are split until the device is full.
        let sub_groups = n_tiles(GROUP_SIZE) * n_batches * GROUP_SIZE / units.lanes;
        let wanted_splits = (device.cores * units.sub_groups_per_core / sub_groups).clamp(1, MAX_SPLITS);
        let split_keys = n_keys.div_ceil(wanted_splits).next_multiple_of(MIN_SPLIT_KEYS);
        let grid = |group_size| Grid::new([n_tiles(group_size), n_keys.div_ceil(split_keys), n_batches], group_size);

        let mask_loads = match self.mask {
            None => FlashAttnMaskLoads::None,
            Some(mask) if mask.rows_align_to(16) && n_keys.is_multiple_of(stage_keys) => FlashAttnMaskLoads::Vectorized,
            Some(_) => FlashAttnMaskLoads::Scalar,
        };
        let consts = FlashAttnXmxConsts {
            k_type: k.kind,
            v_type: v.kind,
            k_head_size,
            v_head_size,
            has_kv_ids: self.kv_ids.is_some(),
            has_softcap: self.softcap != 0.0,
            mask_loads,
            stage_keys,
            slice_values,
        };
        Tiling {
            kernel: FlashAttnKernel::Xmx { consts, doubled_grid: grid(2 * GROUP_SIZE) },
            grid: grid(GROUP_SIZE),
            split_keys,
            group_queries: group_queries(GROUP_SIZE),
            // The group's queries, as half floats.
            group_scratch: 2 * group_queries(GROUP_SIZE) * k_head_size.next_multiple_of(16),
            value_work: Work { matrix_operations: 1, ..Work::default() },
        }
    }
}
