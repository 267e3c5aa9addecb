//! A tensor as an array of aligned chunks of bytes, which is all that a copy needs to know of it.

use super::*;
use crate::kernels::kernel::chunk::MAX_CHUNK_BYTES;

/// `shape` and `strides` count chunks in dimension 0.
#[derive(Clone, Copy)]
pub struct Chunked {
    pub shape: [u64; 4],
    pub strides: [u64; 4],
    pub chunk_bytes: u64,
    location: u64,
}

impl Chunked {
    /// A chunk is an element, or for a quantized type as many bytes as its blocks are aligned to.
    pub fn of(tensor: &Tensor) -> Self {
        let Tensor { mut shape, mut strides, location, kind, .. } = *tensor;
        let chunk_bytes = kind.alignment();
        if kind.is_quantized() {
            shape[0] = tensor.row_bytes() / chunk_bytes;
            strides[0] = chunk_bytes;
        }
        Self { shape, strides, chunk_bytes, location }
    }

    /// Whether each `count` neighbours in a row would make one aligned chunk.
    pub fn can_join(&self, count: u64) -> bool {
        let is_aligned = |offset: u64| offset.is_multiple_of(count * self.chunk_bytes);
        let rows_are_aligned =
            is_aligned(self.location) && (1..4).all(|d| self.shape[d] <= 1 || is_aligned(self.strides[d]));
        self.strides[0] == self.chunk_bytes && self.shape[0].is_multiple_of(count) && rows_are_aligned
    }

    /// With `count` neighbours as one chunk.
    pub fn joined(mut self, count: u64) -> Self {
        self.shape[0] /= count;
        self.strides[0] *= count;
        self.chunk_bytes *= count;
        self
    }

    pub fn permuted(self, order: [usize; 4]) -> Self {
        Self { shape: order.map(|d| self.shape[d]), strides: order.map(|d| self.strides[d]), ..self }
    }

    /// As a kernel's argument, given the tensor's bytes.
    pub fn strided(&self, data: DeviceSpan) -> kernel::Strided {
        kernel::Strided { data, strides: self.strides }
    }
}

/// The largest number of neighbours that all the tensors can join into one chunk. It divides `shift`, the number of
/// chunks by which values move along a row.
pub fn max_join(tensors: &[Chunked], shift: u64) -> u64 {
    for count in [16, 8, 4, 2] {
        let can_join = |tensor: &Chunked| count * tensor.chunk_bytes <= MAX_CHUNK_BYTES && tensor.can_join(count);
        if shift.is_multiple_of(count) && tensors.iter().all(can_join) {
            return count;
        }
    }
    1
}

/// The two sides of a copy.
#[derive(Clone, Copy)]
pub struct ChunkedCopy {
    pub src: Chunked,
    pub dst: Chunked,
}

impl ChunkedCopy {
    /// Tensors of one shape may be visited in any order. Those get dst's order in memory, and the fewest dimensions.
    pub fn new(src: &Tensor, dst: &Tensor) -> Self {
        let copy = Self { src: Chunked::of(src), dst: Chunked::of(dst) };
        if src.shape == dst.shape { copy.in_memory_order().with_merged_dimensions().in_memory_order() } else { copy }
    }

    pub fn joined(self, count: u64) -> Self {
        Self { src: self.src.joined(count), dst: self.dst.joined(count) }
    }

    pub fn permuted(self, order: [usize; 4]) -> Self {
        Self { src: self.src.permuted(order), dst: self.dst.permuted(order) }
    }

    /// Sorts the dimensions by dst's strides, with those of size 1 last.
    fn in_memory_order(self) -> Self {
        let mut order = [0, 1, 2, 3];
        order.sort_by_key(|&d| (self.dst.shape[d] == 1, self.dst.strides[d]));
        self.permuted(order)
    }

    /// Merges each dimension into the one before it, where it continues that one on both sides.
    fn with_merged_dimensions(mut self) -> Self {
        for d in (0..3).rev() {
            let size = self.src.shape[d].saturating_mul(self.src.shape[d + 1]);
            let continues = |side: &Chunked| side.strides[d + 1] == side.shape[d] * side.strides[d];
            if size <= MAX_ITEMS && continues(&self.src) && continues(&self.dst) {
                for side in [&mut self.src, &mut self.dst] {
                    side.shape[d] = size;
                    side.shape[d + 1] = 1;
                }
            }
        }
        self
    }
}
