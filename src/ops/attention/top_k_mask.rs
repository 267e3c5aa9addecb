//! TOP_K_MASK: the mask of sparse attention, which hides all cells but the picked ones.

use crate::ops::elementwise::Elementwise;
use crate::ops::*;

/// Cells that stay visible. `spirv/attention/top_k_mask.cl` describes the fields.
struct Picks {
    ids: Tensor,
    scores: Option<Tensor>,
    blocks: Option<Tensor>,
    n_candidates: u64,
}

pub fn top_k_mask(node: &Node) -> Selection<Operation> {
    let ([mask, ids], dst) = (operands(node, 5, 0)?, node.result);
    let (scores, blocks, extra_ids) = (node.source(2), node.source(3), node.source(4));
    require(mask.kind.is_float() && dst.kind == mask.kind, "the types are not one float type")?;
    let n_cells = dst.shape[0];
    let n_candidates = match (blocks, scores) {
        (Some(blocks), _) => blocks.shape[1],
        (None, Some(scores)) => scores.shape[0],
        (None, None) => n_cells,
    };
    let has_dst_rows = |tensor: Tensor, kind: Type| tensor.kind == kind && tensor.shape[1..] == dst.shape[1..];
    require(
        mask.shape[0] == n_cells
            && has_dst_rows(ids, Type::I32)
            && extra_ids.is_none_or(|ids| has_dst_rows(ids, Type::I32))
            && scores.is_none_or(|scores| has_dst_rows(scores, Type::F32) && scores.shape[0] == n_candidates)
            && blocks.is_none_or(|blocks| blocks.kind == Type::I32),
        "the sources do not fit",
    )?;
    let top_k = Picks { ids, scores, blocks, n_candidates };
    let picked = top_k.row_cells();
    require(picked <= MAX_ITEMS && picked.saturating_mul(dst.rows()) <= MAX_ELEMENTS, "too many cells are picked")?;

    unfused(move |binder| {
        Elementwise::fill(dst, f32::NEG_INFINITY).bind(binder)?;
        top_k.copy(&mask, &dst, binder)?;
        if let Some(ids) = extra_ids {
            Picks { ids, scores: None, blocks: None, n_candidates: n_cells }.copy(&mask, &dst, binder)?;
        }
        Ok(())
    })
}

impl Picks {
    fn block_cells(&self) -> u64 {
        self.blocks.map_or(1, |blocks| blocks.shape[0])
    }

    /// How many cells of each row are picked.
    fn row_cells(&self) -> u64 {
        self.ids.shape[0] * self.block_cells()
    }

    fn copy(&self, mask: &Tensor, dst: &Tensor, binder: &mut Binder) -> Result<()> {
        let arguments = kernel::TopKMask {
            mask: binder.strided(mask)?,
            mask_extent: Extent(mask.shape),
            ids: binder.strided(&self.ids)?,
            scores: binder.optional_strided(&self.scores)?,
            blocks: binder.optional_strided(&self.blocks)?,
            dst: binder.strided(dst)?,
            n_cells: dst.shape[0],
            block_cells: self.block_cells(),
            n_candidates: self.n_candidates,
        };
        let picked = Extent([self.row_cells(), dst.shape[1], dst.shape[2], dst.shape[3]]);
        binder.push_over(arguments, kernel::TopKMaskConsts { mask_type: mask.kind }, picked)
    }
}
