//! FLASH_ATTN_EXT.

use super::soft_max::{alibi, require_mask, require_sinks};
use super::*;
use crate::ggml::Type;
use crate::kernels::{Call, Constant, Kernel};
use crate::memory::Scratch;

// As in `spirv/attention.cl`.
const TILE: u64 = 128;
const MAX_QUERY_VALUES: u64 = 2304;
const ITEM_QUERIES: u64 = 4;

/// The keys are split until each core has about this many work-groups.
const GROUPS_PER_CORE: u64 = 4;
/// Up to this many keys, the launch that merges splits costs more than they save.
const FEWEST_KEYS_TO_SPLIT: u64 = 2 * TILE;

pub struct Attention {
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Option<Tensor>,
    sinks: Option<Tensor>,
    result: Tensor,
    scale: f32,
    max_bias: f32,
    soft_cap: f32,
}

/// Whether a work-group has room for this many queries.
fn holds(queries: u64, k: &Tensor, v: &Tensor) -> bool {
    queries * k.shape[0] <= MAX_QUERY_VALUES && queries / ITEM_QUERIES * v.shape[0] / 8 <= TILE
}

impl Attention {
    pub fn select(node: &Node) -> Selection<Self> {
        // Word 3 asks for a precision, and ours is the highest. Word 4 only promises that the mask is sparse.
        let ([q, k, v], mask, sinks, result) = (operands(node, 5, 5)?, node.source(3), node.source(4), node.result);
        require(q.kind == Type::F32 && result.kind == Type::F32 && result.is_packed(), "Q or the result is not F32")?;
        let one_format = k.kind == v.kind || k.kind.is_float() && v.kind.is_float();
        require(one_format && Kernel::Attention.takes(k.kind), "the types of K and V have no kernel")?;
        require(
            (k.shape[0] | v.shape[0]).is_multiple_of(8) && holds(ITEM_QUERIES, &k, &v),
            "the head size has no kernel",
        )?;

        let [_, tokens, heads, sequences] = q.shape;
        let shared = heads.is_multiple_of(k.shape[2]) && sequences.is_multiple_of(k.shape[3]);
        require(shared && q.shape[0] == k.shape[0] && k.shape[1..] == v.shape[1..], "the shapes do not fit")?;
        require(result.shape == [v.shape[0], heads, tokens, sequences], "the result's shape does not fit")?;
        require_flat_index(&result)?;
        require(mask.is_none_or(|mask| mask.kind == Type::F16), "the mask is not F16")?;
        require_mask(mask, [k.shape[1], tokens, heads, sequences])?;
        require_sinks(sinks, heads)?;
        Ok(Self {
            q,
            k,
            v,
            mask,
            sinks,
            result,
            scale: node.float(0),
            max_bias: node.float(1),
            soft_cap: node.float(2),
        })
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let Self { q, k, v, result, soft_cap, .. } = self;
        let ([_, tokens, heads, sequences], [_, keys, kv_heads, kv_sequences]) = (q.shape, k.shape);
        let queries = tokens * heads / kv_heads;
        let widest = if binder.device.item_registers >= 128 { 16 } else { 8 };
        let fitting = [16, 8].into_iter().find(|&count| count <= widest && count < 2 * queries && holds(count, k, v));
        let group_queries = fitting.unwrap_or(ITEM_QUERIES);

        let (query_tiles, matrices) = (queries.div_ceil(group_queries), kv_heads * sequences);
        let wanted_splits = match keys > FEWEST_KEYS_TO_SPLIT {
            true => (GROUPS_PER_CORE * binder.device.cores / (query_tiles * matrices)).max(1),
            false => 1,
        };
        let split_keys = keys.div_ceil(wanted_splits).next_multiple_of(TILE);
        let splits = keys.div_ceil(split_keys);

        let mask = self.mask.unwrap_or(*q);
        let call = Call::new(Kernel::Attention)
            .format(k.kind)
            .constant(Constant::Columns, group_queries)
            .constant(Constant::KeySize, k.shape[0])
            .constant(Constant::ValueSize, v.shape[0])
            .constant(Constant::SourceType, k.kind.0)
            .constant(Constant::SourceWide, is_wide(k, 8))
            .constant(Constant::SecondType, v.kind.0)
            .constant(Constant::SecondWide, is_wide(v, 8))
            .strided(binder.input(q)?, q.strides)
            .strided(binder.input(k)?, k.strides)
            .strided(binder.input(v)?, v.strides)
            .strided(binder.optional(&self.mask)?, mask.strides)
            .pointer(binder.optional(&self.sinks)?)
            .grid([query_tiles, splits, matrices], TILE);
        let finish = |call: Call| {
            call.sizes([tokens, keys, split_keys, heads / kv_heads])
                .sizes([kv_heads, sequences / kv_sequences, mask.shape[2], mask.shape[3]])
                .value([if *soft_cap == 0.0 { self.scale } else { self.scale / soft_cap }, *soft_cap])
                .value(alibi(heads, self.max_bias))
        };

        let output = binder.output(result)?;
        if splits == 1 {
            return binder.push(finish(call.pointer(output).pointer(None)));
        }
        let mean_bytes = 4 * result.elements() * splits;
        let means = binder.memory.scratch(Scratch::Partials, mean_bytes + 4 * result.rows() * splits)?;
        let weights = means.after(mean_bytes);
        binder.push(finish(call.pointer(means).pointer(weights)))?;

        let merge = Call::new(Kernel::AttentionMerge).constant(Constant::ValueSize, v.shape[0]);
        let merge = merge.pointer(means).pointer(weights).pointer(output).sizes([result.rows()]).sizes([splits]);
        binder.push(merge.items(result.elements()))
    }
}
