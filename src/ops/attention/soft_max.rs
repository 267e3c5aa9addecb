//! SOFT_MAX, with its mask, ALiBi and sinks.

use super::mask::{alibi, require_mask, require_sinks};
use crate::kernels::kernel::SoftMaxPass;
use crate::memory::Scratch;
use crate::ops::*;

#[derive(Clone)]
pub struct SoftMax {
    pub source: Tensor,
    mask: Option<Tensor>,
    sinks: Option<Tensor>,
    pub result: Tensor,
    scale: f32,
    max_bias: f32,
    chunks: RowChunks,
}

impl SoftMax {
    pub fn select(node: &Node) -> Selection<Self> {
        let ([source], mask, sinks, result) = (operands(node, 3, 2)?, node.source(1), node.source(2), node.result);
        require(
            [source, result].iter().all(|t| t.kind == Type::F32 && t.is_contiguous()),
            "the scores are not contiguous F32",
        )?;
        require(source.shape == result.shape, "the shapes differ")?;
        let chunks = RowChunks::of(source.shape)?;
        require_mask(mask, source.shape)?;
        require_sinks(sinks, source.shape[2])?;
        Ok(Self { source, mask, sinks, result, scale: node.float(0), max_bias: node.float(1), chunks })
    }

    pub fn is_bare(&self) -> bool {
        self.mask.is_none() && self.sinks.is_none() && self.scale == 1.0
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let Self { source, result, chunks, .. } = self;
        let mask = self.mask.unwrap_or(*source);
        let (passes, chunk_stats): (&[_], _) = if chunks.are_whole_rows() {
            (&[SoftMaxPass::WholeRows], None)
        } else {
            let stats = binder.scratch(Scratch::Partials, 8 * chunks.groups.count())?;
            (&[SoftMaxPass::ChunkStats, SoftMaxPass::Normalize], Some(stats))
        };
        let arguments = kernel::SoftMax {
            src: binder.span(source)?,
            mask: binder.optional_strided(&self.mask)?,
            mask_rows: Extent::of_rows(mask.shape),
            sinks: binder.optional_span(&self.sinks)?,
            dst: binder.span(result)?,
            chunk_stats,
            scale: self.scale,
            alibi: alibi(source.shape[2], self.max_bias),
            row_length: chunks.row_length,
            groups: chunks.groups,
        };
        for &pass in passes {
            let consts = kernel::SoftMaxConsts {
                pass,
                has_mask: self.mask.is_some(),
                mask_type: mask.kind,
                vectorized: vector_width(&[source, &mask, result]) > 1,
                item_vectors: chunks.item_vectors,
            };
            binder.push(arguments.launch(consts, chunks.grid()))?;
        }
        Ok(())
    }
}
