//! SOLVE_TRI: solves A X = B for a lower triangular A.

use super::*;
use crate::ops::cost::{arithmetic, product_of};

/// An item takes one column.
const GROUP_COLUMNS: u64 = 64;

pub fn solve_tri(node: &Node) -> Selection<Operation> {
    let ([a, b], x) = (operands(node, 2, 0)?, node.result);
    require_f32(&[a, b, x])?;
    let [n_columns, n, ne2, ne3] = x.shape;
    require(a.shape == [n, n, ne2, ne3] && b.shape == x.shape && x.is_contiguous(), "the shapes do not fit")?;
    let groups = Extent([n_columns.div_ceil(GROUP_COLUMNS), 1, ne2, ne3]);
    require_groups(groups.0)?;
    unfused(move |binder| {
        let arguments = kernel::SolveTri {
            a: binder.strided(&a)?,
            b: binder.strided(&b)?,
            x: binder.span(&x)?,
            n,
            n_columns,
            groups,
        };
        let call = arguments.launch(kernel::SolveTriConsts {}, Grid::linear(groups.count(), GROUP_COLUMNS));
        binder.push(call.costing(arithmetic(product_of([n, n, GROUP_COLUMNS, groups.count()]))))
    })
}
