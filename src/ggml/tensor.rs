//! Tensors and graph nodes as plain values: all that planning may look at, and so the key of a plan.

use super::Type;
use smallvec::SmallVec;
use std::{fmt, ops::Range, sync::Arc};

/// Where ggml says that some bytes are. Only `memory` can turn this into something that a kernel or a copy accepts.
pub type Location = u64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tensor {
    pub kind: Type,
    /// Values in each dimension.
    pub shape: [u64; 4],
    /// Bytes between neighbours, which in dimension 0 are blocks.
    pub strides: [u64; 4],
    /// Zero until ggml has allocated the tensor.
    pub location: Location,
    /// A whole tensor that no op produced, outside compute buffers: it may be a weight.
    pub is_persistent_leaf: bool,
    /// The node whose result this is or is a view of, by its index in ggml's graph. After an in-place op, it is that op.
    pub producer: Option<u32>,
}

impl Tensor {
    pub fn contiguous(kind: Type, shape: [u64; 4], location: Location) -> Self {
        let row = shape[0] / kind.block_values() * kind.block_bytes();
        let strides = [kind.block_bytes(), row, row * shape[1], row * shape[1] * shape[2]];
        Self { kind, shape, strides, location, is_persistent_leaf: false, producer: None }
    }

    pub fn elements(&self) -> u64 {
        self.shape.iter().fold(1, |product, size| product.saturating_mul(*size))
    }

    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    pub fn rows(&self) -> u64 {
        self.shape[1] * self.shape[2] * self.shape[3]
    }

    /// The shape, with dimension 0 counted in blocks.
    pub fn blocks(&self) -> [u64; 4] {
        [self.shape[0] / self.kind.block_values(), self.shape[1], self.shape[2], self.shape[3]]
    }

    pub fn row_bytes(&self) -> u64 {
        self.blocks()[0] * self.kind.block_bytes()
    }

    /// The strides that are ever used: those of dimensions longer than 1.
    pub fn used_strides(&self, first_dimension: usize) -> impl Iterator<Item = u64> + use<> {
        self.blocks().into_iter().zip(self.strides).skip(first_dimension).filter(|(size, _)| *size > 1).map(|(_, s)| s)
    }

    pub fn has_contiguous_rows(&self) -> bool {
        self.blocks()[0] == 1 || self.strides[0] == self.kind.block_bytes()
    }

    pub fn is_contiguous(&self) -> bool {
        self.used_strides(0).eq(Self::contiguous(self.kind, self.shape, 0).used_strides(0))
    }

    /// Whether every row starts at a multiple of `bytes`.
    pub fn rows_align_to(&self, bytes: u64) -> bool {
        self.used_strides(1).chain([self.location]).all(|offset| offset.is_multiple_of(bytes))
    }

    /// Whether a matrix is of 16-bit floats, with sizes that `SPV_INTEL_2d_block_io` allows. The surface that a kernel
    /// makes of it must also start at a multiple of 64 bytes.
    pub fn has_rows_for_2d_loads(&self) -> bool {
        const LARGEST_SIDE: u64 = 1 << 24;
        let pitch = self.strides[1];
        [Type::F16, Type::BF16].contains(&self.kind)
            && self.has_contiguous_rows()
            && self.shape[0].is_multiple_of(2)
            && (64..=pitch).contains(&self.row_bytes())
            && pitch.is_multiple_of(16)
            && pitch.max(self.shape[1]) <= LARGEST_SIDE
    }

    /// From the first byte to past the last, gaps included.
    pub fn range(&self) -> Range<Location> {
        if self.is_empty() {
            return self.location..self.location;
        }
        let reach = |(size, stride): (u64, u64)| size.saturating_sub(1).saturating_mul(stride);
        let last_block =
            self.blocks().into_iter().zip(self.strides).map(reach).fold(self.location, u64::saturating_add);
        self.location..last_block.saturating_add(self.kind.block_bytes())
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.range(), other.range());
        ours.start < theirs.end && theirs.start < ours.end
    }

    /// Whether it has more values than its bytes could hold apart, as with a stride of zero.
    pub fn is_aliased(&self) -> bool {
        let blocks = self.elements() / self.kind.block_values();
        blocks.saturating_mul(self.kind.block_bytes()) > Self { location: 0, ..*self }.range().end
    }

    /// The same bytes with the dimensions in another order.
    pub fn permuted(&self, order: [usize; 4]) -> Self {
        Self { shape: order.map(|d| self.shape[d]), strides: order.map(|d| self.strides[d]), ..*self }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} ne={:?} nb={:?} at {:#x}", self.kind.name(), self.shape, self.strides, self.location)
    }
}

/// Shared, so that a graph that repeats is known by its address.
pub type Graph = Arc<[Node]>;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Node {
    /// ggml's name of the op, or of its unary or gated function. Names survive ggml's renumberings.
    pub op: &'static str,
    pub parameters: [u32; 16],
    pub result: Tensor,
    /// Up to the last one that is present.
    pub sources: SmallVec<[Option<Tensor>; 3]>,
    /// How many sources have this node for their producer. Unknown if the application or another split may read the
    /// result too.
    pub readers: Option<u32>,
    /// Whether the result is in a compute buffer, where ggml expects only outputs to last, and no other node's result
    /// is a view of the same tensor.
    pub is_movable: bool,
}

impl Node {
    pub fn source(&self, index: usize) -> Option<Tensor> {
        self.sources.get(index).copied().flatten()
    }

    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.sources.iter().flatten().chain([&self.result])
    }

    /// In the order of [`Self::tensors`].
    pub fn tensors_mut(&mut self) -> impl Iterator<Item = &mut Tensor> {
        self.sources.iter_mut().flatten().chain([&mut self.result])
    }

    pub fn float(&self, word: usize) -> f32 {
        f32::from_bits(self.parameters[word])
    }

    /// Whether an op only gives another name to bytes that exist.
    pub fn is_view(op: &str) -> bool {
        matches!(op, "NONE" | "VIEW" | "RESHAPE" | "PERMUTE" | "TRANSPOSE")
    }
}

impl fmt::Display for Node {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: dst={:?}", self.op, self.result)?;
        let mut sources = self.sources.iter().enumerate().filter_map(|(index, source)| Some((index, source.as_ref()?)));
        sources.try_for_each(|(index, source)| write!(out, " src{index}={source:?}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_ends_with_the_last_block() {
        let q8_0 = Tensor::contiguous(Type(8), [64, 3, 1, 1], 1000);
        assert_eq!(q8_0.range(), 1000..1000 + 6 * 34);
        assert_eq!(Tensor { strides: [34, 100, 0, 0], ..q8_0 }.range(), 1000..1268);
        assert!(Tensor { shape: [64, 0, 1, 1], ..q8_0 }.range().is_empty());
    }

    #[test]
    fn strides_of_single_dimensions_do_not_matter() {
        let tensor = Tensor::contiguous(Type::F32, [4, 1, 3, 1], 0);
        assert!(tensor.permuted([0, 2, 1, 3]).is_contiguous());
        assert!(!tensor.permuted([2, 1, 0, 3]).is_contiguous());
    }
}
