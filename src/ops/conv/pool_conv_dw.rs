//! POOL_1D, POOL_2D and CONV_2D_DW: each result is a reduction of a window in one channel.

use super::geometry::{Pooling, Window, work_of_pixels};
use super::*;
use crate::kernels::kernel::{Sliding, WindowReduction};

/// A window at least this wide is shared by this many lanes, whose loads are then coalesced.
const SHARING_LANES: u64 = 16;

pub fn pool(node: &Node) -> Selection<Operation> {
    let dimensions = if node.op == "POOL_1D" { 1 } else { 2 };
    let [image] = operands(node, 1, 1 + 3 * dimensions)?;
    let (pooling, window) = Window::of_pooling(node, dimensions)?;
    let reduction = match pooling {
        Pooling::Max => WindowReduction::Max,
        Pooling::Avg if dimensions == 1 => WindowReduction::AvgOfInside,
        Pooling::Avg => WindowReduction::Avg,
    };
    select(node, reduction, window, image, None)
}

pub fn conv_2d_dw(node: &Node) -> Selection<Operation> {
    let [filter, image] = operands(node, 2, 6)?;
    let [width, height, in_channels, channels] = filter.shape;
    require(in_channels == 1 && channels == image.shape[2], "the shapes do not fit")?;
    let window = Window { size: [width, height], sliding: Sliding::of(node, 2)? };
    select(node, WindowReduction::DotWithFilter, window, image, Some(filter))
}

fn select(
    node: &Node,
    reduction: WindowReduction,
    window: Window,
    image: Tensor,
    filter: Option<Tensor>,
) -> Selection<Operation> {
    let dst = node.result;
    require_floats(node)?;
    require(dst.kind == Type::F32, "the result is not F32")?;
    require(image.shape[2..] == dst.shape[2..], "the shapes do not fit")?;

    let channels_first = !dst.has_contiguous_rows();
    let shares_windows =
        window.size[0] >= SHARING_LANES && !channels_first && dst.shape[0] * SHARING_LANES <= MAX_ITEMS;
    let window_lanes = if shares_windows { SHARING_LANES } else { 1 };
    let mut items = if channels_first { dst.permuted([2, 0, 1, 3]).shape } else { dst.shape };
    items[0] *= window_lanes;

    unfused(move |binder| {
        let arguments = kernel::PoolConvDw {
            image: binder.strided(&image)?,
            image_size: [image.shape[0], image.shape[1]],
            filter: binder.optional_strided(&filter)?,
            window_size: window.size,
            dst: binder.strided(&dst)?,
            sliding: window.sliding,
        };
        let consts = kernel::PoolConvDwConsts {
            reduction,
            image_type: image.kind,
            filter_type: filter.unwrap_or(dst).kind,
            window_lanes,
            channels_first,
        };
        binder.push_over_costing(arguments, consts, Extent(items), work_of_pixels(window.taps().div_ceil(window_lanes)))
    })
}
