//! OUT_PROD: the sum of the outer products of two matrices' rows.

use super::*;
use crate::ops::cost::arithmetic;

pub fn out_prod(node: &Node) -> Selection<Operation> {
    let ([src0, src1], dst) = (operands(node, 2, 0)?, node.result);
    require(Kernel::OutProd.takes(src0.kind), "the types have no kernel")?;
    require_f32(&[src1, dst])?;
    let ([ne00, k, ne02, ne03], [ne0, ne1, ne2, ne3]) = (src0.shape, dst.shape);
    let batches_fit = ne2.is_multiple_of(ne02) && ne3.is_multiple_of(ne03);
    require(batches_fit && ne0 == ne00 && src1.shape == [ne1, k, ne2, ne3], "the shapes do not fit")?;
    unfused(move |binder| {
        let item_rows = binder.device.item_limits.out_prod_rows;
        let arguments = kernel::OutProd {
            src0: binder.strided(&src0)?,
            src1: binder.strided(&src1)?,
            dst: binder.strided(&dst)?,
            ne0,
            ne1,
            k,
            broadcast_ratios: [ne2 / ne02, ne3 / ne03],
        };
        let consts = kernel::OutProdConsts {
            format: src0.kind,
            src0_type: src0.kind,
            src0_vectorized: is_vectorizable(&src0, 8),
            item_rows,
        };
        // For each of the k rows, an item dequantizes eight values and multiplies them with each of its own.
        let item_work = arithmetic(k * 8 * (item_rows + 4));
        let items = Extent([ne0.div_ceil(8), ne1.div_ceil(item_rows), ne2, ne3]);
        binder.push_over_costing(arguments, consts, items, item_work)
    })
}
