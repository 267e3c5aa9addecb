//! SUM_ROWS, MEAN, SUM, CUMSUM, ARGMAX and COUNT_EQUAL.

pub mod abs_max;

use super::*;
use crate::ggml::Generation;
use crate::memory::Scratch;

const MAX_PARTIAL_SUMS: u64 = 1 << 24;
/// Up to this many chunks, one group sums a whole tensor sooner than two launches would.
const MAX_CHUNKS_FOR_ONE_GROUP: u64 = 4;

/// Where `sum_rows` writes its sums.
#[derive(Clone, Copy)]
struct Sums {
    span: DeviceSpan,
    kind: Type,
    factor: f32,
}

impl Sums {
    fn plain(span: DeviceSpan) -> Self {
        Self { span, kind: Type::F32, factor: 1.0 }
    }
}

/// Writes one sum for each group of `chunks`. `data` has the values of `source`.
fn sum_rows(source: &Tensor, data: DeviceSpan, chunks: RowChunks, sums: Sums) -> Call {
    let arguments = kernel::SumRows {
        src: kernel::Strided { data, strides: source.strides },
        dst: sums.span,
        factor: sums.factor,
        row_length: chunks.row_length,
        groups: chunks.groups,
    };
    let consts = kernel::SumRowsConsts {
        src_type: source.kind,
        dst_type: sums.kind,
        vectorized: is_vectorizable(source, 4),
        item_vectors: chunks.item_vectors,
    };
    arguments.launch(consts, chunks.grid())
}

/// The last step of a sum over a tensor: one group adds up what many have left in scratch.
#[derive(Clone, Copy)]
pub struct Total {
    partials: Tensor,
    chunks: RowChunks,
    result: Tensor,
}

impl Total {
    pub fn of(count: u64, result: Tensor) -> Selection<Self> {
        require(result.kind.is_float() && result.elements() == 1, "the result is not one float")?;
        require(count <= MAX_PARTIAL_SUMS, "there are too many rows")?;
        let partials = Tensor::contiguous(Type::F32, [count, 1, 1, 1], 0);
        Ok(Self { partials, chunks: RowChunks::of(partials.shape)?.with_a_group_a_row(), result })
    }

    pub fn partials(&self, binder: &mut Binder) -> Result<DeviceSpan> {
        binder.scratch(Scratch::Partials, self.partials.row_bytes())
    }

    pub fn bind(&self, binder: &mut Binder, factor: f32) -> Result<()> {
        let partials = self.partials(binder)?;
        let sums = Sums { span: binder.span(&self.result)?, kind: self.result.kind, factor };
        binder.push(sum_rows(&self.partials, partials, self.chunks, sums))
    }
}

/// SUM_ROWS and MEAN.
#[derive(Clone)]
pub struct SumRows {
    pub(super) source: Tensor,
    pub(super) result: Tensor,
    pub(super) factor: f32,
    chunks: RowChunks,
}

impl SumRows {
    pub fn select(node: &Node) -> Selection<Self> {
        let ([source], result) = (operands(node, 1, 0)?, node.result);
        require_f32(&[source, result])?;
        require(result.shape == Extent::of_rows(source.shape).0 && result.is_contiguous(), "the shapes do not fit")?;
        let factor = if node.op == "MEAN" { (source.shape[0] as f32).recip() } else { 1.0 };
        Ok(Self { source, result, factor, chunks: RowChunks::of(source.shape)?.with_a_group_a_row() })
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let data = binder.span(&self.source)?;
        let sums = Sums { factor: self.factor, ..Sums::plain(binder.span(&self.result)?) };
        binder.push(sum_rows(&self.source, data, self.chunks, sums))
    }
}

