//! SSM_CONV: a short convolution over time, for each channel on its own.

use super::*;

#[derive(Clone)]
pub struct SsmConv {
    pub(in crate::ops) source: Tensor,
    pub(in crate::ops) taps: Tensor,
    /// Fused in: a contiguous F32 value for each channel, and then SiLU.
    pub(in crate::ops) biases: Option<Tensor>,
    pub(in crate::ops) applies_silu: bool,
    pub(in crate::ops) result: Tensor,
}

impl SsmConv {
    pub fn select(node: &Node) -> Selection<Self> {
        let ([source, taps], result) = (operands(node, 2, 0)?, node.result);
        require_f32(&[source, taps, result])?;
        require(source.has_contiguous_rows() && taps.has_contiguous_rows(), "the rows are not contiguous")?;
        let ([channels, tokens, sequences, outer], count) = (result.shape, taps.shape[0]);
        let fit = source.shape == [tokens + count - 1, channels, sequences, 1] && taps.shape[1..] == [channels, 1, 1];
        require(fit && outer == 1, "the shapes do not fit")?;
        let convolution = Self { source, taps, biases: None, applies_silu: false, result };
        require_groups(convolution.tiles().1).map(|()| convolution)
    }

    /// The channels and tokens of a tile, and the number of tiles.
    fn tiles(&self) -> ([u64; 2], [u64; 4]) {
        let [channels, tokens, sequences, _] = self.result.shape;
        let tile = if tokens <= 8 { [256, 1] } else { [32, 32] };
        (tile, [channels.div_ceil(tile[0]), tokens.div_ceil(tile[1]), sequences, 1])
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let ([channels, tokens], tiles) = self.tiles();
        let call = Call::new(Kernel::CausalConvolution)
            .constant(Constant::Mode, self.applies_silu)
            .constant(Constant::HasSecond, self.biases.is_some())
            .constant(Constant::Depth, self.taps.shape[0])
            .constant(Constant::Rows, channels)
            .constant(Constant::Columns, tokens)
            .strided(binder.input(&self.source)?, self.source.strides)
            .strided(binder.input(&self.taps)?, self.taps.strides)
            .pointer(binder.optional(&self.biases)?)
            .strided(binder.output(&self.result)?, self.result.strides)
            .sizes([self.result.shape[0], self.result.shape[1]]);
        binder.push(group_for_each(call, tiles, 256))
    }
}
