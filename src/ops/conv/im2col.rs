//! IM2COL and IM2COL_3D, from which ggml builds most of its convolutions.

use super::geometry::{Volume, one_patch_high, one_pixel_high};
use super::*;
use crate::driver::Work;
use crate::kernels::kernel::Sliding;
use crate::kernels::kernel::im2col::ITEM_PATCHES;

const ITEM_WORK: Work = Work { operations: 16 * ITEM_PATCHES, matrix_operations: 0, bytes: 8 * ITEM_PATCHES };

#[derive(Clone, Copy)]
pub struct Im2col {
    pub image: Volume,
    /// Width, height, depth and channels.
    pub patch: [u64; 4],
    pub sliding: Sliding,
    /// Taps, patches across, patches down, and the layers of patches of all images.
    pub dst: Tensor,
}

pub fn im2col(node: &Node) -> Selection<Operation> {
    let [filter, image] = operands(node, 2, 7)?;
    let [width, height, ..] = filter.shape;
    let is_2d = node.parameters[6] != 0;
    if is_2d {
        select(Volume::from_2d(image), [width, height, 1], Sliding::of(node, 2)?, node.result)
    } else {
        let image = Volume::from_2d(one_pixel_high(image)?);
        select(image, [width, 1, 1], Sliding::across_only(node)?, one_patch_high(node.result)?)
    }
}

pub fn im2col_3d(node: &Node) -> Selection<Operation> {
    let [filter, image] = operands(node, 2, 10)?;
    let [width, height, depth, _] = filter.shape;
    let channels = node.parameters[9];
    select(Volume::from_3d(image, channels)?, [width, height, depth], Sliding::of(node, 3)?, node.result)
}

fn select(image: Volume, [width, height, depth]: [u64; 3], sliding: Sliding, dst: Tensor) -> Selection<Operation> {
    require(image.tensor.kind.is_float() && dst.kind.is_float(), "the types have no kernel")?;
    let patch = [width, height, depth, image.channels()];
    let [taps, _, _, layers] = dst.shape;
    require(patch.iter().product::<u64>() == taps && layers.is_multiple_of(image.count), "the shapes do not fit")?;
    Ok(Operation::Im2col(Im2col { image, patch, sliding, dst }))
}

impl Im2col {
    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let (image_data, dst_data) = (binder.span(&self.image.tensor)?, binder.span(&self.dst)?);
        self.bind_to(binder, image_data, dst_data, None)
    }

    /// Given the image's `abs_max`, the values get the gain that fits them into F16.
    pub fn bind_to(
        &self,
        binder: &mut Binder,
        image_data: DeviceSpan,
        dst_data: DeviceSpan,
        abs_max: Option<DeviceSpan>,
    ) -> Result<()> {
        let Self { image, dst, .. } = self;
        let [taps, patches_across, patches_down, layers] = dst.shape;
        let arguments = kernel::Im2col {
            image: image.strided(image_data),
            dst: kernel::Strided { data: dst_data, strides: dst.strides },
            patches_across,
            patch: Extent(self.patch),
            layers: Extent([layers / image.count, image.count, 1, 1]),
            abs_max,
            sliding: self.sliding,
        };
        let consts = kernel::Im2colConsts { image_type: image.tensor.kind, dst_type: dst.kind };
        let items = Extent([taps, patches_across.div_ceil(ITEM_PATCHES), patches_down, layers]);
        binder.push_over_costing(arguments, consts, items, ITEM_WORK)
    }
}
