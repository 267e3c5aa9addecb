//! ADD_ID: adds each expert's bias to its results.

use super::*;

pub fn add_id(node: &Node) -> Selection<Operation> {
    let ([src0, src1, ids], dst) = (operands(node, 3, 0)?, node.result);
    require_f32(&[src0, src1, dst])?;
    require(ids.kind == Type::I32 && ids.shape[..2] == src0.shape[1..3], "the ids do not fit")?;
    require(src0.shape == dst.shape && src1.shape[0] == src0.shape[0], "the shapes do not fit")?;
    unfused(move |binder| {
        let width = vector_width(&[&src0, &src1, &dst]);
        let arguments = kernel::AddId {
            src0: binder.strided_in_vectors(&src0, width)?,
            src1: binder.strided_in_vectors(&src1, width)?,
            n_experts: src1.shape[1],
            ids: binder.strided(&ids)?,
            dst: binder.strided_in_vectors(&dst, width)?,
        };
        binder.push_over(arguments, kernel::AddIdConsts { vectorized: width > 1 }, Extent::in_vectors(dst.shape, width))
    })
}
