//! TRI and DIAG, and older ggml's DIAG_MASK_INF and DIAG_MASK_ZERO. Each keeps a range of diagonals and fills the rest.

use super::*;

/// `ggml_tri_type`.
const UPPER_WITH_DIAGONAL: i32 = 0;
const UPPER: i32 = 1;
const LOWER_WITH_DIAGONAL: i32 = 2;
const LOWER: i32 = 3;

pub fn tri(node: &Node) -> Selection<Operation> {
    let words = if node.op == "DIAG" { 0 } else { 1 };
    let ([mut src0], dst) = (operands(node, 1, words)?, node.result);
    // An element's diagonal is its column less its row.
    let (min_diagonal, max_diagonal) = match (node.op, node.parameters[0].cast_signed()) {
        ("TRI", UPPER_WITH_DIAGONAL) => (0, i32::MAX),
        ("TRI", UPPER) => (1, i32::MAX),
        ("TRI", LOWER_WITH_DIAGONAL) => (i32::MIN, 0),
        ("TRI", LOWER) => (i32::MIN, -1),
        ("DIAG", _) if src0.shape[1] == 1 => {
            // The source's one row is broadcast to a square.
            src0.shape[1] = src0.shape[0];
            src0.strides[1] = 0;
            (0, 0)
        }
        ("DIAG_MASK_INF" | "DIAG_MASK_ZERO", n_past @ 0..) => (i32::MIN, n_past),
        _ => return Err(Declined("the mode is unknown")),
    };
    let fill = if node.op == "DIAG_MASK_INF" { f32::NEG_INFINITY } else { 0.0 };
    require(src0.kind.is_float() && dst.kind == src0.kind, "the types are not one float type")?;
    require(src0.shape == dst.shape, "the shapes differ")?;
    unfused(move |binder| {
        let width = vector_width(&[&src0, &dst]);
        let arguments = kernel::Tri {
            src0: binder.strided_in_vectors(&src0, width)?,
            dst: binder.strided_in_vectors(&dst, width)?,
            min_diagonal,
            max_diagonal,
            fill,
        };
        let consts = kernel::TriConsts { data_type: src0.kind, vectorized: width > 1 };
        binder.push_over(arguments, consts, Extent::in_vectors(dst.shape, width))
    })
}
