//! ARANGE: evenly spaced numbers.

use super::*;

pub fn arange(node: &Node) -> Selection<Operation> {
    let ([], dst) = (operands(node, 0, 3)?, node.result);
    let (start, step) = (node.float(0), node.float(2));
    require(dst.kind == Type::F32 && dst.is_contiguous() && dst.rows() == 1, "the result is no contiguous F32 row")?;
    unfused(move |binder| {
        let count = dst.shape[0];
        let arguments = kernel::Arange { dst: binder.span(&dst)?, count, start, step };
        binder.push(arguments.launch(kernel::ArangeConsts {}, Grid::of_items(count)))
    })
}
