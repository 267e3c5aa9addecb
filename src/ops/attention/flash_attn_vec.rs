//! FLASH_ATTN_EXT in floats: for decode with few keys, and for whatever the tiled kernels do not take.

use super::flash_attn::{FlashAttn, FlashAttnKernel, MAX_SPLITS, Tiling};
use crate::driver::DeviceProfile;
use crate::ggml::Tensor;
use crate::kernels::Grid;
use crate::kernels::kernel::FlashAttnVecConsts;
use crate::kernels::kernel::flash_attn_vec::{MAX_GROUP_QUERIES, MAX_ITEM_QUERIES, MAX_Q_VALUES, TILE_KEYS};
use crate::ops::{cost, is_vectorizable};

/// Whether the smallest group has the SLM for this many queries, and the items for their sums of V.
pub fn group_holds(group_queries: u64, item_queries: u64, k: &Tensor, v: &Tensor) -> bool {
    let slice_items = group_queries.div_ceil(item_queries) * v.shape[0] / 8;
    group_queries * k.shape[0] <= MAX_Q_VALUES && slice_items <= TILE_KEYS
}

impl FlashAttn {
    pub(super) fn vec_tiling(&self, device: &DeviceProfile) -> Tiling {
        let Self { k, v, .. } = self;
        let (head_size, n_keys, n_batches) = (k.shape[0], self.n_keys(), self.n_batches());
        // An item sums eight values for each query, which may take a quarter of its registers.
        let max_item_queries = (device.item_registers / 4 / 8).clamp(1, MAX_ITEM_QUERIES);
        let group_queries = self.group_queries(max_item_queries, device);
        let item_queries = max_item_queries.min(group_queries);

        let n_tiles = self.batch_queries().div_ceil(group_queries);
        let most_splits = if self.has_many_keys() { n_keys.div_ceil(TILE_KEYS).min(MAX_SPLITS) } else { 1 };
        let n_splits = (device.attention_groups_per_core * device.cores / (n_tiles * n_batches)).clamp(1, most_splits);

        // Few queries leave registers for more loads in flight, and too little work to hide memory's latency otherwise.
        let key_items = match group_queries {
            1 if head_size > 128 && head_size.is_multiple_of(32) => 4,
            ..=8 if head_size.is_multiple_of(16) => 2,
            _ => 1,
        };
        let max_loads =
            if group_queries <= max_item_queries { max_item_queries.pow(2) / 2 } else { max_item_queries / 2 };
        // The loads in flight are a power of two that divides an item's loads of one key.
        let key_loads = head_size / 8 / key_items;
        let loads_in_flight = 1 << key_loads.trailing_zeros().min(max_loads.max(1).ilog2());

        let consts = FlashAttnVecConsts {
            k_type: k.kind,
            v_type: v.kind,
            k_head_size: head_size,
            v_head_size: v.shape[0],
            has_kv_ids: self.kv_ids.is_some(),
            group_queries,
            item_queries,
            loads_in_flight,
            k_vectorized: is_vectorizable(k, 8),
            v_vectorized: is_vectorizable(v, 8),
            mask_rows_differ: !self.share_a_mask_row(item_queries),
        };
        Tiling {
            kernel: FlashAttnKernel::Vec(consts),
            grid: Grid::new([n_tiles, n_splits, n_batches], key_items * TILE_KEYS),
            group_queries,
            // Dequantizing and the soft-max take about as long as the multiplications.
            value_work: cost::arithmetic(2),
        }
    }

    /// The queries of a group share their loads of K and V. That saves bandwidth, which counts once the keys are many
    /// or every core has a group.
    fn group_queries(&self, max_item_queries: u64, device: &DeviceProfile) -> u64 {
        let batch_queries = self.batch_queries();
        let mut count = MAX_GROUP_QUERIES;
        while count > 1 {
            let is_over_half_full = count < 2 * batch_queries;
            let pays = self.has_many_keys() || batch_queries / count * self.n_batches() >= device.cores;
            let fits = count <= max_item_queries.pow(2) && group_holds(count, max_item_queries, &self.k, &self.v);
            if is_over_half_full && pays && fits && !(count == 2 && device.item_limits.two_queries_spill) {
                break;
            }
            count /= 2;
        }
        count
    }

    /// Whether the queries of each item read one row of the mask, as the heads of one token mostly do.
    fn share_a_mask_row(&self, item_queries: u64) -> bool {
        match self.mask {
            Some(mask) if item_queries > 1 => {
                mask.shape[2] == 1 && (self.n_tokens() == 1 || self.gqa_ratio().is_multiple_of(item_queries))
            }
            _ => true,
        }
    }
}
