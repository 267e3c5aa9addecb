//! ROPE and ROPE_BACK, of every type.

use crate::kernels::Word;
use crate::kernels::kernel::RopeType;
use crate::ops::*;
use std::f32::consts::TAU;

#[derive(Clone)]
pub struct Rope {
    pub src: Tensor,
    pub dst: Tensor,
    pub rotation: Rotation,
}

/// What the angles depend on. `spirv/attention/rope.h` describes the fields.
#[derive(Clone, PartialEq)]
pub struct Rotation {
    pub(super) rope_type: RopeType,
    first_pair: u64,
    n_pairs: u64,
    positions: Tensor,
    freq_factors: Option<Tensor>,
    theta_scale: f32,
    freq_scale: f32,
    cos_factor: f32,
    sin_factor: f32,
    yarn: YarnRamp,
    sections: [u64; 4],
}

/// YaRN interpolates only the slow pairs. This is the ramp over which it fades out towards the fast ones.
#[derive(Clone, Copy, Default, PartialEq)]
struct YarnRamp {
    start: f32,
    slope: f32,
    ext_factor: f32,
}

/// The node's parameters, by ggml's names.
struct Parameters {
    n_past: u32,
    n_dims: u32,
    mode: u32,
    /// Whether the ends of YaRN's ramp may lie between two pairs.
    has_exact_ramp: bool,
    n_ctx_orig: u32,
    freq_base: f32,
    freq_scale: f32,
    ext_factor: f32,
    attn_factor: f32,
    beta_fast: f32,
    beta_slow: f32,
    sections: [u32; 4],
    /// The first rotated element of a head.
    offset: u32,
}

impl Parameters {
    const WORDS: usize = 16;

    fn of(node: &Node) -> Self {
        let words = node.parameters;
        Self {
            n_past: words[0],
            n_dims: words[1],
            mode: words[2],
            has_exact_ramp: words[3] != 0,
            n_ctx_orig: words[4],
            freq_base: node.float(5),
            freq_scale: node.float(6),
            ext_factor: node.float(7),
            attn_factor: node.float(8),
            beta_fast: node.float(9),
            beta_slow: node.float(10),
            sections: [words[11], words[12], words[13], words[14]],
            offset: words[15],
        }
    }

    /// It runs between the pairs that turn `beta_fast` and `beta_slow` times in the original context.
    fn yarn_ramp(&self) -> YarnRamp {
        let n_dims = self.n_dims as f32;
        let pair_turning = |turns: f32| n_dims / 2.0 * (self.n_ctx_orig as f32 / (turns * TAU)).log(self.freq_base);
        let (mut start, mut end) = (pair_turning(self.beta_fast), pair_turning(self.beta_slow));
        if !self.has_exact_ramp {
            (start, end) = (start.floor(), end.ceil());
        }
        let (start, end) = (start.max(0.0), end.min(n_dims - 1.0));
        YarnRamp { start, slope: (end - start).max(0.001).recip(), ext_factor: self.ext_factor }
    }
}

impl Rotation {
    /// For a launch that rotates no pair.
    pub(super) const NO_ARGUMENTS: kernel::Rotation = kernel::Rotation {
        first_pair: 0,
        n_pairs: 0,
        positions: None,
        freq_factors: None,
        theta_scale: 0.0,
        freq_scale: 0.0,
        cos_factor: 0.0,
        sin_factor: 0.0,
        yarn_start: 0.0,
        yarn_slope: 0.0,
        ext_factor: 0.0,
        sections: [0; 4],
    };

