//! One description for images of one, two and three dimensions, and for the windows that slide over them.

use super::*;
use crate::driver::Work;
use crate::kernels::kernel::Sliding;
use std::array;

impl Sliding {
    /// From ggml's parameters, one for each dimension. In the dimensions that they lack, the window takes each pixel.
    pub(super) fn new(stride: &[u32], padding: &[u32], dilation: &[u32]) -> Selection<Self> {
        let filled = |words: &[u32], rest| array::from_fn(|d| words.get(d).map_or(rest, |word| word.cast_signed()));
        let sliding = Self { stride: filled(stride, 1), padding: filled(padding, 0), dilation: filled(dilation, 1) };
        require(sliding.stride.iter().chain(&sliding.dilation).all(|step| *step > 0), "a step is not positive")?;
        Ok(sliding)
    }

    /// From a node whose parameters start with a stride, then a padding, then a dilation for each dimension.
    pub(super) fn of(node: &Node, dimensions: usize) -> Selection<Self> {
        let [stride, padding, dilation] = [0, 1, 2].map(|list| &node.parameters[list * dimensions..][..dimensions]);
        Self::new(stride, padding, dilation)
    }

    /// From a node that has parameters for two dimensions, but slides only along the first.
    pub(super) fn across_only(node: &Node) -> Selection<Self> {
        let [stride, _, padding, _, dilation, ..] = node.parameters;
        Self::new(&[stride], &[padding], &[dilation])
    }
}

/// A window of one or two dimensions, within one channel.
#[derive(Clone, Copy)]
pub struct Window {
    /// Across and down.
    pub size: [u64; 2],
    pub sliding: Sliding,
}

/// ggml's `ggml_op_pool`.
#[derive(Clone, Copy)]
pub enum Pooling {
    Max,
    Avg,
}

impl Window {
    /// A pooling's parameters are its kind, and then a size, a stride and a padding for each dimension.
    pub fn of_pooling(node: &Node, dimensions: usize) -> Selection<(Pooling, Self)> {
        let pooling = match node.parameters[0] {
            0 => Pooling::Max,
            1 => Pooling::Avg,
            _ => return Err(Declined("a parameter is unknown")),
        };
        let [size, stride, padding] = [0, 1, 2].map(|list| &node.parameters[1 + list * dimensions..][..dimensions]);
        require(size.iter().all(|side| side.cast_signed() > 0), "the window is empty")?;
        let size = [0, 1].map(|d| size.get(d).map_or(1, |side| u64::from(*side)));
        Ok((pooling, Self { size, sliding: Sliding::new(stride, padding, &[])? }))
    }

    pub fn taps(&self) -> u64 {
        cost::product_of(self.size)
    }
}

/// Of an item that looks at this many pixels. Its neighbours find most of them in the cache.
pub fn work_of_pixels(pixels: u64) -> Work {
    Work { operations: pixels.saturating_mul(16), matrix_operations: 0, bytes: 8 }
}

/// A tensor seen in five dimensions.
#[derive(Clone, Copy)]
pub struct Volume {
    pub tensor: Tensor,
    /// Width, height, depth and channels.
    pub size: [u64; 4],
    pub strides: [u64; 4],
    /// The number of images, or of a convolution's filters.
    pub count: u64,
    pub outer_stride: u64,
}

impl Volume {
    /// From width, height, channels and images.
    pub fn from_2d(tensor: Tensor) -> Self {
        let [width, height, channels, count] = tensor.shape;
        let [nb0, nb1, nb2, nb3] = tensor.strides;
        Self { tensor, size: [width, height, 1, channels], strides: [nb0, nb1, 0, nb2], count, outer_stride: nb3 }
    }

    /// From width, height, depth, and the channels of all images.
    pub fn from_3d(tensor: Tensor, channels: u32) -> Selection<Self> {
        let [width, height, depth, all_channels] = tensor.shape;
        let channels = u64::from(channels);
        require(channels > 0 && all_channels.is_multiple_of(channels), "the shapes do not fit")?;
        Ok(Self {
            tensor,
            size: [width, height, depth, channels],
            strides: tensor.strides,
            count: all_channels / channels,
            outer_stride: tensor.strides[3] * channels,
        })
    }

    pub fn channels(&self) -> u64 {
        self.size[3]
    }

    /// As a kernel's argument, given the tensor's bytes.
    pub fn strided(&self, data: DeviceSpan) -> kernel::StridedVolume {
        kernel::StridedVolume { data, strides: self.strides, outer_stride: self.outer_stride, size: self.size }
    }
}

/// Turns signals of (length, channels, count) into images of (length, 1, channels, count).
pub fn one_pixel_high(signals: Tensor) -> Selection<Tensor> {
    require(signals.shape[3] == 1, "the shapes do not fit")?;
    Ok(signals.permuted([0, 3, 1, 2]))
}

/// Turns their patches, of (taps, patches, count), into (taps, patches, 1, count).
pub fn one_patch_high(patches: Tensor) -> Selection<Tensor> {
    require(patches.shape[3] == 1, "the shapes do not fit")?;
    Ok(patches.permuted([0, 1, 3, 2]))
}
