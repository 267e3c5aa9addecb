//! Ops that slide a window over an image or a signal, and UPSCALE.

mod col2im;
mod convolution;
mod geometry;
mod im2col;
mod matrix_units;
mod padded_image;
mod pool_conv_dw;
mod upscale;

pub use col2im::{col2im_1d, im2col_back, pool_2d_back};
pub use convolution::{Convolution, conv_2d, conv_3d, conv_transpose};
pub use im2col::{Im2col, im2col, im2col_3d};
pub use padded_image::PaddedImage;
pub use pool_conv_dw::{conv_2d_dw, pool};
pub use upscale::upscale;

use super::*;

fn require_floats(node: &Node) -> Selection<()> {
    require(node.tensors().all(|tensor| tensor.kind.is_float()), "the types have no kernel")
}
