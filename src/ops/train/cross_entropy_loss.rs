//! CROSS_ENTROPY_LOSS and CROSS_ENTROPY_LOSS_BACK.

use super::*;
use crate::ops::reduce::Total;

pub fn cross_entropy_loss(node: &Node) -> Selection<Operation> {
    let [logits, labels] = operands(node, 2, 0)?;
    require_f32(&[logits, labels])?;
    require(logits.shape == labels.shape, "the shapes differ")?;
    let total = Total::of(logits.rows(), node.result)?;
    unfused(move |binder| {
        let arguments = kernel::CrossEntropyLoss {
            logits: binder.strided(&logits)?,
            labels: binder.strided(&labels)?,
            loss_grad: None,
            dst: total.partials(binder)?,
            row_length: logits.shape[0],
            rows: Extent::of_rows(logits.shape),
        };
        let vectorized = vector_width(&[&logits, &labels]) > 1;
        let consts = kernel::CrossEntropyLossConsts { backward: false, vectorized };
        binder.push(arguments.launch(consts, a_group_a_row(&logits)))?;
        total.bind(binder, (logits.rows() as f32).recip())
    })
}

pub fn cross_entropy_loss_back(node: &Node) -> Selection<Operation> {
    let ([loss_grad, logits, labels], dst) = (operands(node, 3, 0)?, node.result);
    require_f32(&[loss_grad, logits, labels, dst])?;
    let fits = loss_grad.elements() == 1 && logits.shape == dst.shape && labels.shape == dst.shape;
    require(fits && dst.is_contiguous(), "the shapes do not fit")?;
    require_groups(Extent::of_rows(dst.shape).0)?;
    unfused(move |binder| {
        let arguments = kernel::CrossEntropyLoss {
            logits: binder.strided(&logits)?,
            labels: binder.strided(&labels)?,
            loss_grad: Some(binder.span(&loss_grad)?),
            dst: binder.span(&dst)?,
            row_length: logits.shape[0],
            rows: Extent::of_rows(logits.shape),
        };
        let vectorized = vector_width(&[&logits, &labels, &dst]) > 1;
        let consts = kernel::CrossEntropyLossConsts { backward: true, vectorized };
        binder.push(arguments.launch(consts, a_group_a_row(&logits)))
    })
}
