//! The copy of an image from which the matrix units read its patches. `spirv/matmul/xmx_patches.h` describes it.

use super::im2col::Im2col;
use super::*;
use crate::kernels::kernel::xmx_patches::RUN_CHANNELS;
use crate::kernels::kernel::{PatchLayout, Sliding};

/// Of a 2D load.
const MAX_PITCH: u64 = 1 << 24;

#[derive(Clone, Copy)]
pub struct PaddedImage {
    /// Its patches are single pixels, so it writes just the image with its padding.
    pub copy: Im2col,
    pub layout: PatchLayout,
}

impl PaddedImage {
    /// For the patches that this would write. Nothing if their channels are not whole runs, or offsets would overflow.
    pub fn of(im2col: &Im2col) -> Option<Self> {
        let Im2col { image, patch, sliding, dst } = *im2col;
        let ([_, across, down, layers], channels) = (dst.shape, image.channels());
        let positions = [across, down, layers / image.count, image.count];
        let [stride, dilation] = [sliding.stride, sliding.dilation].map(|steps| steps.map(|step| step as u64));
        let [width, height, depth] =
            [0, 1, 2].map(|d| (positions[d] - 1) * stride[d] + (patch[d] - 1) * dilation[d] + 1);
        let bytes = cost::product_of([2, channels, width, height, depth, image.count]);
        if dst.kind != Type::F16 || !channels.is_multiple_of(RUN_CHANNELS) || bytes > MAX_ITEMS {
            return None;
        }

        let copy = Tensor::contiguous(Type::F16, [channels, width, height, depth * image.count], 0);
        // A step that is never taken may be of any length.
        let bytes_of = |steps: [u64; 4], d: usize| steps[d].min(copy.shape[d + 1]) * copy.strides[d + 1];
        let layout = PatchLayout {
            positions: Extent(positions),
            position_strides: [bytes_of(stride, 0), bytes_of(stride, 1), bytes_of(stride, 2), depth * copy.strides[3]],
            runs: Extent([channels / RUN_CHANNELS, patch[0], patch[1], patch[2]]),
            run_strides: [2 * RUN_CHANNELS, bytes_of(dilation, 0), bytes_of(dilation, 1), bytes_of(dilation, 2)],
        };
        let sliding = Sliding { stride: [1; 4], dilation: [1; 4], ..sliding };
        Some(Self { copy: Im2col { image, patch: [1, 1, 1, channels], sliding, dst: copy }, layout })
    }

    /// Nothing either unless the patches overlap so much that the copy is well smaller. It must also spare more values
    /// than the filters have, since reordering those is slower than just converting them.
    pub fn if_it_pays(im2col: &Im2col, n_filters: u64) -> Option<Self> {
        let (patch_values, filter_values) = (im2col.dst.elements(), im2col.dst.shape[0].saturating_mul(n_filters));
        let spared = |padded: &Self| patch_values.saturating_sub(padded.copy.dst.elements());
        Self::of(im2col).filter(|padded| spared(padded) >= filter_values.max(patch_values / 4))
    }

    pub fn bytes(&self) -> u64 {
        2 * self.copy.dst.elements()
    }

    pub fn window_pixels(&self) -> u64 {
        self.layout.runs.0[1..].iter().product()
    }

    /// Whether no tile of so many patches reaches from one line into the next.
    pub fn suits_2d_loads(&self, tile_rows: u64) -> bool {
        let PatchLayout { positions, position_strides, .. } = self.layout;
        let across = positions.0[0];
        (across.is_multiple_of(tile_rows) || across == positions.count()) && position_strides[0] <= MAX_PITCH
    }
}
