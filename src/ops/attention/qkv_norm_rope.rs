//! All that happens to up to three of Q, K and V between their matmuls and attention, in one launch for each size
//! of head.

use super::rope::Rotation;
use crate::driver::Work;
use crate::kernels::kernel::qkv_norm_rope::{MAX_HEAD_SIZE, MAX_PROJECTIONS};
use crate::kernels::kernel::{QkvDstRow, RopeType, WrittenCacheType};
use crate::kernels::{Chains, Word};
use crate::ops::*;
use std::collections::BTreeSet;

/// Where the groups are more than the device runs at once.
const MAX_PREFILL_GROUP_SIZE: u64 = 64;
/// The tokens are the grid's second dimension, which NVIDIA limits to this.
const MAX_TOKENS: u64 = 65535;

/// One of Q, K and V. The fields are in the order of its steps, and the chains have the coordinates of `src`.
#[derive(Clone)]
pub struct Projection {
    /// (value, head, token).
    pub src: Tensor,
    /// That of an RMS norm over each head, if there is one.
    pub norm_eps: Option<f32>,
    pub after_norm: Chain,
    pub has_rope: bool,
    /// Its chain runs before the transform, and its `dst` gets what comes out of that.
    pub epilogue: Epilogue,
    /// Of a Walsh-Hadamard transform. 1 for none.
    pub hadamard_length: u64,
    pub indexing: DstIndexing,
}

/// Where in its `dst` a projection's values go. The ids are contiguous I64.
#[derive(Clone, Copy, PartialEq)]
pub enum DstIndexing {
    /// `dst` has the shape of `src`.
    Direct,
    /// `dst` is a cache, in which a token's heads make the row that its id names.
    ByToken { ids: Tensor },
    /// `dst` is a transposed cache, in which each value is a row with an id of its own.
    ByValue { ids: Tensor },
}

impl Projection {
    pub fn copy(src: Tensor, dst: Tensor, indexing: DstIndexing) -> Self {
        let (after_norm, epilogue) = (Chain::EMPTY, Epilogue::plain(dst));
        Self { src, norm_eps: None, after_norm, has_rope: false, epilogue, hadamard_length: 1, indexing }
    }

    fn ids(&self) -> Option<Tensor> {
        match self.indexing {
            DstIndexing::Direct => None,
            DstIndexing::ByToken { ids } | DstIndexing::ByValue { ids } => Some(ids),
        }
    }

    fn check(&self) -> Result<()> {
        let (src, dst) = (self.src, self.epilogue.dst);
        let [head_size, n_heads, n_tokens, n_batches] = src.shape;
        fits(src.kind == Type::F32 && src.has_contiguous_rows() && dst.has_contiguous_rows(), "a head has gaps")?;
        fits(head_size <= MAX_HEAD_SIZE && n_tokens <= MAX_TOKENS && n_batches == 1, "the heads are too large")?;
        let granularity = self.hadamard_length.max(dst.kind.block_values()).max(2);
        fits(head_size.is_multiple_of(granularity), "a head is not whole blocks")?;
        fits(dst.kind.is_float() || WrittenCacheType::from_word(dst.kind.0).is_some(), "the cache has no kernel")?;
        let fits_dst = match self.indexing {
            DstIndexing::Direct => dst.shape == src.shape,
            DstIndexing::ByToken { ids } => dst.shape[0] == head_size * n_heads && ids.elements() == n_tokens,
            DstIndexing::ByValue { ids } => dst.shape[0] == 1 && ids.elements() == src.elements(),
        };
        fits(fits_dst, "the result has another shape")
    }

    fn arguments(&self, index: u64, chains: &Chains, binder: &mut Binder) -> Result<kernel::QkvProjection> {
        let (src, dst) = (&self.src, &self.epilogue.dst);
        let head_bytes = src.shape[0] / dst.kind.block_values() * dst.kind.block_bytes();
        let (dst_row, dst_head_stride) = match self.indexing {
            DstIndexing::Direct => (QkvDstRow::OfToken, dst.strides[1]),
            DstIndexing::ByToken { .. } => (QkvDstRow::FromTokenId, head_bytes),
            DstIndexing::ByValue { .. } => (QkvDstRow::FromValueId, 0),
        };
        let (src_data, dst_data) = (binder.span(src)?, binder.span(dst)?);
        // A group reads its head whole before it writes any of it.
        if self.indexing == DstIndexing::Direct {
            let operands = chains.direct_operands(index).chain(chains.direct_operands(MAX_PROJECTIONS + index));
            operands.chain([src_data]).for_each(|read| binder.works_in_place(read, dst_data));
        }
        let row_dimension = if dst_row == QkvDstRow::OfToken { 2 } else { 1 };
        Ok(kernel::QkvProjection {
            src: src_data,
            dst: dst_data,
            src_head_stride: src.strides[1],
            src_token_stride: src.strides[2],
            dst_head_stride,
            dst_row_stride: dst.strides[row_dimension],
            has_norm: self.norm_eps.is_some(),
            eps: self.norm_eps.unwrap_or(0.0),
            hadamard_length: self.hadamard_length,
            ids: binder.optional_span(&self.ids())?,
            n_dst_rows: dst.shape[row_dimension],
            n_heads: src.shape[1],
            has_rope: self.has_rope,
            dst_type: dst.kind,
            dst_row,
        })
    }
}

