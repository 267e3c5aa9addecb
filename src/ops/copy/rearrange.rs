//! CONCAT, SET, ACC, PAD, REPEAT, ROLL, PAD_REFLECT_1D, WIN_PART, WIN_UNPART and GET_REL_POS: each element of the
//! result comes from coordinates in a source that follow from its own.

use super::chunks::{Chunked, max_join};
use super::*;
use crate::kernels::kernel::RearrangeMapping as Mapping;
use crate::ops::elementwise::{Elementwise, Operand};
use std::array;

#[derive(Clone, Copy)]
struct Rearrange {
    mapping: Mapping,
    src: Tensor,
    /// What `dst` gets where `src` does not reach, instead of zeros.
    base: Option<Tensor>,
    dst: Tensor,
    /// By how many elements the values of `src` move.
    shift: [i64; 4],
    /// Of WIN_PART and WIN_UNPART.
    window_side: u64,
    windows_across: u64,
}

impl Rearrange {
    fn new(mapping: Mapping, src: Tensor, dst: Tensor) -> Self {
        Self { mapping, src, base: None, dst, shift: [0; 4], window_side: 0, windows_across: 0 }
    }

    /// Values that leave at one end come in at the other. A distance may be negative, or larger than `src`.
    fn wrapping(src: Tensor, distances: [i64; 4], dst: Tensor) -> Self {
        let shift = array::from_fn(|d| distances[d].rem_euclid(src.shape[d] as i64));
        Self { shift, ..Self::new(Mapping::Wrap, src, dst) }
    }

    fn select(self) -> Selection<Operation> {
        require(self.src.kind == self.dst.kind, "the types differ")?;
        require(self.shift[0] == 0 || !self.src.kind.is_quantized(), "quantized blocks would be cut")?;
        unfused(move |binder| self.bind(binder))
    }

    fn bind(&self, binder: &mut Binder) -> Result<()> {
        let kind = self.dst.kind;
        let tensors = [self.src, self.base.unwrap_or(self.dst), self.dst].map(|tensor| Chunked::of(&tensor));
        let chunks_a_block = kind.block_bytes() / kind.alignment();
        let row_shift = self.shift[0] / kind.block_values() as i64 * chunks_a_block as i64;
        // A reflection reverses the order of neighbours, so those cannot move together.
        let count = if self.mapping == Mapping::Reflect { 1 } else { max_join(&tensors, row_shift.unsigned_abs()) };
        let [src, base, dst] = tensors.map(|tensor| tensor.joined(count));
        let mut shift = self.shift;
        shift[0] = row_shift / count as i64;

        let arguments = kernel::Rearrange {
            src: src.strided(binder.span(&self.src)?),
            src_shape: Extent(src.shape),
            base: kernel::OptionalStrided { data: binder.optional_span(&self.base)?, strides: base.strides },
            dst: dst.strided(binder.span(&self.dst)?),
            shift: shift.map(|distance| distance as i32),
            window_side: self.window_side,
            windows_across: self.windows_across,
        };
        let consts = kernel::RearrangeConsts {
            mapping: self.mapping,
            chunk_bytes: dst.chunk_bytes,
            has_base: self.base.is_some(),
        };
        binder.push_over(arguments, consts, Extent(dst.shape))
    }
}

fn signed_parameter(node: &Node, word: usize) -> i64 {
    node.parameters[word].cast_signed().into()
}

#[derive(Clone)]
pub struct Repeat(Rearrange);

impl Repeat {
    pub fn select(node: &Node) -> Selection<Self> {
        let [src] = operands(node, 1, 0)?;
        require(repeats_into(src.shape, node.result.shape), "the shapes do not fit")?;
        require(src.kind == node.result.kind, "the types differ")?;
        Ok(Self(Rearrange::new(Mapping::Wrap, src, node.result)))
    }

    /// Nothing unless only dimensions of size 1 are repeated.
    pub fn as_chain(&self) -> Option<Epilogue> {
        let Rearrange { src, dst, .. } = self.0;
        let view = src.broadcast_to(dst.shape).filter(|_| src.kind.is_float())?;
        Some(Epilogue { chain: Chain::load(Operand::direct(view)), dst })
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        self.0.bind(binder)
    }
}

pub fn roll(node: &Node) -> Selection<Operation> {
    let [src] = operands(node, 1, 4)?;
    require(src.shape == node.result.shape, "the shapes differ")?;
    Rearrange::wrapping(src, array::from_fn(|d| signed_parameter(node, d)), node.result).select()
}

/// The parameters are the padding before and after each dimension, and then whether it is circular.
pub fn pad(node: &Node) -> Selection<Operation> {
    let ([src], dst) = (operands(node, 1, 9)?, node.result);
    let before = array::from_fn(|d| signed_parameter(node, 2 * d));
    let circular = node.parameters[8];
    if src.is_empty() {
        // llama.cpp pads the logits for its samplers, also in a batch that has none.
        require(circular == 0 && dst.kind.is_float(), "a source is empty")?;
        let zeros = Elementwise::fill(dst, 0.0);
        return unfused(move |binder| zeros.bind(binder));
    }
    match circular {
        0 => Rearrange { shift: before, ..Rearrange::new(Mapping::Shift, src, dst) }.select(),
        1 => Rearrange::wrapping(src, before, dst).select(),
        _ => Err(Declined("a parameter is unknown")),
    }
}

pub fn pad_reflect_1d(node: &Node) -> Selection<Operation> {
    let [src] = operands(node, 1, 2)?;
    let [before, after] = [node.parameters[0], node.parameters[1]];
    require(!src.kind.is_quantized(), "quantized blocks would be cut")?;
    require(u64::from(before.max(after)) < src.shape[0], "the padding is too wide")?;
    Rearrange { shift: [before.into(), 0, 0, 0], ..Rearrange::new(Mapping::Reflect, src, node.result) }.select()
}

