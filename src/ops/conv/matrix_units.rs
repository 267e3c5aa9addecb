//! CONV_2D and CONV_3D with F16 filters, on the matrix units. `im2col` writes the patches for some lines of the result
//! to scratch, and a matmul takes them as its weights. Patches are F16, and since the activations of image decoders
//! overflow that, each image first gets a gain that suits its largest pixel.

use super::convolution::Convolution;
use super::geometry::Volume;
use super::im2col::Im2col;
use super::*;
use crate::driver::MatrixUnits;
use crate::kernels::kernel::Sliding;
use crate::memory::{Scratch, Weights};
use crate::ops::matmul::bind_scratch_weights;
use crate::ops::reduce::abs_max;

/// Of the patches and of the filters, which take two bytes of scratch each.
const MAX_VALUES: u64 = 16 << 20;
/// With fewer, most of a tile would be idle.
const MIN_POSITIONS: u64 = 64;
const MIN_FILTERS: u64 = 16;
/// Each layer of each image takes launches of its own.
const MAX_LAYERS: u64 = 256;

impl Convolution {
    fn taps(&self) -> u64 {
        self.filter.size.iter().product()
    }

    pub(super) fn suits_matrix_units(&self) -> bool {
        let (filter, taps) = (self.filter.tensor, self.taps());
        let [across, down, layers, filters] = self.dst.size;
        let is_matmul = self.phases.is_none() && filter.is_contiguous() && self.dst.tensor.is_contiguous();
        let fills_tiles = taps.is_multiple_of(8) && across * down >= MIN_POSITIONS && filters >= MIN_FILTERS;
        let is_bounded = taps * filters.max(across) <= MAX_VALUES
            && layers * self.dst.count <= MAX_LAYERS
            && Extent(self.image.size).count() <= MAX_ITEMS;
        filter.kind == Type::F16 && is_matmul && fills_tiles && is_bounded
    }

    /// The lines of the result are shared evenly among as few matmuls as scratch allows.
    fn lines_a_matmul(&self) -> u64 {
        let [across, down, ..] = self.dst.size;
        let max_lines = MAX_VALUES / (self.taps() * across);
        down.div_ceil(down.div_ceil(max_lines))
    }

    /// The windows from this line of this layer on. Less padding moves them there.
    fn sliding_from(&self, line: u64, layer: u64) -> Sliding {
        let mut sliding = self.sliding;
        for (d, steps) in [(1, line), (2, layer)] {
            let distance = sliding.stride[d].wrapping_mul(steps as i32);
            sliding.padding[d] = sliding.padding[d].wrapping_sub(distance);
        }
        sliding
    }

    /// The result and its epilogue as (position, filter, image).
    fn as_matrices(&self, epilogue: &Chain) -> Result<Epilogue> {
        let [across, down, layers, filters] = self.dst.size;
        let shape = [across * down * layers, filters, self.dst.count, 1];
        let chain = epilogue.with_views(|view| view.reshaped(shape));
        fits(chain.is_some(), "an operand has gaps between its lines")?;
        Ok(Epilogue { chain: chain.unwrap_or(Chain::EMPTY), dst: self.dst.tensor.with_shape(shape) })
    }

    pub(super) fn bind_on_matrix_units(&self, epilogue: &Chain, binder: &mut Binder, units: MatrixUnits) -> Result<()> {
        let (taps, lines_a_matmul) = (self.taps(), self.lines_a_matmul());
        let [across, down, layers, n_filters] = self.dst.size;
        let (filters, matrices) = (self.filter.tensor.with_shape([taps, n_filters, 1, 1]), self.as_matrices(epilogue)?);
        let one_image = Volume { count: 1, ..self.image };
        let pixels = Tensor { shape: one_image.size, strides: one_image.strides, ..one_image.tensor };

        let scratch = binder.scratch(Scratch::Patches, abs_max::SCRATCH_BYTES + 2 * taps * across * lines_a_matmul)?;
        let abs_max_scratch = scratch.part(0, abs_max::SCRATCH_BYTES);
        let patch_data = scratch.after(abs_max::SCRATCH_BYTES);

        for image in 0..self.dst.count {
            let image_data = binder.span(&self.image.tensor)?.after(image * self.image.outer_stride);
            let abs_max = abs_max::bind(binder, &pixels, image_data, abs_max_scratch)?;
            for layer in 0..layers {
                for line in (0..down).step_by(lines_a_matmul as usize) {
                    let lines = lines_a_matmul.min(down - line);
                    let im2col = Im2col {
                        image: one_image,
                        patch: self.filter.size,
                        sliding: self.sliding_from(line, layer),
                        dst: Tensor::contiguous(Type::F16, [taps, across, lines, 1], 0),
                    };
                    im2col.bind(binder, image_data, patch_data, Some(abs_max))?;

                    let patches = Tensor::contiguous(Type::F16, [taps, across * lines, 1, 1], 0);
                    let dst = matrices.part(2, image, 1).part(0, (layer * down + line) * across, lines * across);
                    bind_scratch_weights(binder, units, Weights::plain(patches, patch_data), abs_max, filters, dst)?;
                }
            }
        }
        Ok(())
    }
}
