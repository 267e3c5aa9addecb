//! FLASH_ATTN_EXT.

use super::soft_max::{alibi, require_mask, require_sinks};
use super::*;
use crate::driver::Capabilities;
use crate::ggml::Type;
use crate::kernels::{Call, Constant, Kernel};
use crate::memory::Scratch;

// As in `spirv/attention.cl`.
const TILE: u64 = 128;
const MAX_QUERY_VALUES: u64 = 2304;

/// The kernel that merges splits has an item for each.
const MAX_SPLITS: u64 = 256;
/// The keys are split until each core has about this many work-groups.
const GROUPS_PER_CORE: u64 = 2;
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

struct Tiling {
    queries: u64,
    item_queries: u64,
    items: u64,
    depth: u64,
    split_keys: u64,
    grid: [u64; 3],
}

/// Whether a work-group has room for this many queries.
fn holds(queries: u64, item_queries: u64, k: &Tensor, v: &Tensor) -> bool {
    queries * k.shape[0] <= MAX_QUERY_VALUES && queries.div_ceil(item_queries) * v.shape[0] / 8 <= TILE
}

impl Attention {
    pub fn select(node: &Node) -> Selection<Self> {
        // Word 3 asks for a precision, and ours is the highest. Word 4 only promises that the mask is sparse.
        let ([q, k, v], mask, sinks, result) = (operands(node, 5, 5)?, node.source(3), node.source(4), node.result);
        require(q.kind == Type::F32 && result.kind == Type::F32 && result.is_packed(), "Q or the result is not F32")?;
        let one_format = k.kind == v.kind || k.kind.is_float() && v.kind.is_float();
        require(one_format && Kernel::Attention.takes(k.kind), "the types of K and V have no kernel")?;
        require((k.shape[0] | v.shape[0]).is_multiple_of(8) && holds(1, 1, &k, &v), "the head size has no kernel")?;

        require(k.has_packed_rows() && v.has_packed_rows(), "the rows of K or V are not packed")?;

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

    fn tiling(&self, device: &Capabilities) -> Tiling {
        let ([size, tokens, heads, sequences], [_, keys, kv_heads, _]) = (self.q.shape, self.k.shape);
        let (shared_queries, matrices) = (tokens * heads / kv_heads, kv_heads * sequences);
        // An item sums eight values for each, which may take a quarter of its registers.
        let item_queries = (device.item_registers / 32).clamp(1, 4);
        let is_short = keys <= FEWEST_KEYS_TO_SPLIT;
        // Sharing K and V saves bandwidth, which counts once the keys are many or every core has a group.
        let suits = |&count: &u64| {
            let is_useful =
                count < 2 * shared_queries && (!is_short || shared_queries / count * matrices >= device.cores);
            is_useful && count <= item_queries.pow(2) && holds(count, item_queries, &self.k, &self.v)
        };
        let queries = [16, 8, 4, 2].into_iter().find(suits).unwrap_or(1);

        let groups = shared_queries.div_ceil(queries) * matrices;
        let wanted_splits = if is_short { 1 } else { (GROUPS_PER_CORE * device.cores / groups).clamp(1, MAX_SPLITS) };
        let split_keys = keys.div_ceil(wanted_splits).next_multiple_of(TILE);

        // Few queries leave registers for more loads in flight, and too little work to hide memory's latency otherwise.
        let items = if queries <= 8 && size.is_multiple_of(16) { 2 * TILE } else { TILE };
        let most = (if queries <= 4 { item_queries.pow(2) } else { item_queries } / 2).max(1);
        let depth = (size / 8 / (items / TILE)).trailing_zeros().min(most.ilog2());
        Tiling {
            queries,
            item_queries: item_queries.min(queries),
            items,
            depth: 1 << depth,
            split_keys,
            grid: [shared_queries.div_ceil(queries), keys.div_ceil(split_keys), matrices],
        }
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let Self { q, k, v, result, soft_cap, .. } = self;
        let ([_, tokens, heads, sequences], [_, keys, kv_heads, kv_sequences]) = (q.shape, k.shape);
        let (tiling, mask) = (self.tiling(&binder.device), self.mask.unwrap_or(*q));
        let call = Call::new(Kernel::Attention)
            .format(k.kind)
            .constant(Constant::Columns, tiling.queries)
            .constant(Constant::Rows, tiling.item_queries)
            .constant(Constant::Depth, tiling.depth)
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
            .grid(tiling.grid, tiling.items);
        let finish = |call: Call| {
            call.sizes([tokens, keys, tiling.split_keys, heads / kv_heads])
                .sizes([kv_heads, sequences / kv_sequences, mask.shape[2], mask.shape[3]])
                .value([if *soft_cap == 0.0 { self.scale } else { self.scale / soft_cap }, *soft_cap])
                .value(alibi(heads, self.max_bias))
        };

        let (output, quantized, splits) = (binder.output(result)?, binder.quantized_output(result)?, tiling.grid[1]);
        if splits == 1 {
            return binder.push(finish(call.pointer(output).pointer(None).pointer(quantized)));
        }
        let mean_bytes = 4 * result.elements() * splits;
        let means = binder.memory.scratch(Scratch::Partials, mean_bytes + 4 * result.rows() * splits)?;
        let weights = means.after(mean_bytes);
        binder.push(finish(call.pointer(means).pointer(weights).pointer(None)))?;

        let merge = Call::new(Kernel::AttentionMerge).constant(Constant::ValueSize, v.shape[0]);
        let merge = merge.pointer(means).pointer(weights).pointer(output).pointer(quantized).sizes([splits]);
        binder.push(merge.grid([result.rows(), 1, 1], MAX_SPLITS))
    }
}
