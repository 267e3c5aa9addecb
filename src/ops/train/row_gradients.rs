//! SOFT_MAX_BACK and RMS_NORM_BACK: the gradients in which each element depends on its whole row.

use super::*;

/// The gradient of the forward op's result, the tensor that the forward op gave or took, and the result.
fn select_tensors(node: &Node) -> Selection<[Tensor; 3]> {
    let ([grad, src], dst) = (operands(node, 2, 1)?, node.result);
    require_f32(&[grad, src, dst])?;
    require(grad.shape == dst.shape && src.shape == dst.shape, "the shapes differ")?;
    require_groups(Extent::of_rows(dst.shape).0)?;
    Ok([grad, src, dst])
}

pub fn soft_max_back(node: &Node) -> Selection<Operation> {
    let [grad, src, dst] = select_tensors(node)?;
    let scale = node.float(0);
    unfused(move |binder| {
        let arguments = kernel::SoftMaxBack {
            grad: binder.strided(&grad)?,
            src: binder.strided(&src)?,
            dst: binder.strided(&dst)?,
            scale,
            row_length: dst.shape[0],
            rows: Extent::of_rows(dst.shape),
        };
        let consts = kernel::SoftMaxBackConsts { vectorized: vector_width(&[&grad, &src, &dst]) > 1 };
        binder.push(arguments.launch(consts, a_group_a_row(&dst)))
    })
}

pub fn rms_norm_back(node: &Node) -> Selection<Operation> {
    let [grad, src, dst] = select_tensors(node)?;
    let eps = node.float(0);
    unfused(move |binder| {
        let arguments = kernel::RmsNormBack {
            grad: binder.strided(&grad)?,
            src: binder.strided(&src)?,
            dst: binder.strided(&dst)?,
            eps,
            row_length: dst.shape[0],
            rows: Extent::of_rows(dst.shape),
        };
        let consts = kernel::RmsNormBackConsts { vectorized: vector_width(&[&grad, &src, &dst]) > 1 };
        binder.push(arguments.launch(consts, a_group_a_row(&dst)))
    })
}
