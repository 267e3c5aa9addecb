//! The sum of each token's experts: the fusion of a series of ADDs.

use super::*;
use crate::ops::elementwise::{MAX_OPERAND_BYTES, Operand};

#[derive(Clone)]
pub struct MoeReduce {
    /// (row length, used experts, tokens).
    pub(in crate::ops) terms: Tensor,
    /// Computes the terms, which are then not stored.
    pub(in crate::ops) prologue: Option<Chain>,
    pub(in crate::ops) epilogue: Epilogue,
}

impl MoeReduce {
    pub fn chain_of_terms(&self) -> Chain {
        self.prologue.clone().unwrap_or_else(|| Chain::load(Operand::direct(self.terms)))
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        self.epilogue.require_contiguous_f32()?;
        let (terms, n_tokens) = (self.chain_of_terms(), self.terms.shape[2]);
        let tokens_at_once = (MAX_OPERAND_BYTES / (self.terms.row_bytes() * self.terms.shape[1])).max(1);
        for first in (0..n_tokens).step_by(tokens_at_once as usize) {
            let count = tokens_at_once.min(n_tokens - first);
            self.launch(binder, &terms.part(2, first, count), &self.epilogue.part(1, first, count))?;
        }
        Ok(())
    }

    fn launch(&self, binder: &mut Binder, terms: &Chain, Epilogue { chain, dst }: &Epilogue) -> Result<()> {
        let vectorized = is_vectorizable(dst, 4) && terms.is_vectorizable() && chain.is_vectorizable();
        let dst_extent = Extent::in_vectors(dst.shape, if vectorized { 4 } else { 1 });
        let chains = binder.chains(&[terms, chain])?;
        let dst = binder.result_of(&chains, 1, dst)?;
        let arguments = kernel::MoeReduce { dst, dst_extent, n_experts_used: self.terms.shape[1], chains };
        binder.push(arguments.launch(kernel::MoeReduceConsts { vectorized }, Grid::of_items(dst_extent.count())))
    }
}