    fn new(node: &Node, parameters: &Parameters, rope_type: RopeType, positions: Tensor) -> Self {
        let &Parameters { n_dims, freq_base, freq_scale, .. } = parameters;
        let (mut yarn, mut magnitude) = (YarnRamp::default(), parameters.attn_factor);
        if parameters.ext_factor != 0.0 {
            yarn = parameters.yarn_ramp();
            magnitude *= 1.0 - 0.1 * freq_scale.ln();
        }
        Self {
            rope_type,
            first_pair: u64::from(parameters.offset / 2),
            n_pairs: u64::from(if rope_type == RopeType::Vision { n_dims } else { n_dims / 2 }),
            positions,
            freq_factors: node.source(2),
            theta_scale: freq_base.powf(-2.0 / n_dims as f32),
            freq_scale,
            cos_factor: magnitude,
            sin_factor: if node.op == "ROPE_BACK" { -magnitude } else { magnitude },
            yarn,
            sections: parameters.sections.map(u64::from),
        }
    }

    pub(super) fn has_freq_factors(&self) -> bool {
        self.freq_factors.is_some()
    }

    pub(super) fn arguments(&self, binder: &mut Binder) -> Result<kernel::Rotation> {
        Ok(kernel::Rotation {
            first_pair: self.first_pair,
            n_pairs: self.n_pairs,
            positions: Some(binder.span(&self.positions)?),
            freq_factors: binder.optional_span(&self.freq_factors)?,
            theta_scale: self.theta_scale,
            freq_scale: self.freq_scale,
            cos_factor: self.cos_factor,
            sin_factor: self.sin_factor,
            yarn_start: self.yarn.start,
            yarn_slope: self.yarn.slope,
            ext_factor: self.yarn.ext_factor,
            sections: self.sections,
        })
    }
}

impl Rope {
    pub fn select(node: &Node) -> Selection<Self> {
        let ([src, positions], dst) = (operands(node, 3, Parameters::WORDS)?, node.result);
        let parameters = Parameters::of(node);
        let (0, Some(rope_type)) = (parameters.n_past, RopeType::from_word(parameters.mode)) else {
            return Err(Declined("the mode is unknown"));
        };
        require(src.kind.is_float() && dst.kind == src.kind, "the types are not one float type")?;
        require(src.shape == dst.shape, "the shapes differ")?;

        let rotation = Rotation::new(node, &parameters, rope_type, positions);
        let [head_size, _, n_tokens, _] = src.shape;
        let are_whole_pairs = (parameters.n_dims | parameters.offset).is_multiple_of(2) && head_size.is_multiple_of(2);
        let end_pair = rotation.first_pair + rotation.n_pairs;
        require(are_whole_pairs && end_pair <= head_size / 2, "the rotated span does not fit")?;

        let has_sections = matches!(rope_type, RopeType::Mrope | RopeType::Vision | RopeType::Imrope);
        let period: u64 = rotation.sections.iter().sum();
        require(!has_sections || (1..=MAX_ITEMS).contains(&period), "the sections do not fit")?;

        let holds =
            |tensor: Tensor, kind, count| tensor.kind == kind && tensor.is_contiguous() && tensor.elements() >= count;
        let token_positions = if has_sections { 4 } else { 1 };
        require(holds(positions, Type::I32, token_positions * n_tokens), "the positions do not fit")?;
        let factors_fit = rotation.freq_factors.is_none_or(|factors| holds(factors, Type::F32, rotation.n_pairs));
        require(factors_fit, "the factors do not fit")?;
        Ok(Self { src, dst, rotation })
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let Self { src, dst, rotation } = self;
        let [head_size, n_heads, n_tokens, n_batches] = dst.shape;
        // An angle costs more than moving its pair does, so heads share it once there are items to spare.
        let item_heads = if n_heads > 2 && n_tokens > 1 { kernel::rope::MAX_ITEM_HEADS } else { 1 };
        let arguments = kernel::Rope {
            src: binder.strided(src)?,
            dst: binder.strided(dst)?,
            n_heads,
            n_tokens,
            rotation: rotation.arguments(binder)?,
        };
        binder.works_in_place(arguments.src.data, arguments.dst.data);
        let consts = kernel::RopeConsts {
            rope_type: rotation.rope_type,
            has_freq_factors: rotation.has_freq_factors(),
            element_type: src.kind,
            item_heads,
        };
        binder.push_over(arguments, consts, Extent([head_size / 2, n_heads.div_ceil(item_heads), n_tokens, n_batches]))
    }
}
