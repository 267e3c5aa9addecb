//! RMS_NORM, NORM and L2_NORM, which normalize each row. GROUP_NORM is made of these.

mod group_norm;
mod resident;

pub use group_norm::group_norm;
pub use resident::{NormPrologue, ResidentNorm};

use super::*;
use crate::kernels::kernel::NormKind;

/// Every group that shares a row reads all of it.
const MAX_GROUPS_PER_ROW: u64 = 8;

#[derive(Clone)]
pub struct Norm {
    pub(super) kind: NormKind,
    pub(super) src0: Tensor,
    pub(super) eps: f32,
    /// For GROUP_NORM, dimensions 0 and 1 of the tensors together are a row.
    pub(super) has_channels: bool,
    pub(super) epilogue: Epilogue,
}

impl Norm {
    pub fn select(node: &Node) -> Selection<Self> {
        let [src0] = operands(node, 1, 1)?;
        let kind = match node.op {
            "NORM" => NormKind::Layer,
            "L2_NORM" => NormKind::L2,
            _ => NormKind::Rms,
        };
        Self::new(kind, src0, node.result, node.float(0))
    }

    fn new(kind: NormKind, src0: Tensor, dst: Tensor, eps: f32) -> Selection<Self> {
        require(src0.kind.is_float() && dst.kind == src0.kind, "the types are not one float type")?;
        require(src0.shape == dst.shape, "the shapes differ")?;
        require_groups(Extent::of_rows(src0.shape).0)?;
        Ok(Self { kind, src0, eps, has_channels: false, epilogue: Epilogue::plain(dst) })
    }

    /// `src0` or the result, with each row in dimension 0.
    fn in_rows(&self, tensor: &Tensor) -> Result<Tensor> {
        let [pixels, channels, groups, images] = tensor.shape;
        let rows =
            if self.has_channels { tensor.reshaped([pixels * channels, groups, images, 1]) } else { Some(*tensor) };
        fits(rows.is_some(), "a group of channels has gaps")?;
        Ok(rows.unwrap_or(*tensor))
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let Epilogue { chain, dst: result } = &self.epilogue;
        if binder.wanted_f16_form(result).is_some() {
            let resident = ResidentNorm::of(self);
            if resident.check(&Chain::EMPTY).is_ok() {
                return resident.bind(binder);
            }
        }
        let (src0, dst) = (self.in_rows(&self.src0)?, self.in_rows(result)?);
        // A vector must not straddle two channels.
        let are_vectors_whole = chain.is_empty() || result.shape[0].is_multiple_of(4);
        let width = if chain.is_vectorizable() && are_vectors_whole { vector_width(&[&src0, &dst]) } else { 1 };
        let (vectorized, n_vectors) = (width > 1, src0.shape[0] / width);

        let chains = binder.chains(&[chain])?;
        let (src_data, dst_data) = (binder.span(&self.src0)?, binder.result_of(&chains, 0, result)?);
        binder.works_in_place(src_data, dst_data);
        let arguments = kernel::Norm {
            src0: kernel::Strided { data: src_data, strides: vector_strides(&src0, width) },
            dst: kernel::Strided { data: dst_data, strides: vector_strides(&dst, width) },
            rows: Extent::of_rows(src0.shape),
            n_vectors,
            eps: self.eps,
            dst_q8_1: if vectorized { binder.quantized_output(&dst)? } else { NOT_QUANTIZED },
            channels: Extent([result.shape[0], result.shape[1], 1, 1]),
            chains,
        };
        let has_channels = self.has_channels && !chain.operands().is_empty();
        let consts =
            kernel::NormConsts { kind: self.kind, src_type: src0.kind, dst_type: dst.kind, vectorized, has_channels };

        // Sharing rows keeps more cores busy. In place, a group would overwrite what the others still have to sum.
        let (n_rows, group_size) = (src0.rows(), row_group_size(n_vectors));
        let shares_rows = n_rows < binder.device.cores && !src0.overlaps(&dst);
        let groups_per_row = if shares_rows { n_vectors.div_ceil(group_size).min(MAX_GROUPS_PER_ROW) } else { 1 };
        binder.push(arguments.launch(consts, Grid::new([n_rows, groups_per_row, 1], group_size)))
    }
}
