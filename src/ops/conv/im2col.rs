//! IM2COL and IM2COL_3D, from which ggml builds most of its convolutions.

use super::geometry::{Sliding, Volume, one_patch_high, one_pixel_high};
use super::*;
use crate::driver::{DeviceSpan, Work};
use crate::kernels::{Call, Constant, Extent, Kernel};

/// The patches that an item takes: neighbours share their arithmetic and their cache lines.
const PATCHES_EACH: u64 = 8;

pub fn select(node: &Node) -> Selection<Operation> {
    let [filter, image] = operands(node, 2, 7)?;
    if node.parameters[6] == 0 {
        let image = Volume::planar(one_pixel_high(image)?);
        return unfold(image, [filter.shape[0], 1, 1], Sliding::of(node, 2, 1)?, one_patch_high(node.result)?);
    }
    unfold(Volume::planar(image), [filter.shape[0], filter.shape[1], 1], Sliding::of(node, 2, 2)?, node.result)
}

pub fn select_3d(node: &Node) -> Selection<Operation> {
    let [Tensor { shape: [width, height, depth, _], .. }, image] = operands(node, 2, 10)?;
    unfold(Volume::spatial(image, node.parameters[9])?, [width, height, depth], Sliding::of(node, 3, 3)?, node.result)
}

fn unfold(image: Volume, [width, height, depth]: [u64; 3], sliding: Sliding, target: Tensor) -> Selection<Operation> {
    require(image.tensor.kind.is_float() && target.kind.is_float(), "the types have no kernel")?;
    let ([.., channels, images], [values, .., layers]) = (image.shape, target.shape);
    let patch = [width, height, depth, channels];
    require(patch.iter().product::<u64>() == values && layers.is_multiple_of(images), "the shapes do not fit")?;

    unfused(move |binder| {
        let spans = [binder.input(&image.tensor)?, binder.output(&target)?];
        push(binder, &image, patch, sliding, &target, spans, None)
    })
}

/// `spans` are the image's and the target's. With the image's `peak`, the values get the gain that fits them into F16.
pub fn push(
    binder: &mut Binder,
    image: &Volume,
    patch: [u64; 4],
    sliding: Sliding,
    target: &Tensor,
    spans: [DeviceSpan; 2],
    peak: Option<DeviceSpan>,
) -> Result<()> {
    let ([.., images], [values, across, down, layers]) = (image.shape, target.shape);
    let call = Call::new(Kernel::Im2col)
        .constant(Constant::SourceType, image.tensor.kind.0)
        .constant(Constant::TargetType, target.kind.0)
        .constant(Constant::Rows, PATCHES_EACH);
    let call = (image.pass_to(call, spans[0]))
        .strided(spans[1], target.strides)
        .sizes([across])
        .extent(Extent(patch))
        .extent(Extent([layers / images, images, 1, 1]))
        .pointer(peak);
    let work = Work { operations: 16 * PATCHES_EACH, matrix_operations: 0, bytes: 8 * PATCHES_EACH };
    push_over_costing(
        binder,
        sliding.pass_to(call),
        Extent([values, across.div_ceil(PATCHES_EACH), down, layers]),
        work,
    )
}
