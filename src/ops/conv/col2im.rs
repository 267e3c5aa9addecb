//! COL2IM_1D, IM2COL_BACK and POOL_2D_BACK: each pixel adds up what the windows that cover it have for it.

use super::geometry::{Pooling, Window, one_patch_high, one_pixel_high, work_of_pixels};
use super::*;
use crate::driver::Work;
use crate::kernels::kernel::{Col2imSource, Sliding};

struct Col2im {
    source: Col2imSource,
    window: Window,
    src: Tensor,
    /// Across and down.
    n_windows: [u64; 2],
    /// What a pooling read.
    image: Option<Tensor>,
    dst: Tensor,
}

pub fn pool_2d_back(node: &Node) -> Selection<Operation> {
    let ([src, image], dst) = (operands(node, 2, 7)?, node.result);
    require_floats(node)?;
    require(image.shape == dst.shape && src.shape[2..] == dst.shape[2..], "the shapes do not fit")?;
    let (pooling, window) = Window::of_pooling(node, 2)?;
    let source = match pooling {
        Pooling::Max => Col2imSource::MaxPoolGradient,
        Pooling::Avg => Col2imSource::AvgPoolGradient,
    };
    Col2im { source, window, src, n_windows: [src.shape[0], src.shape[1]], image: Some(image), dst }.select()
}

pub fn im2col_back(node: &Node) -> Selection<Operation> {
    let ([src, filter], dst) = (operands(node, 2, 7)?, node.result);
    let [width, height, ..] = filter.shape;
    let is_2d = node.parameters[6] != 0;
    if is_2d {
        from_patches(src, Window { size: [width, height], sliding: Sliding::of(node, 2)? }, dst)
    } else {
        let patches = one_patch_high(src)?;
        from_patches(patches, Window { size: [width, 1], sliding: Sliding::across_only(node)? }, one_pixel_high(dst)?)
    }
}

pub fn col2im_1d(node: &Node) -> Selection<Operation> {
    let ([src], dst) = (operands(node, 1, 3)?, node.result);
    let (stride, padding) = (node.parameters[0], node.parameters[2]);
    let channels = dst.shape[1];
    let window = Window { size: [src.shape[0] / channels, 1], sliding: Sliding::new(&[stride], &[padding], &[])? };
    from_patches(one_patch_high(src)?, window, one_pixel_high(dst)?)
}

fn from_patches(src: Tensor, window: Window, dst: Tensor) -> Selection<Operation> {
    require(src.kind.is_float() && dst.kind.is_float(), "the types have no kernel")?;
    let [taps, across, down, images] = src.shape;
    let fits = taps == window.size[0] * window.size[1] * dst.shape[2] && images == dst.shape[3];
    require(fits, "the shapes do not fit")?;
    Col2im { source: Col2imSource::Patches, window, src, n_windows: [across, down], image: None, dst }.select()
}

/// A stride, padding or dilation across and down. Selection has seen that none is negative.
fn across_and_down(lanes: [i32; 4]) -> [u64; 2] {
    [lanes[0], lanes[1]].map(|pixels| pixels.unsigned_abs().into())
}

impl Col2im {
    fn select(self) -> Selection<Operation> {
        for d in 0..2 {
            let padding = u64::try_from(self.window.sliding.padding[d]);
            let fits = padding.is_ok_and(|padding| padding + self.dst.shape[d] <= MAX_ITEMS);
            require(fits, "the padding is negative or too wide")?;
        }
        unfused(move |binder| self.bind(binder))
    }

    fn item_work(&self) -> Work {
        let Window { size, sliding } = self.window;
        let (stride, dilation) = (across_and_down(sliding.stride), across_and_down(sliding.dilation));
        let covering_windows =
            |d: usize| size[d].saturating_mul(dilation[d]).div_ceil(stride[d]).min(self.n_windows[d]);
        // To learn whether its pixel is the maximum, an item searches each of those windows whole.
        let pixels_a_window = if self.source == Col2imSource::MaxPoolGradient { self.window.taps() } else { 1 };
        work_of_pixels(cost::product_of([covering_windows(0), covering_windows(1), pixels_a_window]))
    }

    fn bind(&self, binder: &mut Binder) -> Result<()> {
        let Self { window, src, image, dst, .. } = self;
        let divisors = |[across, down]: [u64; 2]| Extent([across, down, 1, 1]);
        let arguments = kernel::Col2im {
            src: binder.strided(src)?,
            n_windows: self.n_windows,
            image: binder.optional_strided(image)?,
            image_size: [dst.shape[0], dst.shape[1]],
            window_size: window.size,
            padding: across_and_down(window.sliding.padding),
            stride: divisors(across_and_down(window.sliding.stride)),
            dilation: divisors(across_and_down(window.sliding.dilation)),
            dst: binder.strided(dst)?,
        };
        let consts = kernel::Col2imConsts {
            source: self.source,
            src_type: src.kind,
            image_type: image.unwrap_or(*dst).kind,
            dst_type: dst.kind,
        };
        binder.push_over_costing(arguments, consts, Extent(dst.shape), self.item_work())
    }
}
