//! GET_ROWS_BACK: each row of the result is the sum of the source's rows whose id names it.

use super::*;

pub fn get_rows_back(node: &Node) -> Selection<Operation> {
    let ([src, ids], dst) = (operands(node, 2, 0)?, node.result);
    require(src.kind.is_float() && ids.kind == Type::I32 && dst.kind == Type::F32, "the types have no kernel")?;
    let n_ids = ids.shape[0];
    let fits = src.shape[0] == dst.shape[0] && n_ids <= src.shape[1] && ids.rows() == 1;
    require(fits && dst.shape[2..] == [1, 1], "the shapes do not fit")?;
    unfused(move |binder| {
        let width = vector_width(&[&src, &dst]);
        let arguments = kernel::GetRowsBack {
            src: binder.strided_in_vectors(&src, width)?,
            ids: binder.span(&ids)?,
            id_stride: ids.strides[0],
            n_ids,
            dst: binder.strided_in_vectors(&dst, width)?,
        };
        let consts = kernel::GetRowsBackConsts { src_type: src.kind, vectorized: width > 1 };
        // Every item compares every id.
        let item_work = cost::arithmetic(4 * n_ids + 16);
        binder.push_over_costing(arguments, consts, Extent::in_vectors(dst.shape, width), item_work)
    })
}
