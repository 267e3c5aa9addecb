//! CPY, DUP and CONT: the same elements, in order, in another shape, layout or type.

use super::chunks::{Chunked, ChunkedCopy, max_join};
use super::*;
use crate::kernels::kernel::transpose::TILE_SIDE;
use crate::ops::elementwise::Operand;

const TRANSPOSE_GROUP_SIZE: u64 = 256;
/// With a shorter side, most of a tile would be idle.
const MIN_TRANSPOSED_SIDE: u64 = 16;
/// A tile in SLM has a `uint` for each chunk.
const MAX_TRANSPOSED_CHUNK_BYTES: u64 = 4;

#[derive(Clone)]
pub struct Cpy {
    pub(in crate::ops) src: Tensor,
    pub(in crate::ops) dst: Tensor,
}

pub fn cpy(node: &Node) -> Selection<Operation> {
    let [src] = operands(node, 2, 0)?;
    require(src.elements() == node.result.elements(), "the sizes differ")?;
    let dst = reshaped_if_contiguous(node.result, src.shape);
    let src = reshaped_if_contiguous(src, dst.shape);

    if src.kind != dst.kind {
        if src.kind.is_quantized() {
            return GetRows::new(src, None, dst).map(Operation::GetRows);
        }
        if dst.kind.is_quantized() {
            return SetRows::new(src, None, dst).map(Operation::SetRows);
        }
        let is_convertible = |kind: Type| kind.is_float() || kind == Type::I32;
        require(is_convertible(src.kind) && is_convertible(dst.kind), "the types have no kernel")?;
    }
    // A copy between two shapes cannot be cut into regions.
    let n_chunks = Extent(Chunked::of(&dst).shape).count();
    require(src.shape == dst.shape || n_chunks <= MAX_ITEMS, "a tensor has too many elements")?;
    Ok(Operation::Cpy(Cpy { src, dst }))
}

impl Cpy {
    pub fn as_chain(&self) -> Option<Epilogue> {
        let Self { src, dst } = *self;
        if !src.kind.is_float() || !dst.kind.is_float() {
            return None;
        }
        let (src, dst) = match src.reshaped(dst.shape) {
            Some(src) => (src, dst),
            None => (src, dst.reshaped(src.shape)?),
        };
        Some(Epilogue { chain: Chain::load(Operand::direct(src)), dst })
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        bind(binder, &self.src, &self.dst)
    }
}

/// A contiguous tensor can take any shape whose rows are whole blocks.
fn reshaped_if_contiguous(tensor: Tensor, shape: [u64; 4]) -> Tensor {
    if tensor.is_contiguous() && tensor.shape != shape && shape[0].is_multiple_of(tensor.kind.block_values()) {
        tensor.with_shape(shape)
    } else {
        tensor
    }
}

/// The copy with its dimensions in the order that `transpose` wants, if that kernel suits: `src` is contiguous along
/// another dimension than the first, and both of those are long enough.
fn as_transposition(copy: ChunkedCopy) -> Option<ChunkedCopy> {
    let ChunkedCopy { src, dst } = copy;
    let is_long = |d: usize| dst.shape[d] >= MIN_TRANSPOSED_SIDE;
    let src_is_contiguous_along = |d: usize| src.strides[d] == src.chunk_bytes;
    let has_kernel = src.shape == dst.shape && src.chunk_bytes <= MAX_TRANSPOSED_CHUNK_BYTES;
    if !has_kernel || src_is_contiguous_along(0) || !is_long(0) {
        return None;
    }
    for order in [[0, 1, 2, 3], [0, 2, 1, 3], [0, 3, 1, 2]] {
        if src_is_contiguous_along(order[1]) && is_long(order[1]) {
            return Some(copy.permuted(order));
        }
    }
    None
}

/// Whether [`bind`] would take the kernel `transpose`.
pub fn transposes(src: &Tensor, dst: &Tensor) -> bool {
    as_transposition(ChunkedCopy::new(src, dst)).is_some()
}

pub fn bind(binder: &mut Binder, src: &Tensor, dst: &Tensor) -> Result<()> {
    if src.is_empty() {
        return Ok(());
    }
    let (src_data, dst_data) = (binder.span(src)?, binder.span(dst)?);
    let copy = ChunkedCopy::new(src, dst);
    let converts = src.kind != dst.kind;
    // Copies that convert nothing share their variants, whatever their type.
    let (src_type, dst_type) = if converts { (src.kind, dst.kind) } else { (Type::F32, Type::F32) };

    if let Some(copy) = as_transposition(copy) {
        let [ne0, ne1, ne2, ne3] = copy.dst.shape;
        let tiles = Extent([ne0.div_ceil(TILE_SIDE), ne1.div_ceil(TILE_SIDE), ne2, ne3]);
        let arguments = kernel::Transpose {
            src: copy.src.strided(src_data),
            dst: copy.dst.strided(dst_data),
            size: [ne0, ne1],
            tiles,
        };
        let chunk_bytes = if converts { 0 } else { copy.dst.chunk_bytes };
        let consts = kernel::TransposeConsts { chunk_bytes, src_type, dst_type };
        return binder.push(arguments.launch(consts, Grid::linear(tiles.count(), TRANSPOSE_GROUP_SIZE)));
    }

    let converts_floats = converts && src.kind.is_float() && dst.kind.is_float();
    let vectorized = converts_floats && copy.src.can_join(4) && copy.dst.can_join(4);
    let copy = if vectorized {
        copy.joined(4)
    } else if converts {
        copy
    } else {
        copy.joined(max_join(&[copy.src, copy.dst], 0))
    };
    let arguments = kernel::Cpy {
        src: copy.src.strided(src_data),
        src_shape: Extent(copy.src.shape),
        dst: copy.dst.strided(dst_data),
    };
    let consts = kernel::CpyConsts {
        chunk_bytes: if converts { 0 } else { copy.dst.chunk_bytes },
        src_type,
        dst_type,
        vectorized,
        reshapes: copy.src.shape != copy.dst.shape,
    };
    binder.push_over(arguments, consts, Extent(copy.dst.shape))
}
