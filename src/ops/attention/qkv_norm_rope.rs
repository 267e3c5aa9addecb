//! The fusion of RMS_NORM, MUL, ROPE and SET_ROWS, for up to three of Q, K and V in one launch.

use super::rope::Rotation;
use crate::driver::Work;
use crate::kernels::kernel::QkvDstRow;
use crate::kernels::kernel::qkv_norm_rope::MAX_ITEM_PAIRS;
use crate::ops::*;

const SMALL_GROUP_SIZE: u64 = 32;
const LARGE_GROUP_SIZE: u64 = 64;

/// One of Q, K and V, on its way from its matmul to attention.
#[derive(Clone, Copy)]
pub struct Projection {
    /// F32, with contiguous rows: (value, head, token).
    pub src: Tensor,
    pub norm: Option<HeadNorm>,
    pub has_rope: bool,
    pub dst: Tensor,
    pub indexing: DstIndexing,
}

/// An RMS norm over each head.
#[derive(Clone, Copy)]
pub struct HeadNorm {
    pub weights: Tensor,
    pub eps: f32,
}

/// Where in its `dst` a projection's values go. The ids are I64.
#[derive(Clone, Copy)]
pub enum DstIndexing {
    /// `dst` has the shape of `src`.
    Direct,
    /// `dst` is a cache, in which a token's heads make the row that its id names.
    ByToken { ids: Tensor },
    /// `dst` is a transposed cache, in which each value is a row with an id of its own.
    ByValue { ids: Tensor },
}

impl Projection {
    /// What it reads besides `src`.
    pub fn tables(&self) -> impl Iterator<Item = Tensor> + use<> {
        self.norm_weights().into_iter().chain(self.ids())
    }

    fn norm_weights(&self) -> Option<Tensor> {
        self.norm.map(|norm| norm.weights)
    }

    fn ids(&self) -> Option<Tensor> {
        match self.indexing {
            DstIndexing::Direct => None,
            DstIndexing::ByToken { ids } | DstIndexing::ByValue { ids } => Some(ids),
        }
    }

    fn arguments(&self, binder: &mut Binder) -> Result<kernel::QkvProjection> {
        let Self { src, dst, .. } = self;
        let (dst_row, dst_head_stride) = match self.indexing {
            DstIndexing::Direct => (QkvDstRow::OfToken, dst.strides[1]),
            DstIndexing::ByToken { .. } => (QkvDstRow::FromTokenId, src.shape[0] * dst.kind.block_bytes()),
            DstIndexing::ByValue { .. } => (QkvDstRow::FromValueId, 0),
        };
        let row_dimension = if dst_row == QkvDstRow::OfToken { 2 } else { 1 };
        Ok(kernel::QkvProjection {
            src: binder.span(src)?,
            dst: binder.span(dst)?,
            src_head_stride: src.strides[1],
            src_token_stride: src.strides[2],
            dst_head_stride,
            dst_row_stride: dst.strides[row_dimension],
            norm_weights: binder.optional_span(&self.norm_weights())?,
            eps: self.norm.map_or(0.0, |norm| norm.eps),
            ids: binder.optional_span(&self.ids())?,
            n_dst_rows: dst.shape[row_dimension],
            n_heads: src.shape[1],
            has_rope: self.has_rope,
            dst_type: dst.kind,
            dst_row,
        })
    }
}

/// The projections have one head size and one number of tokens.
#[derive(Clone)]
pub struct QkvNormRope {
    pub projections: Vec<Projection>,
    pub rotation: Rotation,
}

impl QkvNormRope {
    pub const MAX_PROJECTIONS: usize = 3;
    pub const MAX_HEAD_SIZE: u64 = 2 * MAX_ITEM_PAIRS * LARGE_GROUP_SIZE;

    pub fn head_size(&self) -> u64 {
        self.projections[0].src.shape[0]
    }

    pub fn n_tokens(&self) -> u64 {
        self.projections[0].src.shape[2]
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let Self { projections, rotation } = self;
        let (head_size, n_tokens) = (self.head_size(), self.n_tokens());
        let n_heads = projections.iter().map(|projection| projection.src.shape[1]).sum();
        // No group reaches a projection past the last, so any arguments do for it.
        let projection = |index: usize| &projections[index % projections.len()];
        let arguments = kernel::QkvNormRope {
            first: projection(0).arguments(binder)?,
            second: projection(1).arguments(binder)?,
            third: projection(2).arguments(binder)?,
            rotation: rotation.arguments(binder)?,
        };
        let consts = kernel::QkvNormRopeConsts {
            rope_type: rotation.rope_type,
            has_freq_factors: rotation.has_freq_factors(),
            head_size,
        };
        let group_size = if head_size <= 2 * SMALL_GROUP_SIZE { SMALL_GROUP_SIZE } else { LARGE_GROUP_SIZE };
        // Of the caches, it touches only these tokens' rows.
        let value_work = Work { operations: 64, matrix_operations: 0, bytes: 8 };
        let work = cost::repeated(value_work, cost::product_of([head_size, n_heads, n_tokens]));
        binder.push(arguments.launch(consts, Grid::new([n_heads, n_tokens, 1], group_size)).costing(work))
    }
}
