//! CPY, DUP and CONT: the same elements, in order, in another shape, layout or type.

use super::pieces::{Pieces, simplified, widest_join};
use super::*;
use crate::ggml::Type;
use crate::kernels::{Call, Constant, Extent, Kernel};

/// `SIDE` in `spirv/transpose.cl`, and the items of its groups.
const TILE_SIDE: u64 = 64;
const TILE_ITEMS: u64 = 256;
/// Below this side, most of a tile would be idle.
const LEAST_TRANSPOSED: u64 = 16;

pub fn select(node: &Node) -> Selection<Operation> {
    let ([source], result) = (operands(node, 2, 0)?, node.result);
    require(source.elements() == result.elements(), "the sizes differ")?;

    // A contiguous tensor has any shape that is wanted.
    let reshaped = |tensor: Tensor, like: &Tensor| match like.shape[0].is_multiple_of(tensor.kind.block_values()) {
        true if tensor.is_contiguous() && tensor.shape != like.shape => {
            Tensor::contiguous(tensor.kind, like.shape, tensor.location)
        }
        _ => tensor,
    };
    let result = reshaped(result, &source);
    let source = reshaped(source, &result);

    if source.kind != result.kind {
        if source.kind.is_quantized() {
            return GetRows::new(source, None, result).map(Operation::GetRows);
        }
        if result.kind.is_quantized() {
            return SetRows::new(source, None, result).map(Operation::SetRows);
        }
        require([source, result].iter().all(|t| t.kind.is_float() || t.kind == Type::I32), "the types have no kernel")?;
    }
    let pieces = Pieces::of(&result).shape.into_iter().fold(1, u64::saturating_mul);
    require(source.shape == result.shape || pieces <= MAX_ITEMS, "a tensor has too many elements")?;
    unfused(move |binder| bind(binder, &source, &result))
}

fn in_order(source: &Tensor, target: &Tensor) -> [Pieces; 2] {
    let pair = [source, target].map(Pieces::of);
    if source.shape == target.shape { simplified(pair) } else { pair }
}

/// The order of dimensions for `spirv/transpose.cl`, if the two have their neighbours in different ones.
fn transposition([from, to]: [Pieces; 2]) -> Option<[usize; 4]> {
    let is_long = |d: usize| to.shape[d] >= LEAST_TRANSPOSED;
    let suits = from.shape == to.shape && from.bytes <= 4 && from.strides[0] != from.bytes && is_long(0);
    let orders = [[0, 1, 2, 3], [0, 2, 1, 3], [0, 3, 1, 2]];
    orders.into_iter().find(|order| suits && from.strides[order[1]] == from.bytes && is_long(order[1]))
}

pub fn transposes(source: &Tensor, target: &Tensor) -> bool {
    transposition(in_order(source, target)).is_some()
}

pub fn bind(binder: &mut Binder, source: &Tensor, target: &Tensor) -> Result<()> {
    if source.is_empty() {
        return Ok(());
    }
    let (input, output, pair) = (binder.input(source)?, binder.output(target)?, in_order(source, target));
    let converts = source.kind != target.kind;
    let call = |kernel, bytes: u64| match converts {
        true => Call::new(kernel)
            .constant(Constant::SourceType, source.kind.0)
            .constant(Constant::TargetType, target.kind.0),
        false => Call::new(kernel).constant(Constant::Depth, bytes),
    };

    if let Some(order) = transposition(pair) {
        let [from, to] = pair.map(|one| one.permuted(order));
        let [across, down, inner, outer] = to.shape;
        let call = call(Kernel::Transpose, to.bytes).strided(input, from.strides).strided(output, to.strides);
        let tiles = [across.div_ceil(TILE_SIDE), down.div_ceil(TILE_SIDE), inner, outer];
        return binder.push(group_for_each(call.sizes([across, down]), tiles, TILE_ITEMS));
    }

    let is_vectorizable =
        converts && source.kind.is_float() && target.kind.is_float() && pair.iter().all(|one| one.can_join(4));
    let count = if converts { if is_vectorizable { 4 } else { 1 } } else { widest_join(&pair, 0) };
    let [from, to] = pair.map(|one| one.joined(count));
    let call = call(Kernel::Copy, to.bytes)
        .constant(Constant::SourceWide, is_vectorizable)
        .constant(Constant::Mode, from.shape != to.shape)
        .strided(input, from.strides)
        .extent(Extent(from.shape))
        .strided(output, to.strides);
    push_over(binder, call, Extent(to.shape))
}
