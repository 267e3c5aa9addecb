//! Element-wise ops and copies that have been chained, and that no other kernel has taken in.

use super::chain_arguments::is_coalesced;
use super::*;

#[derive(Clone)]
pub struct MapChain(pub Epilogue);

impl MapChain {
    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        binder.map_chain(&self.0).and_then(|call| binder.push(call))
    }
}

impl Binder<'_> {
    /// If this fails, it has changed nothing.
    pub(super) fn map_chain(&mut self, Epilogue { chain, dst }: &Epilogue) -> Result<Call> {
        fits(dst.elements() <= MAX_ITEMS && is_coalesced(dst), "the result is too large")?;
        let vectorized = is_vectorizable(dst, 4) && chain.is_vectorizable();
        let extent = Extent::in_vectors(dst.shape, if vectorized { 4 } else { 1 });
        let chains = self.chains(&[chain])?;
        let arguments = kernel::MapChain {
            dst: kernel::Strided { data: self.result_of(&chains, 0, dst)?, strides: dst.strides },
            extent,
            dst_q8_1: if vectorized { self.quantized_output(dst)? } else { NOT_QUANTIZED },
            chains,
        };
        let consts = kernel::MapChainConsts { dst_type: dst.kind, vectorized };
        Ok(arguments.launch(consts, Grid::of_items(extent.count())))
    }
}
