//! FLASH_ATTN_EXT.

mod lightning_indexer;
mod mask;
mod matrix;
mod qkv_norm_rope;
mod rope;
mod soft_max;
mod top_k_mask;
mod vector;

pub use lightning_indexer::lightning_indexer;
pub use qkv_norm_rope::{DstIndexing, HeadNorm, Projection, QkvNormRope};
pub use rope::Rope;
pub use soft_max::SoftMax;
pub use top_k_mask::top_k_mask;

use self::mask::{alibi, require_mask, require_sinks};
use super::*;
use crate::driver::{DeviceProfile, Work};
use crate::ggml::Type;
use crate::kernels::kernel::QuantizedCacheType;
use crate::kernels::{Call, Constant, Kernel, LegacyTile, Word};
use crate::memory::Scratch;

/// The kernel that merges splits has an item for each.
const MAX_SPLITS: u64 = 256;
const MAX_SCRATCH_PER_LAUNCH: u64 = 16 << 20;

pub struct Attention {
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Option<Tensor>,
    sinks: Option<Tensor>,
    /// For each sequence, the rows of K and V that are its keys.
    cells: Option<Tensor>,
    result: Tensor,
    scale: f32,
    max_bias: f32,
    soft_cap: f32,
}

/// A kernel, and how it divides the work.
struct Method {
    call: Call,
    /// The default first. The others have at most twice its queries in a group.
    tiles: Vec<LegacyTile>,
    split_keys: u64,
    group_queries: u64,
    /// Bytes that each group needs for itself.
    group_scratch: u64,
    /// Of one query with one value of K or V.
    value_work: Work,
}

fn is_cache_type(kind: Type) -> bool {
    kind.is_float() || QuantizedCacheType::from_word(kind.0).is_some()
}

impl Attention {
    pub fn select(node: &Node) -> Selection<Self> {
        // Word 3 asks for a precision, and ours is the highest. Word 4 only promises that the mask is sparse.
        let ([q, k, v], mask, sinks, result) = (operands(node, 6, 5)?, node.source(3), node.source(4), node.result);
        require(
            q.kind == Type::F32 && result.kind == Type::F32 && result.is_contiguous(),
            "Q or the result is not F32",
        )?;
        require([k, v].iter().all(|cache| is_cache_type(cache.kind)), "the types of K and V have no kernel")?;
        require(
            (k.shape[0] | v.shape[0]).is_multiple_of(8) && vector::holds(1, 1, &k, &v),
            "the head size has no kernel",
        )?;

        require(k.has_contiguous_rows() && v.has_contiguous_rows(), "the rows of K or V are not contiguous")?;

        let [_, tokens, heads, sequences] = q.shape;
        let shared = heads.is_multiple_of(k.shape[2]) && sequences.is_multiple_of(k.shape[3]);
        require(shared && q.shape[0] == k.shape[0] && k.shape[1..] == v.shape[1..], "the shapes do not fit")?;
        require(result.shape == [v.shape[0], heads, tokens, sequences], "the result's shape does not fit")?;
        require_flat_index(&result)?;
        require(mask.is_none_or(|mask| mask.kind == Type::F16), "the mask is not F16")?;
        let cells = node.source(5);
        let fits = |cells: Tensor| {
            cells.kind == Type::I32 && cells.has_contiguous_rows() && cells.shape[1..] == [sequences, 1, 1]
        };
        require(
            cells.is_none_or(|cells| fits(cells) && cells.strides[1] <= MAX_ITEMS),
            "the lists of rows do not fit",
        )?;
        require_mask(mask, [cells.map_or(k.shape[1], |cells| cells.shape[0]), tokens, heads, sequences])?;
        require_sinks(sinks, heads)?;
        Ok(Self {
            q,
            k,
            v,
            mask,
            sinks,
            cells,
            result,
            scale: node.float(0),
            max_bias: node.float(1),
            soft_cap: node.float(2),
        })
    }

    /// The (token, head) pairs that share a KV head.
    fn shared_queries(&self) -> u64 {
        self.q.shape[1] * self.q.shape[2] / self.k.shape[2]
    }

    fn keys(&self) -> u64 {
        self.cells.map_or(self.k.shape[1], |cells| cells.shape[0])
    }

    fn matrices(&self) -> u64 {
        self.k.shape[2] * self.q.shape[3]
    }

    /// Of the groups that share one tile of queries.
    fn tile_work(&self, method: &Method) -> Work {
        let values = cost::product_of([method.group_queries, self.keys(), self.k.shape[0] + self.v.shape[0]]);
        cost::repeated(method.value_work, values)
    }

