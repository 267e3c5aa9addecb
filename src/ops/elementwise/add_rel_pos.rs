//! ADD_REL_POS, the bias for relative positions in attention over a square of keys.

use super::*;

pub fn add_rel_pos(node: &Node) -> Selection<Operation> {
    let ([scores, column_bias, row_bias], dst) = (operands(node, 3, 1)?, node.result);
    require(node.tensors().all(|t| t.kind == Type::F32 && t.is_contiguous()), "the tensors are not contiguous F32")?;
    let [side, queries_across, queries_down, n_heads] = column_bias.shape;
    let n_queries = queries_across * queries_down;
    let fits = row_bias.shape == column_bias.shape && dst.shape == [side * side, n_queries, n_heads, 1];
    require(fits && scores.shape == dst.shape, "the shapes do not fit")?;

    unfused(move |binder| {
        let arguments = kernel::AddRelPos {
            scores: binder.span(&scores)?,
            column_bias: binder.span(&column_bias)?,
            row_bias: binder.span(&row_bias)?,
            dst: binder.span(&dst)?,
            side,
            n_queries,
        };
        binder.push_over(arguments, kernel::AddRelPosConsts {}, Extent([side, side, n_queries, n_heads]))
    })
}
