//! The loss, the gradients that look at whole rows, and the optimizers' steps.

use super::reduce::Total;
use super::*;
use crate::kernels::{Call, Constant, Extent, Kernel};

/// Adds the length of a row and the extent of the rows, and launches a group for each.
fn by_row(call: Call, tensors: &[&Tensor]) -> Call {
    let shape = tensors[0].shape;
    let call = call.constant(Constant::SourceWide, vector_width(tensors) > 1).sizes([shape[0]]);
    group_for_each(call, Extent::of_rows(shape).0, row_group_size(shape[0] / 4))
}

/// SOFT_MAX_BACK and RMS_NORM_BACK.
pub fn row_gradient(node: &Node) -> Selection<Operation> {
    let ([gradients, values], result) = (operands(node, 2, 1)?, node.result);
    require_f32(&[gradients, values, result])?;
    require(gradients.shape == result.shape && values.shape == result.shape, "the shapes differ")?;
    require_groups(Extent::of_rows(result.shape).0)?;
    let (is_norm, parameter) = (node.op == "RMS_NORM_BACK", node.float(0));
    unfused(move |binder| {
        let call = Call::new(Kernel::RowGradient)
            .constant(Constant::Mode, is_norm)
            .strided(binder.input(&gradients)?, gradients.strides)
            .strided(binder.input(&values)?, values.strides)
            .strided(binder.output(&result)?, result.strides)
            .value(parameter);
        binder.push(by_row(call, &[&gradients, &values, &result]))
    })
}

fn cross_entropy_call(binder: &mut Binder, logits: &Tensor, labels: &Tensor) -> Result<Call> {
    let call = Call::new(Kernel::CrossEntropy).strided(binder.input(logits)?, logits.strides);
    Ok(call.strided(binder.input(labels)?, labels.strides))
}

pub fn cross_entropy(node: &Node) -> Selection<Operation> {
    let [logits, labels] = operands(node, 2, 0)?;
    require_f32(&[logits, labels])?;
    require(logits.shape == labels.shape, "the shapes differ")?;
    let total = Total::of(logits.rows(), node.result)?;
    unfused(move |binder| {
        let call = cross_entropy_call(binder, &logits, &labels)?.pointer(None).pointer(total.partials(binder)?);
        binder.push(by_row(call, &[&logits, &labels]))?;
        total.bind(binder, (logits.rows() as f32).recip())
    })
}

pub fn cross_entropy_gradient(node: &Node) -> Selection<Operation> {
    let ([outer, logits, labels], result) = (operands(node, 3, 0)?, node.result);
    require_f32(&[outer, logits, labels, result])?;
    let fit = outer.elements() == 1 && logits.shape == result.shape && labels.shape == result.shape;
    require(fit && result.is_contiguous(), "the shapes do not fit")?;
    require_groups(Extent::of_rows(result.shape).0)?;
    unfused(move |binder| {
        let call = cross_entropy_call(binder, &logits, &labels)?
            .constant(Constant::Mode, true)
            .pointer(binder.input(&outer)?)
            .pointer(binder.output(&result)?);
        binder.push(by_row(call, &[&logits, &labels, &result]))
    })
}

/// The sources that a node changes. The first is the result too, unless the graph is mistaken.
pub fn updated_sources(node: &Node) -> impl Iterator<Item = Tensor> {
    let updated: &[usize] = match node.op {
        "OPT_STEP_ADAMW" => &[0, 2, 3],
        "OPT_STEP_SGD" => &[0],
        _ => &[],
    };
    updated.iter().filter_map(|index| node.source(*index))
}

/// OPT_STEP_ADAMW and OPT_STEP_SGD, which change the weights in place.
pub fn optimizer_step(node: &Node) -> Selection<Operation> {
    let (weights, gradients, moments, settings, setting_count) = if node.op == "OPT_STEP_ADAMW" {
        let [weights, gradients, means, squares, settings] = operands(node, 5, 0)?;
        (weights, gradients, Some([means, squares]), settings, 7)
    } else {
        let [weights, gradients, settings] = operands(node, 3, 0)?;
        (weights, gradients, None, settings, 2)
    };
    let [means, squares] = moments.unwrap_or([weights; 2]);
    require(node.tensors().all(|t| t.kind == Type::F32 && t.is_contiguous()), "a tensor is not contiguous F32")?;
    require([gradients, means, squares].iter().all(|tensor| tensor.shape == weights.shape), "the shapes differ")?;
    require(settings.elements() == setting_count, "a parameter is unknown")?;
    unfused(move |binder| {
        let run = vector_width(&[&weights, &gradients, &means, &squares]);
        let call = Call::new(Kernel::Optimize)
            .constant(Constant::Mode, moments.is_some())
            .constant(Constant::SourceWide, run > 1)
            .pointer(binder.output(&weights)?)
            .pointer(binder.input(&gradients)?)
            .pointer(binder.output(&means)?)
            .strided(binder.output(&squares)?, vector_strides(&weights, run))
            .pointer(binder.input(&settings)?);
        push_over(binder, call, Extent::in_vectors(weights.shape, run))
    })
}
