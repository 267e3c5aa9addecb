//! Convolutions as matmuls on the matrix units: `src0` is an image's patches, and `src1` the filters.

use super::*;
use crate::ops::conv::Im2col;

/// What 2D loads need of an address.
const IMAGE_ALIGNMENT: u64 = 64;

impl MulMat {
    /// This matmul and the IM2COL of its `src0` as one operation, if that spares memory traffic.
    pub(in crate::ops) fn with_patches_of(&self, im2col: &Im2col, device: &DeviceProfile) -> Option<Self> {
        let is_one_matrix = self.ids.is_none() && self.matrices() == 1 && self.prologue.is_none();
        let has_those_rows =
            self.src0.is_contiguous() && self.src0.has_same_elements(&im2col.dst) && self.k() == im2col.dst.shape[0];
        let suits = is_one_matrix && has_those_rows && self.matrix_units_on(device).is_some();
        let image = PaddedImage::if_it_pays(im2col, self.columns()).filter(|_| suits)?;
        Some(Self { image: Some(Rc::new(image)), ..self.clone() })
    }

    pub(super) fn bind_with_image(&self, image: &PaddedImage, binder: &mut Binder) -> Result<()> {
        self.epilogue.require_contiguous_f32()?;
        // ggml tends to put the next result where the patches start, and that one should be able to join the epilogue.
        let start = (self.src0.range().end - image.bytes()) / IMAGE_ALIGNMENT * IMAGE_ALIGNMENT;
        fits(start >= self.src0.location, "the patches have no room for the image")?;
        let copy = binder.borrowed(&Tensor { location: start, producer: self.src0.producer, ..image.copy.dst })?;
        let pixels = binder.span(&image.copy.image.tensor)?;
        image.copy.bind_to(binder, pixels, copy, None)?;
        self.bind_patches(copy, self.rows(), None, binder)
    }

    /// `data` has the copy of the image if there is one, and otherwise the patches themselves.
    fn bind_patches(
        &self,
        data: DeviceSpan,
        count: u64,
        abs_max: Option<DeviceSpan>,
        binder: &mut Binder,
    ) -> Result<()> {
        if let Some(halves) = self.halves() {
            return halves.iter().try_for_each(|half| half.bind_patches(data, count, abs_max, binder));
        }
        let units = binder.device.matrix_units.expect("only the matrix units take patches");
        let patches = Tensor::contiguous(Type::F16, [self.k(), count, 1, 1], 0);
        let chains = binder.chains(&[&self.epilogue.chain])?;
        let output = Output { chains, dst: binder.result_of(&chains, 0, &self.epilogue.dst)? };
        self.bind_xmx(units, Weights::plain(patches, data), output, abs_max, binder)
    }
}

/// For patches that are no tensor of the graph. An op has just written them to `data`, or else `image`, multiplied by
/// the gain for `abs_max`. The result has contiguous rows, and may be a part of a wider matrix.
pub fn bind_patches_in_scratch(
    binder: &mut Binder,
    image: Option<PaddedImage>,
    data: DeviceSpan,
    abs_max: DeviceSpan,
    filters: Tensor,
    epilogue: Epilogue,
) -> Result<()> {
    let count = epilogue.dst.shape[0];
    let matmul = MulMat {
        // A matmul takes the distance between the columns of `dst` from the number of rows that `src0` claims to have.
        src0: Tensor::contiguous(Type::F16, [filters.shape[0], epilogue.dst.strides[1] / 4, 1, 1], 0),
        up: None,
        image: image.map(Rc::new),
        src1: filters,
        prologue: None,
        ids: None,
        epilogue,
        src1_precision: PRECISION_DEFAULT,
    };
    matmul.bind_patches(data, count, Some(abs_max), binder)
}
