//! Convolutions with F16 filters on the matrix units. The patches of some lines of the result go to scratch, and are the
//! rows of a product with the filters. They are F16, and since the activations of image decoders overflow that, each
//! image first gets a gain that suits its largest pixel.

use super::convolution::Convolution;
use super::geometry::Volume;
use super::*;
use crate::driver::{DeviceSpan, MatrixUnits};
use crate::ggml::Type;
use crate::kernels::{Call, Constant, Extent, Kernel};
use crate::memory::{Scratch, Weights};
use crate::ops::matmul::bind_scratch_weights;

/// Of the patches and of the filters, which take two bytes of scratch each.
const MAX_VALUES: u64 = 16 << 20;
/// With fewer, most of a tile would be idle.
const FEWEST_POSITIONS: u64 = 64;
const FEWEST_FILTERS: u64 = 16;
/// Each plane takes launches of its own.
const MAX_PLANES: u64 = 256;
/// The groups that share the search for an image's peak, and the items of each.
const PEAK_GROUPS: u64 = 256;
/// The peak and the groups' own lie before the patches.
const PEAK_BYTES: u64 = 2048;

/// Leaves the largest finite magnitude of `image` at the start of `room`, and gives that place.
fn push_peak(binder: &mut Binder, image: &Volume, pixels: DeviceSpan, room: DeviceSpan) -> Result<DeviceSpan> {
    let (peak, group_peaks) = (room.part(0, 4), room.part(4, 4 * PEAK_GROUPS));
    let call = |kind: Type| Call::new(Kernel::Peak).constant(Constant::SourceType, kind.0);
    let [x, y, z, channel, _] = image.strides;
    let search = call(image.tensor.kind).strided(pixels, [x, y, z, channel]).extent(Extent(image.first_four()));
    binder.push(search.pointer(group_peaks).grid([PEAK_GROUPS, 1, 1], PEAK_GROUPS))?;
    let merge = call(Type::F32).strided(group_peaks, [4, 0, 0, 0]).extent(Extent([PEAK_GROUPS, 1, 1, 1]));
    binder.push(merge.pointer(peak).grid([1; 3], PEAK_GROUPS))?;
    Ok(peak)
}

impl Convolution {
    fn taps(&self) -> u64 {
        self.filter.first_four().iter().product()
    }

    /// How many lines of the result one product takes, if the matrix units suit.
    pub(super) fn lines_at_once(&self) -> Option<u64> {
        let (filter, taps, [across, down, layers, filters, images]) =
            (self.filter.tensor, self.taps(), self.target.shape);
        let is_product = self.phases.is_none() && filter.is_contiguous() && self.target.tensor.is_contiguous();
        let fills_tiles = taps.is_multiple_of(8) && across * down >= FEWEST_POSITIONS && filters >= FEWEST_FILTERS;
        let is_bounded = taps * filters.max(across) <= MAX_VALUES
            && layers * images <= MAX_PLANES
            && cost::product_of(self.image.first_four()) <= MAX_ITEMS;
        (filter.kind == Type::F16 && is_product && fills_tiles && is_bounded)
            .then(|| down.div_ceil(down.div_ceil(MAX_VALUES / (taps * across))))
    }

    pub(super) fn bind_on(&self, units: MatrixUnits, lines: u64, binder: &mut Binder) -> Result<()> {
        let (taps, [across, down, layers, filters, images]) = (self.taps(), self.target.shape);
        let input = Tensor::contiguous(Type::F16, [taps, filters, 1, 1], self.filter.tensor.location);
        let [width, height, depth, channels, _] = self.image.shape;
        let one_image = Volume { shape: [width, height, depth, channels, 1], ..self.image };
        let positions = across * down * layers;
        let scratch = binder.scratch(Scratch::Patches, PEAK_BYTES + 2 * taps * across * lines)?;
        let (room_for_peak, room_for_patches) = (scratch.part(0, PEAK_BYTES), scratch.after(PEAK_BYTES));

        for image in 0..images {
            let pixels = binder.input(&self.image.tensor)?.after(image * self.image.strides[4]);
            let peak = push_peak(binder, &one_image, pixels, room_for_peak)?;
            for layer in 0..layers {
                for first in (0..down).step_by(lines as usize) {
                    let patches = Tensor::contiguous(Type::F16, [taps, across, lines.min(down - first), 1], 0);
                    // Less padding moves the windows on to these lines.
                    let mut sliding = self.sliding;
                    for (d, steps) in [(1, first), (2, layer)] {
                        let distance = sliding.stride[d].wrapping_mul(steps as i32);
                        sliding.padding[d] = sliding.padding[d].wrapping_sub(distance);
                    }
                    let spans = [pixels, room_for_patches];
                    im2col::push(binder, &one_image, self.filter.first_four(), sliding, &patches, spans, Some(peak))?;

                    let rows = Tensor::contiguous(Type::F16, [taps, patches.rows(), 1, 1], 0);
                    let start = image * filters * positions + (layer * down + first) * across;
                    let location = self.target.tensor.location + 4 * start;
                    let all = Tensor::contiguous(Type::F32, [positions, filters, 1, 1], location);
                    let result = Tensor { shape: [patches.rows(), filters, 1, 1], ..all };
                    bind_scratch_weights(binder, units, Weights::plain(rows, room_for_patches), peak, input, result)?;
                }
            }
        }
        Ok(())
    }
}