#[derive(Clone)]
pub struct QkvNormRope {
    pub projections: Vec<Projection>,
    /// Of all the projections that have a ROPE.
    pub rotation: Option<Rotation>,
}

impl QkvNormRope {
    pub const MAX_PROJECTIONS: usize = MAX_PROJECTIONS as usize;

    pub fn head_size(&self) -> u64 {
        self.projections[0].src.shape[0]
    }

    pub fn n_tokens(&self) -> u64 {
        self.projections[0].src.shape[2]
    }

    pub fn head_sizes(&self) -> BTreeSet<u64> {
        self.projections.iter().map(|projection| projection.src.shape[0]).collect()
    }

    fn consts(&self) -> Result<kernel::QkvNormRopeConsts> {
        let mut quantized: Vec<_> = self.projections.iter().map(|projection| projection.epilogue.dst.kind).collect();
        quantized.retain(|kind| kind.is_quantized());
        quantized.dedup();
        fits(quantized.len() <= 2, "the caches have too many types")?;
        Ok(kernel::QkvNormRopeConsts {
            rope_type: self.rotation.as_ref().map_or(RopeType::Normal, |rotation| rotation.rope_type),
            has_freq_factors: self.rotation.as_ref().is_some_and(Rotation::has_freq_factors),
            head_size: self.head_size(),
            uses_slm: !quantized.is_empty() || self.projections.iter().any(|own| own.hadamard_length > 1),
            first_quantized_type: quantized.first().copied().unwrap_or(Type::F32),
            second_quantized_type: quantized.get(1).copied().unwrap_or(Type::F32),
        })
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        self.head_sizes().into_iter().try_for_each(|head_size| {
            let projections: Vec<_> =
                self.projections.iter().filter(|projection| projection.src.shape[0] == head_size).cloned().collect();
            let rotation = self.rotation.clone().filter(|_| projections.iter().any(|projection| projection.has_rope));
            Self { projections, rotation }.bind_one_head_size(binder)
        })
    }

    fn bind_one_head_size(&self, binder: &mut Binder) -> Result<()> {
        let (projections, head_size, n_tokens) = (&self.projections, self.head_size(), self.n_tokens());
        fits(projections.len() as u64 <= MAX_PROJECTIONS, "there are too many projections")?;
        let empty = Chain::EMPTY;
        let mut list = [&empty; 2 * MAX_PROJECTIONS as usize];
        for (index, projection) in projections.iter().enumerate() {
            projection.check()?;
            fits(projection.src.shape[2] == n_tokens, "the tokens differ")?;
            list[index] = &projection.after_norm;
            list[MAX_PROJECTIONS as usize + index] = &projection.epilogue.chain;
        }
        let chains = binder.chains(&list)?;
        let mut each = Vec::new();
        for (index, projection) in (0..).zip(projections) {
            each.push(projection.arguments(index, &chains, binder)?);
        }
        let n_heads: u64 = each.iter().map(|projection| projection.n_heads).sum();
        // No group reaches a projection past the last, so any arguments do for it.
        let [first, second, third] = [0, 1, 2].map(|index| each[index % each.len()]);
        let rotation = match &self.rotation {
            Some(rotation) => rotation.arguments(binder)?,
            None => Rotation::NO_ARGUMENTS,
        };
        let arguments = kernel::QkvNormRope { first, second, third, rotation, chains };

        // An item's pairs take their turns, so in decode each pair has an item.
        let pairs = (head_size / 2).next_multiple_of(32);
        let all_run_at_once = pairs * n_heads * n_tokens <= binder.device.cores * binder.device.items_per_core;
        let group_size = if all_run_at_once { pairs } else { pairs.min(MAX_PREFILL_GROUP_SIZE) };
        // Of the caches, it touches only these tokens' rows.
        let value_work = Work { operations: 64, matrix_operations: 0, bytes: 8 };
        let work = cost::repeated(value_work, cost::product_of([head_size, n_heads, n_tokens]));
        binder.push(arguments.launch(self.consts()?, Grid::new([n_heads, n_tokens, 1], group_size)).costing(work))
    }
}
