//! Ops that reduce a window of one channel, and those that hand values back to a window's pixels.

use super::geometry::{Sliding, one_patch_high, one_pixel_high};
use super::*;
use crate::driver::Work;
use crate::ggml::Type;
use crate::kernels::{Call, Constant, Extent, Kernel};

/// A window at least this wide is shared by this many lanes, which then read neighbours.
const SHARING_LANES: u64 = 16;

/// The modes of `spirv/conv/window.h`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reduction {
    Maximum,
    Mean,
    MeanOfInside,
    Filtered,
    ColumnsOfPatches,
}

#[derive(Clone, Copy)]
struct Window {
    reduction: Reduction,
    size: [u64; 2],
    sliding: Sliding,
}

pub fn pool(node: &Node) -> Selection<Operation> {
    let dimensions = if node.op == "POOL_1D" { 1 } else { 2 };
    let [image] = operands(node, 1, 1 + 3 * dimensions)?;
    Window::pooling(node, dimensions)?.forward(node, image, None)
}

pub fn depthwise(node: &Node) -> Selection<Operation> {
    let [filter, image] = operands(node, 2, 6)?;
    let [width, height, one, channels] = filter.shape;
    require(one == 1 && channels == image.shape[2], "the shapes do not fit")?;
    let window = Window { reduction: Reduction::Filtered, size: [width, height], sliding: Sliding::of(node, 2, 2)? };
    window.forward(node, image, Some(filter))
}

pub fn pool_back(node: &Node) -> Selection<Operation> {
    let ([source, image], target) = (operands(node, 2, 7)?, node.result);
    require_floats(node)?;
    require(image.shape == target.shape && source.shape[2..] == target.shape[2..], "the shapes do not fit")?;
    Window::pooling(node, 2)?.backward(source, Some(image), target)
}

pub fn im2col_back(node: &Node) -> Selection<Operation> {
    let ([source, filter], target) = (operands(node, 2, 7)?, node.result);
    match node.parameters[6] {
        0 => fold(one_patch_high(source)?, [filter.shape[0], 1], Sliding::of(node, 2, 1)?, one_pixel_high(target)?),
        _ => fold(source, [filter.shape[0], filter.shape[1]], Sliding::of(node, 2, 2)?, target),
    }
}

pub fn col2im(node: &Node) -> Selection<Operation> {
    let ([source], target) = (operands(node, 1, 3)?, node.result);
    let sliding = Sliding::new(&node.parameters[..1], &node.parameters[2..3], &[])?;
    fold(one_patch_high(source)?, [source.shape[0] / target.shape[1], 1], sliding, one_pixel_high(target)?)
}

fn fold(source: Tensor, size: [u64; 2], sliding: Sliding, target: Tensor) -> Selection<Operation> {
    require(source.kind.is_float() && target.kind.is_float(), "the types have no kernel")?;
    let fits = source.shape[0] == size[0] * size[1] * target.shape[2] && source.shape[3] == target.shape[3];
    require(fits, "the shapes do not fit")?;
    Window { reduction: Reduction::ColumnsOfPatches, size, sliding }.backward(source, None, target)
}

/// Of an item that looks at this many pixels. Its neighbours find most of them in the cache.
fn work_of(pixels: u64) -> Work {
    Work { operations: pixels.saturating_mul(16), matrix_operations: 0, bytes: 8 }
}

impl Window {
    fn taps(&self) -> u64 {
        cost::product_of(self.size)
    }

    /// The parameters are the kind of pooling, and then sizes, strides and paddings.
    fn pooling(node: &Node, dimensions: usize) -> Selection<Self> {
        let reduction = match (node.parameters[0], dimensions) {
            (0, _) => Reduction::Maximum,
            (1, 1) => Reduction::MeanOfInside,
            (1, _) => Reduction::Mean,
            _ => return Err(Declined("a parameter is unknown")),
        };
        let [size, stride, padding] = [0, 1, 2].map(|kind| &node.parameters[1 + kind * dimensions..][..dimensions]);
        require(size.iter().all(|side| side.cast_signed() > 0), "the window is empty")?;
        let size = [0, 1].map(|d| size.get(d).map_or(1, |side| u64::from(*side)));
        Ok(Self { reduction, size, sliding: Sliding::new(stride, padding, &[])? })
    }

    fn forward(self, node: &Node, image: Tensor, filter: Option<Tensor>) -> Selection<Operation> {
        let target = node.result;
        require_floats(node)?;
        require(target.kind == Type::F32, "the result is not F32")?;
        require(image.shape[2..] == target.shape[2..], "the shapes do not fit")?;

        unfused(move |binder| {
            let channels_first = !target.has_contiguous_rows();
            let lanes =
                if self.size[0] >= SHARING_LANES && !channels_first && target.shape[0] * SHARING_LANES <= MAX_ITEMS {
                    SHARING_LANES
                } else {
                    1
                };
            let call = Call::new(Kernel::Window)
                .constant(Constant::Mode, self.reduction as u32)
                .constant(Constant::Columns, lanes)
                .constant(Constant::Reordered, channels_first)
                .constant(Constant::SourceType, image.kind.0)
                .constant(Constant::SecondType, filter.unwrap_or(target).kind.0)
                .strided(binder.input(&image)?, image.strides)
                .sizes([image.shape[0], image.shape[1]])
                .strided(binder.optional(&filter)?, filter.unwrap_or(target).strides)
                .sizes(self.size)
                .strided(binder.output(&target)?, target.strides);
            let [first, a, b, c] = if channels_first { target.permuted([2, 0, 1, 3]).shape } else { target.shape };
            let work = work_of(self.taps().div_ceil(lanes));
            push_over_costing(binder, self.sliding.pass_to(call), Extent([first * lanes, a, b, c]), work)
        })
    }

    /// `image` is what a pooling read.
    fn backward(self, source: Tensor, image: Option<Tensor>, target: Tensor) -> Selection<Operation> {
        let Sliding { stride, padding, dilation } = self.sliding;
        let fits = |d: usize| u64::try_from(padding[d]).is_ok_and(|padding| padding + target.shape[d] <= MAX_ITEMS);
        require(fits(0) && fits(1), "the padding is negative or too wide")?;
        let first = usize::from(self.reduction == Reduction::ColumnsOfPatches);

        unfused(move |binder| {
            let call = Call::new(Kernel::WindowBack)
                .constant(Constant::Mode, self.reduction as u32)
                .constant(Constant::SourceType, source.kind.0)
                .constant(Constant::SecondType, image.unwrap_or(target).kind.0)
                .constant(Constant::TargetType, target.kind.0)
                .strided(binder.input(&source)?, source.strides)
                .sizes([source.shape[first], source.shape[first + 1]])
                .strided(binder.optional(&image)?, image.unwrap_or(target).strides)
                .sizes([target.shape[0], target.shape[1]])
                .sizes(self.size)
                .value([padding[0], padding[1]])
                .extent(Extent([stride[0], stride[1], dilation[0], dilation[1]].map(|step| step.unsigned_abs().into())))
                .strided(binder.output(&target)?, target.strides);
            // To find a maximum's pixel, each window that covers it is searched whole.
            let search = if self.reduction == Reduction::Maximum { self.taps() } else { 1 };
            let covering = |d: usize| self.size[d].saturating_mul(dilation[d] as u64).div_ceil(stride[d] as u64);
            let visits = cost::product_of([
                covering(0).min(source.shape[first]),
                covering(1).min(source.shape[first + 1]),
                search,
            ]);
            push_over_costing(binder, call, Extent(target.shape), work_of(visits))
        })
    }
}
