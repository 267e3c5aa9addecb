//! The ops of image and audio models.

mod convolution;
mod geometry;
mod im2col;
mod patches;
mod timestep;
mod upscale;
mod window;

use super::grid::push_over;
use super::*;

pub fn select(node: &Node) -> Option<Selection<Operation>> {
    let select = match node.op {
        "IM2COL" => im2col::select,
        "IM2COL_3D" => im2col::select_3d,
        "IM2COL_BACK" => window::im2col_back,
        "COL2IM_1D" => window::col2im,
        "CONV_2D" => convolution::planar,
        "CONV_3D" => convolution::spatial,
        "CONV_TRANSPOSE_1D" | "CONV_TRANSPOSE_2D" => convolution::transposed,
        "CONV_2D_DW" => window::depthwise,
        "POOL_1D" | "POOL_2D" => window::pool,
        "POOL_2D_BACK" => window::pool_back,
        "UPSCALE" => upscale::select,
        "TIMESTEP_EMBEDDING" => timestep::select,
        _ => return None,
    };
    Some(select(node))
}

fn require_floats(node: &Node) -> Selection<()> {
    require(node.tensors().all(|tensor| tensor.kind.is_float()), "the types have no kernel")
}