    /// How much of the grid's first and third dimension one launch takes.
    fn launch_size(&self, method: &Method, device: &DeviceProfile) -> [u64; 2] {
        let [across, splits, matrices] = method.tiles[0].groups;
        let by_scratch = MAX_SCRATCH_PER_LAUNCH.checked_div(method.group_scratch * splits).unwrap_or(u64::MAX);
        let most = cost::most_in_a_launch(across * matrices, self.tile_work(method), device).min(by_scratch).max(1);
        [(most / matrices).clamp(1, across), most.min(matrices)]
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let Self { q, k, v, result, soft_cap, .. } = self;
        let ([_, tokens, heads, sequences], [_, cells, kv_heads, kv_sequences], keys) = (q.shape, k.shape, self.keys());
        let units = binder.device.matrix_units.filter(|_| self.suits_matrix_units());
        let method = match units {
            Some(units) => self.matrix_method(units, &binder.device),
            None => self.vector_method(&binder.device),
        };
        let ([across, splits, matrices], [launch_across, launch_matrices]) =
            (method.tiles[0].groups, self.launch_size(&method, &binder.device));
        let tile_work = self.tile_work(&method);

        // The scratch has the groups' own bytes, with room for a larger tile, then the splits' means and weights.
        let own_bytes = 2 * method.group_scratch * launch_across * splits * launch_matrices;
        let [mean_bytes, weight_bytes] =
            [result.elements(), result.rows()].map(|count| 4 * count * splits * u64::from(splits > 1));
        let scratch_bytes = own_bytes + mean_bytes + weight_bytes;
        let scratch = (scratch_bytes > 0).then(|| binder.scratch(Scratch::Partials, scratch_bytes)).transpose()?;
        let means = scratch.filter(|_| splits > 1).map(|scratch| scratch.part(own_bytes, mean_bytes));
        let weights = scratch.filter(|_| splits > 1).map(|scratch| scratch.after(own_bytes + mean_bytes));
        let output = binder.output(result)?;
        let quantized = if units.is_none() || splits > 1 { binder.quantized_output(result)? } else { None };

        let mask = self.mask.unwrap_or(*q);
        let call = method
            .call
            .constant(Constant::SourceType, k.kind.0)
            .constant(Constant::SecondType, v.kind.0)
            .constant(Constant::Indexed, self.cells.is_some())
            .constant(Constant::KeySize, k.shape[0])
            .constant(Constant::ValueSize, v.shape[0])
            .strided(binder.input(q)?, q.strides)
            .strided(binder.input(k)?, k.strides)
            .strided(binder.input(v)?, v.strides)
            .strided(binder.optional(&self.mask)?, mask.strides)
            .pointer(binder.optional(&self.sinks)?)
            .output(means.unwrap_or(output))
            .output(weights)
            .sizes([tokens, keys, method.split_keys, heads / kv_heads])
            .sizes([kv_heads, sequences / kv_sequences, mask.shape[2], mask.shape[3]])
            .value([if *soft_cap == 0.0 { self.scale } else { self.scale / soft_cap }, *soft_cap])
            .value([alibi(heads, self.max_bias).heads, alibi(heads, self.max_bias).step])
            .pointer(binder.optional(&self.cells)?)
            .sizes([optional_strides(&self.cells)[1] / 4, cells - 1]);
        let last_argument = if units.is_some() { scratch } else { quantized.filter(|_| splits == 1) };

        for first_matrix in (0..matrices).step_by(launch_matrices as usize) {
            for first in (0..across).step_by(launch_across as usize) {
                let groups = [launch_across.min(across - first), splits, launch_matrices.min(matrices - first_matrix)];
                let bytes = cost::product_of([groups[2], keys, k.row_bytes() + v.row_bytes()]);
                let work = Work { bytes, ..cost::repeated(tile_work, groups[0] * groups[2]) };
                let call = call.clone().sizes([first, first_matrix]).pointer(last_argument).costing(work);
                binder.push(match groups == method.tiles[0].groups && method.tiles.len() > 1 {
                    true => {
                        let [queries, keys] = [self.shared_queries(), keys].map(u64::next_power_of_two);
                        call.choosing(format!("{queries}x{keys}x{matrices}"), method.tiles.clone())
                    }
                    false => call.tiled(LegacyTile { groups, ..method.tiles[0] }),
                })?;
            }
        }
        if splits > 1 {
            let merge = Call::new(Kernel::AttentionMerge).constant(Constant::ValueSize, v.shape[0]);
            let merge = merge.pointer(means).pointer(weights).pointer(output).pointer(quantized).sizes([splits]);
            binder.push(merge.grid([result.rows(), 1, 1], MAX_SPLITS))?;
        }
        Ok(())
    }
}
