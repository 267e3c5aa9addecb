//! Sums of rows and of tensors, running sums, ARGMAX and COUNT_EQUAL.

use super::*;
use crate::driver::DeviceSpan;
use crate::ggml::Generation;
use crate::kernels::{Call, Constant, Extent, Kernel};
use crate::memory::Scratch;

/// SUM keeps this many partial sums at most.
const MOST_PARTIAL_SUMS: u64 = 1 << 24;

/// Writes one sum of `kind` for each of `parts`.
fn sums(source: &Tensor, from: DeviceSpan, to: DeviceSpan, kind: Type, factor: f32, parts: Parts) -> Call {
    let call = Call::new(Kernel::SumRows)
        .constant(Constant::SourceType, source.kind.0)
        .constant(Constant::TargetType, kind.0)
        .constant(Constant::SourceWide, is_wide(source, 4))
        .strided(from, source.strides)
        .pointer(to)
        .value(factor);
    parts.launch(call)
}

/// The last step of a sum over a tensor: one group adds up what many have left in scratch.
#[derive(Clone, Copy)]
pub struct Total {
    partials: Tensor,
    parts: Parts,
    result: Tensor,
}

impl Total {
    pub fn of(count: u64, result: Tensor) -> Selection<Self> {
        require(result.kind.is_float() && result.elements() == 1, "the result is not one float")?;
        require(count <= MOST_PARTIAL_SUMS, "there are too many rows")?;
        let partials = Tensor::packed(Type::F32, [count, 1, 1, 1], 0);
        Ok(Self { partials, parts: Parts::of(partials.shape)?.by_row(), result })
    }

    pub fn partials(&self, binder: &mut Binder) -> Result<DeviceSpan> {
        binder.memory.scratch(Scratch::Partials, self.partials.row_bytes())
    }

    pub fn bind(&self, binder: &mut Binder, factor: f32) -> Result<()> {
        let (from, to) = (self.partials(binder)?, binder.output(&self.result)?);
        binder.push(sums(&self.partials, from, to, self.result.kind, factor, self.parts))
    }
}

#[derive(Clone)]
pub struct SumRows {
    pub(super) source: Tensor,
    pub(super) result: Tensor,
    pub(super) factor: f32,
    parts: Parts,
}

impl SumRows {
    pub fn select(node: &Node) -> Selection<Self> {
        let ([source], result) = (operands(node, 1, 0)?, node.result);
        require_f32(&[source, result])?;
        require(result.shape == Extent::of_rows(source.shape).0 && result.is_packed(), "the shapes do not fit")?;
        let factor = if node.op == "MEAN" { (source.shape[0] as f32).recip() } else { 1.0 };
        Ok(Self { source, result, factor, parts: Parts::of(source.shape)?.by_row() })
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let (from, to) = (binder.input(&self.source)?, binder.output(&self.result)?);
        binder.push(sums(&self.source, from, to, Type::F32, self.factor, self.parts))
    }
}

pub fn sum(node: &Node) -> Selection<Operation> {
    let ([source], result) = (operands(node, 1, 0)?, node.result);
    require(source.kind.is_float(), "a type is no float")?;
    // Before ggml 1.0 this is a precondition, without which the host's CPU backend adds up other values.
    let needs_packed_rows = Ggml::get().is_ok_and(|ggml| ggml.generation < Generation::BatchedCopies);
    require(source.has_packed_rows() || !needs_packed_rows, "the rows are not packed")?;
    // The order of the values is ours to choose, so it is that of memory, in rows as long as they can be.
    let mut order = [0, 1, 2, 3];
    order.sort_by_key(|&d| (source.shape[d] == 1, source.strides[d]));
    let mut source = source.permuted(order);
    if source.is_packed() && source.elements() <= MAX_ITEMS {
        source = Tensor::packed(source.kind, [source.elements(), 1, 1, 1], source.location);
    }
    let parts = Parts::of(source.shape)?;
    let total = Total::of(parts.count(), result)?;
    unfused(move |binder| {
        let from = binder.input(&source)?;
        if source.rows() == 1 && parts.count() <= 4 {
            let to = binder.output(&result)?;
            return binder.push(sums(&source, from, to, result.kind, 1.0, parts.by_row()));
        }
        let to = total.partials(binder)?;
        binder.push(sums(&source, from, to, Type::F32, 1.0, parts))?;
        total.bind(binder, 1.0)
    })
}

pub fn running_sum(node: &Node) -> Selection<Operation> {
    let ([source], result) = (operands(node, 1, 0)?, node.result);
    require_f32(&[source, result])?;
    require(source.shape == result.shape, "the shapes differ")?;
    let parts = Parts::of(source.shape)?;
    unfused(move |binder| {
        let (from, mut part_sums) = (binder.input(&source)?, None);
        if !parts.are_whole_rows() {
            let to = *part_sums.insert(binder.memory.scratch(Scratch::Partials, 4 * parts.count())?);
            binder.push(sums(&source, from, to, Type::F32, 1.0, parts))?;
        }
        let call = Call::new(Kernel::RunningSum)
            .constant(Constant::SourceWide, run_length(&[&source, &result]) > 1)
            .strided(from, source.strides)
            .strided(binder.output(&result)?, result.strides)
            .pointer(part_sums);
        binder.push(parts.launch(call))
    })
}

pub fn argmax(node: &Node) -> Selection<Operation> {
    let ([source], result) = (operands(node, 1, 0)?, node.result);
    require(source.kind == Type::F32 && result.kind == Type::I32, "the types have no kernel")?;
    require(result.is_packed() && result.elements() == source.rows(), "the shapes do not fit")?;
    let parts = Parts::of(source.shape)?.by_row();
    unfused(move |binder| {
        let call = Call::new(Kernel::Argmax)
            .constant(Constant::SourceWide, is_wide(&source, 4))
            .strided(binder.input(&source)?, source.strides)
            .pointer(binder.output(&result)?);
        binder.push(parts.launch(call))
    })
}

pub fn count_equal(node: &Node) -> Selection<Operation> {
    let ([first, second], result) = (operands(node, 2, 0)?, node.result);
    require([first.kind, second.kind, result.kind] == [Type::I32, Type::I32, Type::I64], "the types have no kernel")?;
    require(first.shape == second.shape && result.elements() == 1, "the shapes do not fit")?;
    require_flat_index(&first)?;
    unfused(move |binder| {
        let call = Call::new(Kernel::CountEqual)
            .strided(binder.input(&first)?, first.strides)
            .strided(binder.input(&second)?, second.strides)
            .pointer(binder.output(&result)?);
        binder.push(call.extent(Extent(first.shape)).grid([1; 3], 256))
    })
}
