//! SSM_CONV: a short convolution over time, for each channel on its own.

use super::*;
use crate::kernels::kernel::ssm_conv::SQUARE_TILE_SIDE;

const GROUP_SIZE: u64 = 256;
/// With so few tokens, most of a square tile would be empty.
const MAX_TOKENS_FOR_FLAT_TILES: u64 = 8;

#[derive(Clone)]
pub struct SsmConv {
    pub(in crate::ops) src0: Tensor,
    pub(in crate::ops) taps: Tensor,
    pub(in crate::ops) epilogue: Epilogue,
}

/// What one group computes.
struct Tile {
    channels: u64,
    tokens: u64,
}

impl SsmConv {
    pub fn select(node: &Node) -> Selection<Self> {
        let ([src0, taps], dst) = (operands(node, 2, 0)?, node.result);
        require_f32(&[src0, taps, dst])?;
        require(src0.has_contiguous_rows() && taps.has_contiguous_rows(), "the rows are not contiguous")?;
        let [n_channels, n_tokens, n_sequences, outer] = dst.shape;
        let n_taps = taps.shape[0];
        require(
            src0.shape == [n_tokens + n_taps - 1, n_channels, n_sequences, 1]
                && taps.shape == [n_taps, n_channels, 1, 1]
                && outer == 1,
            "the shapes do not fit",
        )?;
        let conv = Self { src0, taps, epilogue: Epilogue::plain(dst) };
        require_groups(conv.tiles().0)?;
        Ok(conv)
    }

    fn tile(&self) -> Tile {
        if self.epilogue.dst.shape[1] <= MAX_TOKENS_FOR_FLAT_TILES {
            Tile { channels: GROUP_SIZE, tokens: 1 }
        } else {
            Tile { channels: SQUARE_TILE_SIDE, tokens: SQUARE_TILE_SIDE }
        }
    }

    /// The number of tiles in each dimension of `dst`.
    fn tiles(&self) -> Extent {
        let ([n_channels, n_tokens, n_sequences, _], tile) = (self.epilogue.dst.shape, self.tile());
        Extent([n_channels.div_ceil(tile.channels), n_tokens.div_ceil(tile.tokens), n_sequences, 1])
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let (tile, tiles) = (self.tile(), self.tiles());
        let Epilogue { chain, dst } = &self.epilogue;
        fits(dst.kind == Type::F32, "the result is not F32")?;
        let chains = binder.chains(&[chain])?;
        let arguments = kernel::SsmConv {
            src0: binder.strided(&self.src0)?,
            taps: binder.strided(&self.taps)?,
            dst: kernel::Strided { data: binder.result_of(&chains, 0, dst)?, strides: dst.strides },
            n_channels: dst.shape[0],
            n_tokens: dst.shape[1],
            tiles,
            chains,
        };
        let consts = kernel::SsmConvConsts {
            n_taps: self.taps.shape[0],
            tile_channels: tile.channels,
            tile_tokens: tile.tokens,
        };
        binder.push(arguments.launch(consts, Grid::linear(tiles.count(), GROUP_SIZE)))
    }
}
