//! Moves in which several values meet in one place, and are added.

use super::*;
use crate::ggml::Type;
use crate::kernels::{Call, Constant, Extent, Kernel};
use std::array;

/// A call for a kernel that adds up runs of `source`, and their length.
fn summing(kernel: Kernel, source: &Tensor, target: &Tensor, binder: &mut Binder) -> Result<(Call, u64)> {
    let run = vector_width(&[source, target]);
    let call = Call::new(kernel).constant(Constant::SourceType, source.kind.0).constant(Constant::SourceWide, run > 1);
    Ok((call.strided(binder.input(source)?, vector_strides(source, run)), run))
}

pub fn repeat_back(node: &Node) -> Selection<Operation> {
    let ([source], target) = (operands(node, 1, 0)?, node.result);
    require(source.kind.is_float() && source.kind == target.kind, "the types have no kernel")?;
    require(repeats_into(target.shape, source.shape), "the shapes do not fit")?;
    require(source.elements() / target.elements() <= MAX_ITEMS, "a tensor has too many elements")?;
    unfused(move |binder| {
        let (call, run) = summing(Kernel::RepeatBack, &source, &target, binder)?;
        let extent = Extent::in_vectors(target.shape, run);
        let call = call.extent(Extent(array::from_fn(|d| source.shape[d] / target.shape[d]))).sizes(extent.0);
        let call = call.strided(binder.output(&target)?, vector_strides(&target, run));
        push_over(binder, call, extent)
    })
}

pub fn get_rows_back(node: &Node) -> Selection<Operation> {
    let ([source, ids], target) = (operands(node, 2, 0)?, node.result);
    require(source.kind.is_float() && ids.kind == Type::I32 && target.kind == Type::F32, "the types have no kernel")?;
    let fits = source.shape[0] == target.shape[0] && ids.shape[0] <= source.shape[1] && ids.rows() == 1;
    require(fits && target.shape[2..] == [1, 1], "the shapes do not fit")?;
    unfused(move |binder| {
        let (call, run) = summing(Kernel::GetRowsBack, &source, &target, binder)?;
        let call = call.pointer(binder.input(&ids)?).value(ids.strides[0]).sizes([ids.shape[0]]);
        let call = call.strided(binder.output(&target)?, vector_strides(&target, run));
        // Every item compares every id.
        push_over_costing(binder, call, Extent::in_vectors(target.shape, run), cost::arithmetic(4 * ids.shape[0] + 16))
    })
}

pub fn add_positions(node: &Node) -> Selection<Operation> {
    let (sources @ [scores, by_column, by_row], target) = (operands(node, 3, 1)?, node.result);
    require(node.tensors().all(|t| t.kind == Type::F32 && t.is_contiguous()), "the tensors are not contiguous F32")?;
    let [side, across, down, heads] = by_column.shape;
    let fits = by_row.shape == by_column.shape && target.shape == [side * side, across * down, heads, 1];
    require(fits && scores.shape == target.shape, "the shapes do not fit")?;
    unfused(move |binder| {
        let mut call = Call::new(Kernel::AddPositions);
        for source in &sources {
            call = call.pointer(binder.input(source)?);
        }
        let call = call.pointer(binder.output(&target)?).sizes([side]).sizes([across * down]);
        push_over(binder, call, Extent([side, side, across * down, heads]))
    })
}
