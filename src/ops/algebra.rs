//! SOLVE_TRI and OUT_PROD.

use super::*;
use crate::kernels::{Call, Constant, Extent, Kernel};

pub fn solve_triangle(node: &Node) -> Selection<Operation> {
    const GROUP_COLUMNS: u64 = 64;
    let ([triangle, right], result) = (operands(node, 2, 0)?, node.result);
    require_f32(&[triangle, right, result])?;
    let [columns, size, inner, outer] = result.shape;
    let fit = triangle.shape == [size, size, inner, outer] && right.shape == result.shape;
    require(fit && result.is_contiguous(), "the shapes do not fit")?;
    let parts = [columns.div_ceil(GROUP_COLUMNS), 1, inner, outer];
    require_groups(parts)?;
    unfused(move |binder| {
        let call = Call::new(Kernel::SolveTriangle)
            .strided(binder.input(&triangle)?, triangle.strides)
            .strided(binder.input(&right)?, right.strides)
            .pointer(binder.output(&result)?)
            .sizes([size])
            .sizes([columns]);
        let work = cost::arithmetic(cost::product_of([size, size, GROUP_COLUMNS, parts.iter().product()]));
        binder.push(group_for_each(call, parts, GROUP_COLUMNS).costing(work))
    })
}

pub fn outer_product(node: &Node) -> Selection<Operation> {
    let ([first, second], result) = (operands(node, 2, 0)?, node.result);
    require(Kernel::OuterProduct.takes(first.kind), "the types have no kernel")?;
    require_f32(&[second, result])?;
    let ([length, rows, first_inner, first_outer], [_, height, inner, outer]) = (first.shape, result.shape);
    let batches_fit = inner.is_multiple_of(first_inner) && outer.is_multiple_of(first_outer);
    let sizes_fit = result.shape[0] == length && second.shape == [height, rows, inner, outer];
    require(batches_fit && sizes_fit, "the shapes do not fit")?;
    unfused(move |binder| {
        let item_rows = binder.device.item_limits.out_prod_rows;
        let call = Call::new(Kernel::OuterProduct)
            .format(first.kind)
            .constant(Constant::Rows, item_rows)
            .constant(Constant::SourceType, first.kind.0)
            .constant(Constant::SourceWide, is_vectorizable(&first, 8))
            .strided(binder.input(&first)?, first.strides)
            .strided(binder.input(&second)?, second.strides)
            .strided(binder.output(&result)?, result.strides)
            .sizes([length, height, rows, 0])
            .sizes([inner / first_inner, outer / first_outer]);
        // For each row an item unpacks eight values, and multiplies them with each of its own.
        let work = cost::arithmetic(rows * 8 * (item_rows + 4));
        push_over_costing(binder, call, Extent([length.div_ceil(8), height.div_ceil(item_rows), inner, outer]), work)
    })
}
