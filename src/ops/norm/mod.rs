//! NORM, RMS_NORM, L2_NORM and GROUP_NORM.

use super::matmul::MulMat;
use super::*;
use crate::kernels::{Call, Constant, Extent, Kernel};

/// What becomes 1 in each row, as `spirv/norm.cl` numbers it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Measure {
    RootMeanSquare,
    StandardDeviation,
    EuclideanLength,
}

#[derive(Clone)]
pub struct Norm {
    pub(super) source: Tensor,
    /// Fused in: each a contiguous F32 row that applies to all rows.
    pub(super) weights: Option<Tensor>,
    pub(super) biases: Option<Tensor>,
    pub(super) result: Tensor,
    pub(super) measure: Measure,
    pub(super) epsilon: f32,
    /// Fused in: the result times a few contiguous F32 rows, as a router of experts has. A group takes each row.
    pub(super) product: Option<Box<MulMat>>,
}

impl Norm {
    pub fn select(node: &Node) -> Selection<Self> {
        let [source] = operands(node, 1, 1)?;
        let measure = match node.op {
            "NORM" => Measure::StandardDeviation,
            "L2_NORM" => Measure::EuclideanLength,
            _ => Measure::RootMeanSquare,
        };
        Self::new(source, node.result, measure, node.float(0))
    }

    fn new(source: Tensor, result: Tensor, measure: Measure, epsilon: f32) -> Selection<Self> {
        require(source.kind.is_float() && result.kind == source.kind, "the types are not one float type")?;
        require(source.shape == result.shape, "the shapes differ")?;
        require_groups(Extent::of_rows(source.shape).0)?;
        Ok(Self { source, weights: None, biases: None, result, measure, epsilon, product: None })
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let (source, result) = (&self.source, &self.result);
        let run = vector_width(&[
            source,
            result,
            self.weights.as_ref().unwrap_or(source),
            self.biases.as_ref().unwrap_or(source),
        ]);
        let runs = source.shape[0] / run;
        // With few rows, several groups share one, unless they would overwrite what the others still measure.
        let (items, is_shared) =
            (row_group_size(runs), source.rows() < binder.device.cores && !source.overlaps(result));
        let parts = if is_shared { runs.div_ceil(items).min(8) } else { 1 };
        let product = self.product.as_deref();
        let call = Call::new(Kernel::Norm)
            .constant(Constant::HasSecond, product.is_some())
            .constant(Constant::Mode, self.measure as u32)
            .constant(Constant::SourceType, source.kind.0)
            .constant(Constant::SourceWide, run > 1)
            .strided(binder.input(source)?, vector_strides(source, run))
            .strided(binder.output(result)?, vector_strides(result, run))
            .extent(Extent::of_rows(source.shape))
            .sizes([runs])
            .value(self.epsilon)
            .pointer(binder.optional(&self.weights)?)
            .pointer(binder.optional(&self.biases)?)
            .pointer(if run > 1 && result.kind == Type::F32 { binder.quantized_output(result)? } else { None })
            .pointer(binder.optional(&product.map(|product| product.weights))?)
            .pointer(binder.optional(&product.and_then(|product| product.bias))?)
            .pointer(product.map(|product| binder.output(&product.result)).transpose()?)
            .grid([source.rows(), product.map_or(parts, MulMat::rows), 1], items);
        binder.push(call)
    }
}

/// A group of channels is one long row. The last may have fewer channels, and is then a norm of its own.
pub fn group_norm(node: &Node) -> Selection<Operation> {
    let ([source], result, groups) = (operands(node, 1, 2)?, node.result, u64::from(node.parameters[0]));
    require(groups > 0 && source.shape == result.shape, "the shapes do not fit")?;
    let [width, height, channels, images] = source.shape;
    let has_contiguous_images =
        |tensor: &Tensor| Tensor { shape: [width, height, channels, 1], ..*tensor }.is_contiguous();
    require([source, result].iter().all(has_contiguous_images), "the images are not contiguous")?;
    let size = channels.div_ceil(groups);
    require((width * height).saturating_mul(size) <= MAX_ITEMS, "a group has too many elements")?;

    let norm = |(first, size, count): (u64, u64, u64)| {
        let [source, result] = [source, result].map(|tensor| {
            let (value, length) = (tensor.kind.block_bytes(), width * height * size);
            let location = tensor.location + first * width * height * value;
            let strides = [value, length * value, tensor.strides[3], 0];
            Tensor { shape: [length, count, images, 1], strides, location, ..tensor }
        });
        Norm::new(source, result, Measure::StandardDeviation, node.float(1))
    };
    let (whole, rest) = (channels / size, channels % size);
    let spans = [(0, size, whole), (whole * size, rest, 1)].into_iter().filter(|(_, size, _)| *size > 0);
    let norms = spans.map(norm).collect::<Selection<Vec<_>>>()?;
    unfused(move |binder| norms.iter().try_for_each(|norm| norm.bind(binder)))
}
