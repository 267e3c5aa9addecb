//! Attention for many queries, on the matrix units.

use super::{Attention, Method};
use crate::driver::{DeviceProfile, MatrixUnits, Work};
use crate::ggml::{Tensor, Type};
use crate::kernels::{Call, Constant, Kernel, LegacyTile};
use crate::ops::is_vectorizable;

/// As in `spirv/matrix_attention.cl`.
const MAX_KEY_SIZE: u64 = 576;
const NO_MASK: u32 = 0;
const WIDE_MASK: u32 = 1;
const ANY_MASK: u32 = 2;

const FEWEST_TOKENS: u64 = 9;
const FEWEST_SPLIT_KEYS: u64 = 256;

impl Attention {
    pub(super) fn suits_matrix_units(&self) -> bool {
        let Self { q, k, v, .. } = self;
        // F32 and BF16 caches may hold numbers that F16 cannot.
        let is_readable = |cache: &Tensor| {
            cache.kind.is_quantized() || [Type::F16, Type::F8].contains(&cache.kind) && is_vectorizable(cache, 8)
        };
        let has_kernel = is_readable(k) && is_readable(v) && k.shape[0] <= MAX_KEY_SIZE;
        has_kernel && q.shape[1] >= FEWEST_TOKENS && q.has_contiguous_rows()
    }

    pub(super) fn matrix_method(&self, units: MatrixUnits, device: &DeviceProfile) -> Method {
        let (key_size, value_size, keys) = (self.k.shape[0], self.v.shape[0], self.keys());
        let slices = value_size.div_ceil(units.attention_values);
        let values = value_size.div_ceil(slices).next_multiple_of(self.v.kind.block_values().clamp(8, 32));
        let fitting = units.attention_slm_tiles * 8 * 16 / (key_size.next_multiple_of(16) + values);
        let stage_keys = 1 << fitting.min(units.attention_stage_keys).ilog2();

        let group_queries = |items: u64| items / units.lanes * units.tile_rows;
        let across = |items| self.shared_queries().div_ceil(group_queries(items)) * slices;
        let default_items = 128;
        let sub_groups = across(default_items) * self.matrices() * default_items / units.lanes;
        let splits = (device.cores * units.sub_groups_per_core / sub_groups).clamp(1, super::MAX_SPLITS);
        let split_keys = keys.div_ceil(splits).next_multiple_of(FEWEST_SPLIT_KEYS);
        let tile = |items| LegacyTile {
            groups: [across(items), keys.div_ceil(split_keys), self.matrices()],
            items,
            rows: values,
            columns: stage_keys,
            ..LegacyTile::default()
        };

        let mask_form = match self.mask {
            None => NO_MASK,
            Some(mask) if mask.rows_align_to(16) && keys.is_multiple_of(stage_keys) => WIDE_MASK,
            Some(_) => ANY_MASK,
        };
        let call = Call::new(Kernel::MatrixAttention)
            .constant(Constant::Mode, mask_form)
            .constant(Constant::HasSecond, self.soft_cap != 0.0);
        Method {
            call,
            tiles: vec![tile(default_items), tile(2 * default_items)],
            split_keys,
            group_queries: group_queries(default_items),
            group_scratch: 2 * group_queries(default_items) * key_size.next_multiple_of(16),
            value_work: Work { matrix_operations: 1, ..Work::default() },
        }
    }
}
