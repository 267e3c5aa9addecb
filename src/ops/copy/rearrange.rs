//! Ops whose every value is one of a source's, from a place that follows from its own.

use super::pieces::{Pieces, widest_join};
use super::*;
use crate::ggml::Type;
use crate::kernels::{Call, Constant, Extent, Kernel};
use crate::ops::elementwise::Elementwise;
use std::array;

/// The modes of `spirv/rearrange.cl`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mapping {
    Place,
    PlaceAndAdd,
    Wrap,
    Reflect,
    IntoWindows,
    OutOfWindows,
    ByDistance,
}

#[derive(Clone, Copy)]
struct Rearrangement {
    mapping: Mapping,
    source: Tensor,
    /// Where in the target the source starts, unless the mapping gives it another meaning.
    shift: [i64; 4],
    /// What the target gets where the source does not reach, instead of zeros.
    base: Option<Tensor>,
    target: Tensor,
}

impl Rearrangement {
    fn select(mapping: Mapping, source: Tensor, shift: [i64; 4], target: Tensor) -> Selection<Operation> {
        require(source.kind == target.kind, "the types differ")?;
        require(shift[0] == 0 || !source.kind.is_quantized(), "quantized blocks would be cut")?;
        unfused(move |binder| Self { mapping, source, shift, base: None, target }.bind(binder))
    }

    fn bind(&self, binder: &mut Binder) -> Result<()> {
        let kind = self.target.kind;
        let all = [self.source, self.base.unwrap_or(self.target), self.target].map(|tensor| Pieces::of(&tensor));
        let mut shift = self.shift;
        shift[0] = shift[0] / kind.block_values() as i64 * (kind.block_bytes() / kind.alignment()) as i64;
        let count = if self.mapping == Mapping::Reflect { 1 } else { widest_join(&all, shift[0].unsigned_abs()) };
        shift[0] /= count as i64;
        let [source, base, target] = all.map(|one| one.joined(count));

        let call = Call::new(Kernel::Rearrange)
            .constant(Constant::Mode, self.mapping as u32)
            .constant(Constant::Depth, target.bytes)
            .constant(Constant::HasSecond, self.base.is_some())
            .strided(binder.input(&self.source)?, source.strides)
            .extent(Extent(source.shape))
            .value(shift.map(|distance| distance as i32))
            .strided(binder.optional(&self.base)?, base.strides)
            .strided(binder.output(&self.target)?, target.strides);
        push_over(binder, call, Extent(target.shape))
    }
}

fn signed(node: &Node, word: usize) -> i64 {
    node.parameters[word].cast_signed().into()
}

/// The shift with which `Wrap` moves values by these distances, which may be negative or larger than the source.
fn wrapped(distances: [i64; 4], source: &Tensor) -> [i64; 4] {
    array::from_fn(|d| distances[d].rem_euclid(source.shape[d] as i64))
}

pub fn repeat(node: &Node) -> Selection<Operation> {
    let [source] = operands(node, 1, 0)?;
    require(repeats_into(source.shape, node.result.shape), "the shapes do not fit")?;
    Rearrangement::select(Mapping::Wrap, source, [0; 4], node.result)
}

pub fn roll(node: &Node) -> Selection<Operation> {
    let [source] = operands(node, 1, 4)?;
    require(source.shape == node.result.shape, "the shapes differ")?;
    Rearrangement::select(Mapping::Wrap, source, wrapped(array::from_fn(|d| signed(node, d)), &source), node.result)
}

pub fn pad(node: &Node) -> Selection<Operation> {
    let ([source], before) = (operands(node, 1, 9)?, array::from_fn(|d| signed(node, 2 * d)));
    match node.parameters[8] {
        // llama.cpp pads the logits for its samplers, also in a batch that has none.
        0 if source.is_empty() && node.result.kind.is_float() => {
            let zeros = Elementwise::fill(node.result, 0.0);
            unfused(move |binder| zeros.bind(binder))
        }
        _ if source.is_empty() => Err(Declined("a source is empty")),
        0 => Rearrangement::select(Mapping::Place, source, before, node.result),
        1 => Rearrangement::select(Mapping::Wrap, source, wrapped(before, &source), node.result),
        _ => Err(Declined("a parameter is unknown")),
    }
}

pub fn reflect(node: &Node) -> Selection<Operation> {
    let [source] = operands(node, 1, 2)?;
    require(!source.kind.is_quantized(), "quantized blocks would be cut")?;
    require(node.parameters[..2].iter().all(|width| u64::from(*width) < source.shape[0]), "the padding is too wide")?;
    Rearrangement::select(Mapping::Reflect, source, [signed(node, 0), 0, 0, 0], node.result)
}

