//! RMS_NORM, NORM and L2_NORM, which normalize each row. GROUP_NORM is made of these.

mod group_norm;

pub use group_norm::group_norm;

use super::matmul::MulMat;
use super::*;
use crate::kernels::kernel::NormKind;

/// Every group that shares a row reads all of it.
const MAX_GROUPS_PER_ROW: u64 = 8;

#[derive(Clone)]
pub struct Norm {
    pub(super) kind: NormKind,
    pub(super) src0: Tensor,
    pub(super) dst: Tensor,
    pub(super) eps: f32,
    /// A fused MUL by one contiguous F32 row.
    pub(super) weights: Option<Tensor>,
    /// A fused ADD of such a row, after the MUL.
    pub(super) bias: Option<Tensor>,
    /// A fused MUL_MAT of `dst` with a few contiguous F32 rows, such as those of an MoE router.
    pub(super) router: Option<Box<MulMat>>,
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
        Ok(Self { kind, src0, dst, eps, weights: None, bias: None, router: None })
    }

    fn grid(&self, n_vectors: u64, cores: u64) -> Grid {
        let (n_rows, group_size) = (self.src0.rows(), row_group_size(n_vectors));
        let groups_per_row = if let Some(router) = &self.router {
            router.rows()
        } else if n_rows < cores && !self.src0.overlaps(&self.dst) {
            // Sharing rows keeps more cores busy. In place, a group would overwrite what the others still have to sum.
            n_vectors.div_ceil(group_size).min(MAX_GROUPS_PER_ROW)
        } else {
            1
        };
        Grid::new([n_rows, groups_per_row, 1], group_size)
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let Self { src0, dst, .. } = self;
        let width = vector_width(&[src0, dst, &self.weights.unwrap_or(*src0), &self.bias.unwrap_or(*src0)]);
        let (vectorized, n_vectors) = (width > 1, src0.shape[0] / width);
        let router = self.router.as_deref();
        let arguments = kernel::Norm {
            src0: binder.strided_in_vectors(src0, width)?,
            dst: binder.strided_in_vectors(dst, width)?,
            rows: Extent::of_rows(src0.shape),
            n_vectors,
            eps: self.eps,
            weights: binder.optional_span(&self.weights)?,
            bias: binder.optional_span(&self.bias)?,
            dst_q8_1: if vectorized && dst.kind == Type::F32 { binder.quantized_output(dst)? } else { None },
            router_weights: binder.optional_span(&router.map(|router| router.src0))?,
            router_bias: binder.optional_span(&router.and_then(|router| router.bias))?,
            router_logits: binder.optional_span(&router.map(|router| router.dst))?,
        };
        let consts =
            kernel::NormConsts { kind: self.kind, data_type: src0.kind, vectorized, has_router: router.is_some() };
        binder.push(arguments.launch(consts, self.grid(n_vectors, binder.device.cores)))
    }
}
