//! REPEAT_BACK: the sum of the repetitions of the result's shape in the source.

use super::*;

pub fn repeat_back(node: &Node) -> Selection<Operation> {
    let ([src], dst) = (operands(node, 1, 0)?, node.result);
    require(src.kind.is_float() && src.kind == dst.kind, "the types have no kernel")?;
    require(repeats_into(dst.shape, src.shape), "the shapes do not fit")?;
    require(src.elements() / dst.elements() <= MAX_ITEMS, "a tensor has too many elements")?;
    unfused(move |binder| {
        let width = vector_width(&[&src, &dst]);
        let items = Extent::in_vectors(dst.shape, width);
        let arguments = kernel::RepeatBack {
            src: binder.strided_in_vectors(&src, width)?,
            dst: binder.strided_in_vectors(&dst, width)?,
            dst_size: items.0,
            repeats: Extent([0, 1, 2, 3].map(|d| src.shape[d] / dst.shape[d])),
        };
        binder.push_over(arguments, kernel::RepeatBackConsts { element_type: src.kind, vectorized: width > 1 }, items)
    })
}
