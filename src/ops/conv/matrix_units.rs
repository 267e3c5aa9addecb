//! CONV_2D and CONV_3D with F16 filters, on the matrix units. For some lines of the result, `im2col` writes a padded
//! copy of the image to scratch, or else the patches themselves, and a matmul takes the patches as its weights. They are
//! F16, and since the activations of image decoders overflow that, each image first gets a gain that suits its largest
//! pixel.

use super::convolution::Convolution;
use super::geometry::Volume;
use super::im2col::Im2col;
use super::*;
use crate::kernels::kernel::Sliding;
use crate::memory::Scratch;
use crate::ops::matmul::bind_patches_in_scratch;
use crate::ops::reduce::abs_max;

/// Of the patches or the copy, and of the filters, which take two bytes of scratch each.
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

    /// What writes the patches of some lines of one layer of one image.
    fn im2col(&self, first_line: u64, lines: u64, layer: u64) -> Im2col {
        Im2col {
            image: Volume { count: 1, ..self.image },
            patch: self.filter.size,
            sliding: self.sliding_from(first_line, layer),
            dst: Tensor::contiguous(Type::F16, [self.taps(), self.dst.size[0], lines, 1], 0),
        }
    }

    /// The lines that a matmul takes, and whether it reads a copy of the image. They are shared evenly among as few
    /// matmuls as scratch allows.
    fn lines_a_matmul(&self) -> (u64, bool) {
        let [across, down, _, n_filters] = self.dst.size;
        let shared = |max_lines: u64| down.div_ceil(down.div_ceil(max_lines));
        let with_patches = shared(MAX_VALUES / (self.taps() * across));
        let copy_of = |lines| PaddedImage::if_it_pays(&self.im2col(0, lines, 0), n_filters);
        let doubled = (0..).map(|doublings| with_patches << doublings).take_while(|lines| *lines < 2 * down);
        let fits_scratch = |lines: &u64| copy_of(*lines).is_some_and(|image| image.bytes() <= 2 * MAX_VALUES);
        let with_copy = doubled.map(shared).take_while(fits_scratch).last();
        (with_copy.unwrap_or(with_patches), with_copy.is_some())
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

    pub(super) fn bind_on_matrix_units(&self, epilogue: &Chain, binder: &mut Binder) -> Result<()> {
        let (lines_a_matmul, copies_image) = self.lines_a_matmul();
        let [across, down, layers, n_filters] = self.dst.size;
        let filters = self.filter.tensor.with_shape([self.taps(), n_filters, 1, 1]);
        let matrices = self.as_matrices(epilogue)?;
        let pixels = Tensor { shape: self.image.size, strides: self.image.strides, ..self.image.tensor };
        let staging = |line, lines, layer| {
            let im2col = self.im2col(line, lines, layer);
            let padded = PaddedImage::of(&im2col).filter(|_| copies_image);
            (padded.map_or(im2col, |padded| padded.copy), padded)
        };

        let staged_bytes = 2 * staging(0, lines_a_matmul, 0).0.dst.elements();
        let scratch = binder.scratch(Scratch::Patches, abs_max::SCRATCH_BYTES + staged_bytes)?;
        let (abs_max_scratch, staged) =
            (scratch.part(0, abs_max::SCRATCH_BYTES), scratch.after(abs_max::SCRATCH_BYTES));

        for image in 0..self.dst.count {
            let image_data = binder.span(&self.image.tensor)?.after(image * self.image.outer_stride);
            let abs_max = abs_max::bind(binder, &pixels, image_data, abs_max_scratch)?;
            for layer in 0..layers {
                for line in (0..down).step_by(lines_a_matmul as usize) {
                    let lines = lines_a_matmul.min(down - line);
                    let (im2col, padded) = staging(line, lines, layer);
                    im2col.bind_to(binder, image_data, staged, Some(abs_max))?;
                    let dst = matrices.part(2, image, 1).part(0, (layer * down + line) * across, lines * across);
                    bind_patches_in_scratch(binder, padded, staged, abs_max, filters, dst)?;
                }
            }
        }
        Ok(())
    }
}