pub fn win_part(node: &Node) -> Selection<Operation> {
    let [src] = operands(node, 1, 3)?;
    require(signed_parameter(node, 0) > 0 && src.shape[3] == 1, "the shapes do not fit")?;
    let (windows_across, window_side) = (node.parameters[0].into(), node.parameters[2].into());
    Rearrange { window_side, windows_across, ..Rearrange::new(Mapping::WinPart, src, node.result) }.select()
}

pub fn win_unpart(node: &Node) -> Selection<Operation> {
    let ([src], dst) = (operands(node, 1, 1)?, node.result);
    let window_side = u64::from(node.parameters[0]);
    require(window_side > 0 && src.shape[1..3] == [window_side; 2] && dst.shape[3] == 1, "the shapes do not fit")?;
    let windows_across = dst.shape[1].div_ceil(window_side);
    Rearrange { window_side, windows_across, ..Rearrange::new(Mapping::WinUnpart, src, dst) }.select()
}

/// The source has a row for each distance between a query and a key, from the most negative one on.
pub fn get_rel_pos(node: &Node) -> Selection<Operation> {
    let ([src], dst) = (operands(node, 1, 0)?, node.result);
    let min_distance = 1 - dst.shape[1] as i64;
    Rearrange { shift: [0, min_distance, 0, 0], ..Rearrange::new(Mapping::GetRelPos, src, dst) }.select()
}

#[derive(Clone)]
pub struct Concat {
    pub(in crate::ops) src0: Tensor,
    pub(in crate::ops) src1: Tensor,
    pub(in crate::ops) dim: usize,
    pub(in crate::ops) dst: Tensor,
}

impl Concat {
    pub fn select(node: &Node) -> Selection<Self> {
        let ([src0, src1], dst) = (operands(node, 2, 1)?, node.result);
        let dim = node.parameters[0] as usize;
        require(src0.kind == dst.kind && src1.kind == dst.kind, "the types differ")?;
        let fits = |d: usize| {
            if d == dim {
                src0.shape[d] + src1.shape[d] == dst.shape[d]
            } else {
                src0.shape[d] == dst.shape[d] && src1.shape[d] == dst.shape[d]
            }
        };
        require(dim < 4 && (0..4).all(fits), "the shapes do not fit")?;

        Ok(Self { src0, src1, dim, dst })
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let Self { src0, src1, dim, dst } = *self;
        let dst0 = Tensor { shape: src0.shape, ..dst };
        let dst1 = Tensor { shape: src1.shape, location: dst.location + src0.blocks()[dim] * dst.strides[dim], ..dst };
        if src0.is_empty() || src1.is_empty() || cpy::transposes(&src0, &dst0) || cpy::transposes(&src1, &dst1) {
            cpy::bind(binder, &src0, &dst0)?;
            return cpy::bind(binder, &src1, &dst1);
        }
        let mut shift = [0; 4];
        shift[dim] = src0.shape[dim] as i64;
        Rearrange { shift, base: Some(src0), ..Rearrange::new(Mapping::Shift, src1, dst) }.bind(binder)
    }
}

/// The coordinates at which a view of the contiguous tensor `whole` starts, if its dimensions are those of `whole`, and
/// none of its rows or planes runs on into the next.
fn corner_of(view: &Tensor, whole: &Tensor) -> Option<[i64; 4]> {
    let mut index = (view.location - whole.location) / whole.kind.block_bytes();
    let mut corner = [0; 4];
    for (d, coordinate) in corner.iter_mut().enumerate() {
        let start = index % whole.shape[d];
        let has_same_stride = view.shape[d] == 1 || view.strides[d] == whole.strides[d];
        if !has_same_stride || start + view.shape[d] > whole.shape[d] {
            return None;
        }
        *coordinate = start.cast_signed();
        index /= whole.shape[d];
    }
    Some(corner)
}

/// SET and ACC: a copy of `src0`, in a view of which `src1` is written or added.
pub fn set_or_acc(node: &Node) -> Selection<Operation> {
    let ([src0, src1], dst) = (operands(node, 2, 5)?, node.result);
    let adds = node.op == "ACC";
    let has_kernel = if adds { dst.kind == Type::F32 } else { !dst.kind.is_quantized() };
    require(has_kernel && src0.kind == dst.kind && src1.kind == dst.kind, "the types have no kernel")?;
    require(src0.shape == dst.shape && dst.is_contiguous(), "the shapes do not fit")?;

    let nb0 = dst.kind.block_bytes();
    let [nb1, nb2, nb3, offset] = array::from_fn(|word| u64::from(node.parameters[word]));
    let view = Tensor { shape: src1.shape, strides: [nb0, nb1, nb2, nb3], location: dst.location + offset, ..dst };
    require(view.rows_align_to(nb0), "a stride is misaligned")?;
    require(view.is_empty() || view.range().end <= dst.range().end, "the window leaves the tensor")?;

    let mapping = if adds { Mapping::ShiftAndAdd } else { Mapping::Shift };
    unfused(move |binder| {
        let is_in_place = src0.location == dst.location;
        if !is_in_place {
            if !src1.is_empty()
                && let Some(shift) = corner_of(&view, &dst)
            {
                return Rearrange { shift, base: Some(src0), ..Rearrange::new(mapping, src1, dst) }.bind(binder);
            }
            cpy::bind(binder, &src0, &dst)?;
        }
        if adds && !src1.is_empty() {
            Rearrange { base: Some(view), ..Rearrange::new(mapping, src1, view) }.bind(binder)
        } else {
            cpy::bind(binder, &src1, &view)
        }
    })
}
