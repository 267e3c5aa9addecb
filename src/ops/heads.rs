//! Norm, rotation and the cache write, for up to three of Q, K and V in one launch. It exists only as a fusion.

use super::rope::Rotation;
use super::*;
use crate::driver::Work;
use crate::kernels::{Call, Constant, Kernel};

/// Where a stream's heads go, as in `spirv/heads.cl`.
#[derive(Clone, Copy)]
pub enum Destination {
    /// A tensor with the source's shape.
    Alike(Tensor),
    /// A token's heads make the row that its I64 id names.
    Rows { cache: Tensor, ids: Tensor },
    /// Each value is a row of its own, with an I64 id.
    Scattered { cache: Tensor, ids: Tensor },
}

#[derive(Clone, Copy)]
pub struct Stream {
    /// F32 values in contiguous rows, heads, tokens.
    pub source: Tensor,
    /// An RMS norm's weights and epsilon.
    pub norm: Option<(Tensor, f32)>,
    pub is_rotated: bool,
    pub destination: Destination,
}

impl Stream {
    pub fn target(&self) -> Tensor {
        let (Destination::Alike(cache) | Destination::Rows { cache, .. } | Destination::Scattered { cache, .. }) =
            self.destination;
        cache
    }

    /// What it reads besides its source.
    pub fn tables(&self) -> impl Iterator<Item = Tensor> + use<> {
        self.norm.map(|(weights, _)| weights).into_iter().chain(self.ids())
    }

    fn ids(&self) -> Option<Tensor> {
        match self.destination {
            Destination::Alike(_) => None,
            Destination::Rows { ids, .. } | Destination::Scattered { ids, .. } => Some(ids),
        }
    }

    fn pass_to(&self, call: Call, binder: &mut Binder) -> Result<Call> {
        let (source, target) = (&self.source, self.target());
        let head_bytes = source.shape[0] * target.kind.block_bytes();
        let (placing, [head_stride, row_stride], rows) = match self.destination {
            Destination::Alike(_) => (0, [target.strides[1], target.strides[2]], target.shape[2]),
            Destination::Rows { .. } => (1, [head_bytes, target.strides[1]], target.shape[1]),
            Destination::Scattered { .. } => (2, [0, target.strides[1]], target.shape[1]),
        };
        Ok(call
            .pointer(binder.input(source)?)
            .strided(binder.output(&target)?, [source.strides[1], source.strides[2], head_stride, row_stride])
            .pointer(binder.optional(&self.norm.map(|(weights, _)| weights))?)
            .value(self.norm.map_or(0.0, |(_, epsilon)| epsilon))
            .pointer(binder.optional(&self.ids())?)
            .sizes([rows])
            .sizes([source.shape[1], self.is_rotated.into(), target.kind.0.into(), placing]))
    }
}

/// The streams have one head size and one number of tokens.
#[derive(Clone)]
pub struct Heads {
    pub(super) streams: Vec<Stream>,
    pub(super) rotation: Rotation,
}

impl Heads {
    pub const MOST_STREAMS: usize = 3;
    pub const LARGEST_HEAD: u64 = 512;

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let [head_size, _, tokens, _] = self.streams[0].source.shape;
        let mut call = Call::new(Kernel::Heads).constant(Constant::KeySize, head_size);
        // No group reaches a stream past the last, so any arguments do for it.
        for stream in self.streams.iter().cycle().take(Self::MOST_STREAMS) {
            call = stream.pass_to(call, binder)?;
        }
        let heads = self.streams.iter().map(|stream| stream.source.shape[1]).sum();
        let call = self.rotation.pass_to(call, binder)?.grid([heads, tokens, 1], if head_size <= 64 { 32 } else { 64 });
        // Of the caches, it touches only these tokens' rows.
        let value_work = Work { operations: 64, matrix_operations: 0, bytes: 8 };
        binder.push(call.costing(cost::repeated(value_work, cost::product_of([head_size, heads, tokens]))))
    }
}