pub fn into_windows(node: &Node) -> Selection<Operation> {
    let ([source], across, side) = (operands(node, 1, 3)?, signed(node, 0), signed(node, 2));
    require(across > 0 && source.shape[3] == 1, "the shapes do not fit")?;
    Rearrangement::select(Mapping::IntoWindows, source, [0, side, across, 0], node.result)
}

pub fn out_of_windows(node: &Node) -> Selection<Operation> {
    let ([source], side) = (operands(node, 1, 1)?, u64::from(node.parameters[0]));
    require(side > 0 && source.shape[1..3] == [side; 2] && node.result.shape[3] == 1, "the shapes do not fit")?;
    let across = node.result.shape[1].div_ceil(side);
    Rearrangement::select(Mapping::OutOfWindows, source, [0, side as i64, across as i64, 0], node.result)
}

pub fn by_distance(node: &Node) -> Selection<Operation> {
    let [source] = operands(node, 1, 0)?;
    Rearrangement::select(Mapping::ByDistance, source, [0, node.result.shape[1] as i64 - 1, 0, 0], node.result)
}

pub fn concat(node: &Node) -> Selection<Operation> {
    let ([first, second], target, d) = (operands(node, 2, 1)?, node.result, node.parameters[0] as usize);
    require(first.kind == target.kind && second.kind == target.kind, "the types differ")?;
    let fits = |e: usize| match e == d {
        true => first.shape[e] + second.shape[e] == target.shape[e],
        false => first.shape[e] == target.shape[e] && second.shape[e] == target.shape[e],
    };
    require(d < 4 && (0..4).all(fits), "the shapes do not fit")?;

    unfused(move |binder| {
        let location = target.location + first.blocks()[d] * target.strides[d];
        let parts = [
            (first, Tensor { shape: first.shape, ..target }),
            (second, Tensor { shape: second.shape, location, ..target }),
        ];
        if parts.iter().any(|(part, place)| part.is_empty() || cpy::transposes(part, place)) {
            return parts.iter().try_for_each(|(part, place)| cpy::bind(binder, part, place));
        }
        let shift = array::from_fn(|e| if e == d { first.shape[d] as i64 } else { 0 });
        Rearrangement { mapping: Mapping::Place, source: second, shift, base: Some(first), target }.bind(binder)
    })
}

/// Where a window into a contiguous tensor starts, if it is a box with the tensor's own dimensions.
fn corner_of(window: &Tensor, whole: &Tensor) -> Option<[i64; 4]> {
    let first = (window.location - whole.location) / whole.kind.block_bytes();
    let corner: [u64; 4] = array::from_fn(|d| first / whole.shape[..d].iter().product::<u64>() % whole.shape[d]);
    let fits = |d: usize| {
        corner[d] + window.shape[d] <= whole.shape[d] && (window.shape[d] == 1 || window.strides[d] == whole.strides[d])
    };
    (0..4).all(fits).then_some(corner.map(u64::cast_signed))
}

/// SET and ACC: a copy of the first source, in a window of which the second is written or added.
pub fn set(node: &Node) -> Selection<Operation> {
    let ([base, source], target) = (operands(node, 2, 5)?, node.result);
    let mapping = if node.op == "ACC" { Mapping::PlaceAndAdd } else { Mapping::Place };
    let has_kernel = if node.op == "ACC" { target.kind == Type::F32 } else { !target.kind.is_quantized() };
    require(has_kernel && base.kind == target.kind && source.kind == target.kind, "the types have no kernel")?;
    require(base.shape == target.shape && target.is_contiguous(), "the shapes do not fit")?;

    let (element, [a, b, c, offset]) = (target.kind.block_bytes(), array::from_fn(|d| u64::from(node.parameters[d])));
    let window =
        Tensor { shape: source.shape, strides: [element, a, b, c], location: target.location + offset, ..target };
    require(window.rows_align_to(element), "a stride is misaligned")?;
    require(window.is_empty() || window.range().end <= target.range().end, "the window leaves the tensor")?;

    unfused(move |binder| {
        if base.location != target.location {
            if !source.is_empty()
                && let Some(shift) = corner_of(&window, &target)
            {
                return Rearrangement { mapping, source, shift, base: Some(base), target }.bind(binder);
            }
            cpy::bind(binder, &base, &target)?;
        }
        match mapping == Mapping::Place || source.is_empty() {
            true => cpy::bind(binder, &source, &window),
            false => Rearrangement { mapping, source, shift: [0; 4], base: Some(window), target: window }.bind(binder),
        }
    })
}