pub fn sum(node: &Node, settings: &Settings) -> Selection<Operation> {
    let ([source], result) = (operands(node, 1, 0)?, node.result);
    require(source.kind.is_float(), "a type is no float")?;
    // Before ggml 1.0 this is a precondition, without which ggml's CPU backend adds up other values.
    let needs_contiguous_rows = settings.generation < Generation::BatchedCopies;
    require(source.has_contiguous_rows() || !needs_contiguous_rows, "the rows are not contiguous")?;
    // The order of the values is ours to choose, so it is that of memory, in rows as long as they can be.
    let mut order = [0, 1, 2, 3];
    order.sort_by_key(|&d| (source.shape[d] == 1, source.strides[d]));
    let mut source = source.permuted(order);
    if source.is_contiguous() && source.elements() <= MAX_ITEMS {
        source = Tensor::contiguous(source.kind, [source.elements(), 1, 1, 1], source.location);
    }
    let chunks = RowChunks::of(source.shape)?;
    let total = Total::of(chunks.groups.count(), result)?;
    unfused(move |binder| {
        let data = binder.span(&source)?;
        if source.rows() == 1 && chunks.groups.count() <= MAX_CHUNKS_FOR_ONE_GROUP {
            let sums = Sums { span: binder.span(&result)?, kind: result.kind, factor: 1.0 };
            return binder.push(sum_rows(&source, data, chunks.with_a_group_a_row(), sums));
        }
        let partials = Sums::plain(total.partials(binder)?);
        binder.push(sum_rows(&source, data, chunks, partials))?;
        total.bind(binder, 1.0)
    })
}

pub fn cumsum(node: &Node) -> Selection<Operation> {
    let ([source], result) = (operands(node, 1, 0)?, node.result);
    require_f32(&[source, result])?;
    require(source.shape == result.shape, "the shapes differ")?;
    let chunks = RowChunks::of(source.shape)?;
    unfused(move |binder| {
        let src = binder.strided(&source)?;
        let mut chunk_sums = None;
        if !chunks.are_whole_rows() {
            let span = binder.scratch(Scratch::Partials, 4 * chunks.groups.count())?;
            binder.push(sum_rows(&source, src.data, chunks, Sums::plain(span)))?;
            chunk_sums = Some(span);
        }
        let arguments = kernel::Cumsum {
            src,
            dst: binder.strided(&result)?,
            chunk_sums,
            row_length: chunks.row_length,
            groups: chunks.groups,
        };
        let vectorized = vector_width(&[&source, &result]) > 1;
        let consts = kernel::CumsumConsts { vectorized, item_vectors: chunks.item_vectors };
        binder.push(arguments.launch(consts, chunks.grid()))
    })
}

pub fn argmax(node: &Node) -> Selection<Operation> {
    let ([source], result) = (operands(node, 1, 0)?, node.result);
    require(source.kind == Type::F32 && result.kind == Type::I32, "the types have no kernel")?;
    require(result.is_contiguous() && result.elements() == source.rows(), "the shapes do not fit")?;
    let chunks = RowChunks::of(source.shape)?.with_a_group_a_row();
    unfused(move |binder| {
        let arguments = kernel::Argmax {
            src: binder.strided(&source)?,
            dst: binder.span(&result)?,
            row_length: chunks.row_length,
            groups: chunks.groups,
        };
        let consts =
            kernel::ArgmaxConsts { vectorized: is_vectorizable(&source, 4), item_vectors: chunks.item_vectors };
        binder.push(arguments.launch(consts, chunks.grid()))
    })
}

pub fn count_equal(node: &Node) -> Selection<Operation> {
    let ([src0, src1], result) = (operands(node, 2, 0)?, node.result);
    require([src0.kind, src1.kind, result.kind] == [Type::I32, Type::I32, Type::I64], "the types have no kernel")?;
    require(src0.shape == src1.shape && result.elements() == 1, "the shapes do not fit")?;
    require_flat_index(&src0)?;
    unfused(move |binder| {
        let arguments = kernel::CountEqual {
            src0: binder.strided(&src0)?,
            src1: binder.strided(&src1)?,
            dst: binder.span(&result)?,
            shape: Extent(src0.shape),
        };
        binder.push(arguments.launch(kernel::CountEqualConsts {}, Grid::linear(1, MAX_GROUP_SIZE)))
    })
}
