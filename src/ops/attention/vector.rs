//! Attention in floats: for the few queries of generating a token, and for whatever the matrix units do not take.

use super::{Attention, MAX_SPLITS, Method};
use crate::driver::DeviceProfile;
use crate::ggml::Tensor;
use crate::kernels::{Call, Constant, Kernel, LegacyTile};
use crate::ops::{cost, is_vectorizable};

// As in `spirv/attention.cl`.
const TILE: u64 = 128;
const MAX_QUERY_VALUES: u64 = 2304;

/// Up to this many keys, the launch that merges splits costs more than they save.
const FEWEST_KEYS_TO_SPLIT: u64 = 2 * TILE;

/// Whether a work-group has room for this many queries.
pub fn holds(queries: u64, item_queries: u64, k: &Tensor, v: &Tensor) -> bool {
    queries * k.shape[0] <= MAX_QUERY_VALUES && queries.div_ceil(item_queries) * v.shape[0] / 8 <= TILE
}

impl Attention {
    /// Whether each run of this many queries has one row of the mask, as the heads of one token mostly do.
    fn share_a_mask_row(&self, queries: u64) -> bool {
        let Some(mask) = self.mask.filter(|_| queries > 1) else { return true };
        let (tokens, token_queries) = (self.q.shape[1], self.q.shape[2] / self.k.shape[2]);
        mask.shape[2] == 1 && (tokens == 1 || token_queries.is_multiple_of(queries))
    }

    pub(super) fn vector_method(&self, device: &DeviceProfile) -> Method {
        let Self { k, v, .. } = self;
        let (size, keys, shared_queries, matrices) = (k.shape[0], self.keys(), self.shared_queries(), self.matrices());
        // An item sums eight values for each, which may take a quarter of its registers.
        let item_queries = (device.item_registers / 32).clamp(1, 4);
        let is_short = keys <= FEWEST_KEYS_TO_SPLIT;
        // Sharing K and V saves bandwidth, which counts once the keys are many or every core has a group.
        let suits = |&count: &u64| {
            let is_useful =
                count < 2 * shared_queries && (!is_short || shared_queries / count * matrices >= device.cores);
            is_useful && count <= item_queries.pow(2) && holds(count, item_queries, k, v)
        };
        let queries = [16, 8, 4, 2].into_iter().find(suits).unwrap_or(1);

        let groups = shared_queries.div_ceil(queries) * matrices;
        let wanted_splits =
            if is_short { 1 } else { (device.attention_groups_per_core * device.cores / groups).clamp(1, MAX_SPLITS) };
        let split_keys = keys.div_ceil(wanted_splits).next_multiple_of(TILE);

        // Few queries leave registers for more loads in flight, and too little work to hide memory's latency otherwise.
        let items = if queries <= 8 && size.is_multiple_of(16) { 2 * TILE } else { TILE };
        let most = (if queries <= item_queries { item_queries.pow(2) } else { item_queries } / 2).max(1);
        let depth = (size / 8 / (items / TILE)).trailing_zeros().min(most.ilog2());
        let groups = [shared_queries.div_ceil(queries), keys.div_ceil(split_keys), matrices];
        let call = Call::new(Kernel::Attention)
            .constant(Constant::Mode, !self.share_a_mask_row(item_queries.min(queries)))
            .constant(Constant::SourceWide, is_vectorizable(k, 8))
            .constant(Constant::SecondWide, is_vectorizable(v, 8));
        Method {
            call,
            tiles: vec![LegacyTile {
                groups,
                items,
                rows: item_queries.min(queries),
                columns: queries,
                depth: 1 << depth,
                ..LegacyTile::default()
            }],
            split_keys,
            group_queries: queries,
            group_scratch: 0,
            // Unpacking and the soft-max take about as long as the multiplications.
            value_work: cost::arithmetic(2),
        }
    }
}
