//! How sparse attention chooses its keys: LIGHTNING_INDEXER and TOP_K_MASK.

use super::elementwise::Elementwise;
use super::*;
use crate::kernels::{Call, Constant, Extent, Kernel};

/// As in `spirv/index_scores.cl`.
const TILE_QUERIES: u64 = 64;

pub fn index_scores(node: &Node) -> Selection<Operation> {
    let ([queries, keys, weights, mask], result) = (operands(node, 4, 0)?, node.result);
    require_f32(&[queries, weights, result])?;
    require(Kernel::IndexScores.takes(keys.kind) && mask.kind.is_float(), "the types have no kernel")?;
    let ([size, heads, tokens, sequences], keys) = (queries.shape, keys.permuted([0, 2, 1, 3]));
    let count = keys.shape[1];
    require(
        keys.shape == [size, count, 1, sequences]
            && weights.shape == [heads, tokens, 1, sequences]
            && mask.shape[..3] == [count, tokens, 1]
            && result.shape == [count, tokens, 1, sequences],
        "the shapes do not fit",
    )?;
    require(heads <= TILE_QUERIES, "there are more than 64 heads")?;
    let padded_heads = heads.next_multiple_of(4);
    let tile_tokens = TILE_QUERIES / padded_heads;
    let tiles = move |item_queries: u64| [count.div_ceil(8 * item_queries), tokens.div_ceil(tile_tokens), 1, sequences];
    require_groups(tiles(8))?;
    unfused(move |binder| {
        // With few tokens, smaller tiles keep more cores busy.
        let fills_device = tiles(16).iter().product::<u64>() >= 2 * binder.device.cores;
        let item_queries = if fills_device { binder.device.item_limits.indexer_queries } else { 8 };
        let call = Call::new(Kernel::IndexScores)
            .format(keys.kind)
            .constant(Constant::SourceType, keys.kind.0)
            .constant(Constant::SourceWide, is_vectorizable(&keys, 8))
            .constant(Constant::SecondType, mask.kind.0)
            .constant(Constant::SecondWide, is_vectorizable(&queries, 4))
            .constant(Constant::KeySize, size)
            .constant(Constant::Depth, item_queries)
            .constant(Constant::Rows, padded_heads)
            .constant(Constant::Columns, tile_tokens);

        let [across, down, ..] = tiles(item_queries);
        let row_work = cost::arithmetic(cost::product_of([2 * TILE_QUERIES, size, count, sequences]));
        let at_once = cost::most_in_a_launch(down, row_work, &binder.device) * tile_tokens;
        for first in (0..tokens).step_by(at_once as usize) {
            let own_tokens = at_once.min(tokens - first);
            let own_down = own_tokens.div_ceil(tile_tokens);
            let call = (call.clone())
                .strided(binder.input(&queries)?.after(first * queries.strides[2]), queries.strides)
                .strided(binder.input(&keys)?, keys.strides)
                .strided(binder.input(&weights)?.after(first * weights.strides[1]), weights.strides)
                .strided(binder.input(&mask)?.after(first * mask.strides[1]), mask.strides)
                .strided(binder.output(&result)?.after(first * result.strides[1]), result.strides)
                .sizes([heads, count, own_tokens, mask.shape[3]])
                .costing(cost::repeated(row_work, own_down));
            binder.push(group_for_each(call, [across, own_down, 1, sequences], 256))?;
        }
        Ok(())
    })
}

/// Masks everything, and then restores the picked cells and the extra ones.
pub fn top_k_mask(node: &Node) -> Selection<Operation> {
    let ([mask, picks], result) = (operands(node, 5, 0)?, node.result);
    let (scores, blocks, extra) = (node.source(2), node.source(3), node.source(4));
    require(mask.kind.is_float() && result.kind == mask.kind, "the types are not one float type")?;
    let has_rows_of = |kind: Type| move |tensor: Tensor| tensor.kind == kind && tensor.shape[1..] == result.shape[1..];
    let [cells, a, b, c] = result.shape;
    let block_cells = blocks.map_or(1, |blocks| blocks.shape[0]);
    let choices = blocks.map(|blocks| blocks.shape[1]).or(scores.map(|scores| scores.shape[0])).unwrap_or(cells);
    require(
        mask.shape[0] == cells
            && has_rows_of(Type::I32)(picks)
            && extra.is_none_or(has_rows_of(Type::I32))
            && scores.is_none_or(|scores| has_rows_of(Type::F32)(scores) && scores.shape[0] == choices)
            && blocks.is_none_or(|blocks| blocks.kind == Type::I32),
        "the sources do not fit",
    )?;
    let picked = picks.shape[0] * block_cells;
    require(picked <= MAX_ITEMS && picked.saturating_mul(result.rows()) <= MAX_ELEMENTS, "too many cells are picked")?;

    let lists = [Some((picks, scores, blocks, block_cells, choices)), extra.map(|extra| (extra, None, None, 1, cells))];
    unfused(move |binder| {
        Elementwise::fill(result, f32::NEG_INFINITY).bind(binder)?;
        for (picks, scores, blocks, block_cells, choices) in lists.into_iter().flatten() {
            let call = Call::new(Kernel::KeepCells)
                .constant(Constant::SourceType, mask.kind.0)
                .strided(binder.input(&mask)?, mask.strides)
                .extent(Extent(mask.shape))
                .strided(binder.input(&picks)?, picks.strides)
                .strided(binder.optional(&scores)?, optional_strides(&scores))
                .strided(binder.optional(&blocks)?, optional_strides(&blocks))
                .strided(binder.output(&result)?, result.strides)
                .sizes([cells, block_cells, choices, 0]);
            push_over(binder, call, Extent([picks.shape[0] * block_cells, a, b, c]))?;
        }
        Ok(())
    })
}
