//! LIGHTNING_INDEXER: the scores by which sparse attention picks its keys.

use crate::driver::DeviceProfile;
use crate::kernels::Kernel;
use crate::kernels::kernel::Strided;
use crate::kernels::kernel::lightning_indexer::{ITEM_KEYS, MAX_ITEM_QUERIES, TILE_QUERIES};
use crate::ops::*;

const MIN_ITEM_QUERIES: u64 = 8;

/// `spirv/attention/lightning_indexer.cl` describes the tensors.
struct LightningIndexer {
    q: Tensor,
    k: Tensor,
    weights: Tensor,
    mask: Tensor,
    dst: Tensor,
}

pub fn lightning_indexer(node: &Node) -> Selection<Operation> {
    let ([q, k, weights, mask], dst) = (operands(node, 4, 0)?, node.result);
    require_f32(&[q, weights, dst])?;
    require(Kernel::LightningIndexer.takes(k.kind) && mask.kind.is_float(), "the types have no kernel")?;
    let k = k.permuted([0, 2, 1, 3]);
    let ([head_size, n_heads, n_tokens, n_sequences], n_keys) = (q.shape, k.shape[1]);
    require(
        k.shape == [head_size, n_keys, 1, n_sequences]
            && weights.shape == [n_heads, n_tokens, 1, n_sequences]
            && mask.shape[..3] == [n_keys, n_tokens, 1]
            && dst.shape == [n_keys, n_tokens, 1, n_sequences],
        "the shapes do not fit",
    )?;
    require(n_heads <= TILE_QUERIES, "there are more than 64 heads")?;
    let indexer = LightningIndexer { q, k, weights, mask, dst };
    require_groups(indexer.tiles(MIN_ITEM_QUERIES, n_tokens).0)?;
    unfused(move |binder| indexer.bind(binder))
}

impl LightningIndexer {
    fn padded_heads(&self) -> u64 {
        self.q.shape[1].next_multiple_of(4)
    }

    fn tile_tokens(&self) -> u64 {
        TILE_QUERIES / self.padded_heads()
    }

    fn tiles(&self, item_queries: u64, n_tokens: u64) -> Extent {
        let [n_keys, _, _, n_sequences] = self.dst.shape;
        let tile_keys = ITEM_KEYS * MAX_GROUP_SIZE / TILE_QUERIES * item_queries;
        Extent([n_keys.div_ceil(tile_keys), n_tokens.div_ceil(self.tile_tokens()), 1, n_sequences])
    }

    /// With few tokens, smaller tiles keep more cores busy.
    fn item_queries(&self, device: &DeviceProfile) -> u64 {
        let fills_device = self.tiles(MAX_ITEM_QUERIES, self.dst.shape[1]).count() >= 2 * device.cores;
        if fills_device { device.item_limits.indexer_queries } else { MIN_ITEM_QUERIES }
    }

    fn bind(&self, binder: &mut Binder) -> Result<()> {
        let Self { q, k, weights, mask, dst } = self;
        let ([head_size, n_heads, n_tokens, n_sequences], n_keys) = (q.shape, k.shape[1]);
        let (tile_tokens, item_queries) = (self.tile_tokens(), self.item_queries(&binder.device));
        let consts = kernel::LightningIndexerConsts {
            format: k.kind,
            k_type: k.kind,
            mask_type: mask.kind,
            q_vectorized: is_vectorizable(q, 4),
            k_vectorized: is_vectorizable(k, 8),
            head_size,
            padded_heads: self.padded_heads(),
            tile_tokens,
            item_queries,
        };

        // A launch takes whole rows of tiles: some of the tokens, with all the keys.
        let row_work = cost::arithmetic(cost::product_of([2 * TILE_QUERIES, head_size, n_keys, n_sequences]));
        let launch_rows = cost::max_in_a_launch(n_tokens.div_ceil(tile_tokens), row_work, &binder.device);
        let launch_tokens = launch_rows * tile_tokens;
        for first_token in (0..n_tokens).step_by(launch_tokens as usize) {
            let own_tokens = launch_tokens.min(n_tokens - first_token);
            let tiles = self.tiles(item_queries, own_tokens);
            let arguments = kernel::LightningIndexer {
                q: skip(binder.strided(q)?, 2, first_token),
                k: binder.strided(k)?,
                weights: skip(binder.strided(weights)?, 1, first_token),
                mask: skip(binder.strided(mask)?, 1, first_token),
                dst: skip(binder.strided(dst)?, 1, first_token),
                n_heads,
                n_keys,
                n_tokens: own_tokens,
                n_mask_sequences: mask.shape[3],
                tiles,
            };
            let work = cost::repeated(row_work, own_tokens.div_ceil(tile_tokens));
            binder.push(arguments.launch(consts, Grid::linear(tiles.count(), MAX_GROUP_SIZE)).costing(work))?;
        }
        Ok(())
    }
}

/// The tensor from index `count` of one dimension on.
fn skip(tensor: Strided, dimension: usize, count: u64) -> Strided {
    Strided { data: tensor.data.after(count * tensor.strides[dimension]), ..tensor }
}
