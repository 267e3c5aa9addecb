//! ROPE and ROPE_BACK, in every mode.

use super::*;
use crate::kernels::{Call, Constant, Extent, Kernel};
use std::f32::consts::TAU;

const SECTIONED: u32 = 8;
const VISION: u32 = 24;
const MODES: [u32; 5] = [0, 2, SECTIONED, VISION, 40];

pub struct Rope {
    pub(super) source: Tensor,
    pub(super) result: Tensor,
    pub(super) rotation: Rotation,
}

/// The arguments of `spirv/attention/rope.h`.
#[derive(Clone, PartialEq)]
pub struct Rotation {
    /// The first rotated pair, and their number.
    span: [u64; 2],
    mode: u32,
    positions: Tensor,
    factors: Option<Tensor>,
    frequency: [f32; 4],
    yarn: [f32; 4],
    sections: [u32; 4],
}

impl Rotation {
    fn new(node: &Node, positions: Tensor) -> Self {
        let [_, dimensions, mode, unrounded, original_context, ..] = node.parameters;
        let [base, scale, yarn_weight, magnitude, beta_fast, beta_slow] =
            [5, 6, 7, 8, 9, 10].map(|word| node.float(word));
        let span = [node.parameters[15] / 2, if mode == VISION { dimensions } else { dimensions / 2 }].map(u64::from);
        let dimensions = dimensions as f32;

        let (mut yarn, mut magnitude) = ([0.0; 4], magnitude);
        if yarn_weight != 0.0 {
            // The ramp runs between the pairs that turn `beta_fast` and `beta_slow` times in the original context.
            let pair_turning = |turns: f32| dimensions / 2.0 * (original_context as f32 / (turns * TAU)).log(base);
            let (start, end) = (pair_turning(beta_fast), pair_turning(beta_slow));
            let (start, end) = if unrounded != 0 { (start, end) } else { (start.floor(), end.ceil()) };
            let (start, end) = (start.max(0.0), end.min(dimensions - 1.0));
            yarn = [start, (end - start).max(0.001).recip(), yarn_weight, 0.0];
            magnitude *= 1.0 - 0.1 * scale.ln();
        }
        let sine_factor = if node.op == "ROPE_BACK" { -magnitude } else { magnitude };
        let frequency = [base.powf(-2.0 / dimensions), scale, magnitude, sine_factor];
        let sections = [11, 12, 13, 14].map(|word| node.parameters[word]);
        Self { span, mode, positions, factors: node.source(2), frequency, yarn, sections }
    }

    pub fn tables(&self) -> impl Iterator<Item = Tensor> + use<> {
        self.factors.into_iter().chain([self.positions])
    }

    pub fn pass_to(&self, call: Call, binder: &mut Binder) -> Result<Call> {
        let call = call.constant(Constant::Mode, self.mode).constant(Constant::HasSecond, self.factors.is_some());
        let call =
            call.sizes(self.span).pointer(binder.input(&self.positions)?).pointer(binder.optional(&self.factors)?);
        Ok(call.value(self.frequency).value(self.yarn).value(self.sections))
    }
}

impl Rope {
    pub fn select(node: &Node) -> Selection<Self> {
        let ([source, positions], result) = (operands(node, 3, 16)?, node.result);
        let rotation = Rotation::new(node, positions);
        let (dimensions, offset) = (u64::from(node.parameters[1]), u64::from(node.parameters[15]));
        require(node.parameters[0] == 0 && MODES.contains(&rotation.mode), "the mode is unknown")?;
        require(source.kind.is_float() && result.kind == source.kind, "the types are not one float type")?;
        require(source.shape == result.shape, "the shapes differ")?;

        let [first_pair, pairs] = rotation.span;
        let all_even = (dimensions | offset | source.shape[0]).is_multiple_of(2);
        require(all_even && first_pair + pairs <= source.shape[0] / 2, "the rotated span does not fit")?;
        let axes = if rotation.mode & SECTIONED == 0 { 1 } else { 4 };
        let period: u64 = rotation.sections.map(u64::from).iter().sum();
        require(axes == 1 || (1..=MAX_ITEMS).contains(&period), "the sections do not fit")?;
        let holds =
            |tensor: Tensor, kind, count| tensor.kind == kind && tensor.is_contiguous() && tensor.elements() >= count;
        require(holds(positions, Type::I32, axes * source.shape[2]), "the positions do not fit")?;
        require(rotation.factors.is_none_or(|factors| holds(factors, Type::F32, pairs)), "the factors do not fit")?;
        Ok(Self { source, result, rotation })
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let [size, heads, tokens, outer] = self.result.shape;
        // An angle costs more than moving its pair does, so heads share it once there are items to spare.
        let item_heads = if heads > 2 && tokens > 1 { 4 } else { 1 };
        let call = Call::new(Kernel::Rope)
            .constant(Constant::Rows, item_heads)
            .constant(Constant::SourceType, self.source.kind.0)
            .strided(binder.input(&self.source)?, self.source.strides)
            .strided(binder.output(&self.result)?, self.result.strides)
            .sizes([heads, tokens]);
        let call = self.rotation.pass_to(call, binder)?;
        push_over(binder, call, Extent([size / 2, heads.div_ceil(item_heads), tokens, outer]))
    }
}
