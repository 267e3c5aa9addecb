//! One description for images of one, two and three dimensions, and for how windows move over them.

use super::*;
use crate::driver::DeviceSpan;
use crate::kernels::Call;
use std::array;

/// `SLIDING` in `spirv/conv/sliding.h`. Dimensions that the image lacks have a window of one pixel.
#[derive(Clone, Copy)]
pub struct Sliding {
    pub stride: [i32; 4],
    pub padding: [i32; 4],
    pub dilation: [i32; 4],
}

impl Sliding {
    /// From ggml's parameters, one for each dimension.
    pub fn new(stride: &[u32], padding: &[u32], dilation: &[u32]) -> Selection<Self> {
        let filled = |words: &[u32], rest| array::from_fn(|d| words.get(d).map_or(rest, |word| word.cast_signed()));
        let sliding = Self { stride: filled(stride, 1), padding: filled(padding, 0), dilation: filled(dilation, 1) };
        require(sliding.stride.iter().chain(&sliding.dilation).all(|step| *step > 0), "a step is not positive")?;
        Ok(sliding)
    }

    /// From parameters that start with `stored` strides, paddings and dilations, of which the first `used` count.
    pub fn of(node: &Node, stored: usize, used: usize) -> Selection<Self> {
        let [stride, padding, dilation] = [0, 1, 2].map(|kind| &node.parameters[kind * stored..][..used]);
        Self::new(stride, padding, dilation)
    }

    pub fn pass_to(&self, call: Call) -> Call {
        call.value(self.stride).value(self.padding).value(self.dilation)
    }
}

/// `VOLUME` in `spirv/conv/sliding.h`: width, height, depth, channels and images.
#[derive(Clone, Copy)]
pub struct Volume {
    pub tensor: Tensor,
    pub shape: [u64; 5],
    pub strides: [u64; 5],
}

impl Volume {
    /// From width, height, channels and images.
    pub fn planar(tensor: Tensor) -> Self {
        let ([width, height, channels, images], [x, y, channel, image]) = (tensor.shape, tensor.strides);
        Self { tensor, shape: [width, height, 1, channels, images], strides: [x, y, 0, channel, image] }
    }

    /// From width, height, depth, and the channels of all images.
    pub fn spatial(tensor: Tensor, channels: u32) -> Selection<Self> {
        let ([width, height, depth, all], [x, y, z, channel]) = (tensor.shape, tensor.strides);
        let channels = u64::from(channels);
        require(channels > 0 && all.is_multiple_of(channels), "the shapes do not fit")?;
        let shape = [width, height, depth, channels, all / channels];
        Ok(Self { tensor, shape, strides: [x, y, z, channel, channel * channels] })
    }

    pub fn first_four(&self) -> [u64; 4] {
        array::from_fn(|d| self.shape[d])
    }

    pub fn pass_to(&self, call: Call, span: DeviceSpan) -> Call {
        call.strided(span, array::from_fn(|d| self.strides[d])).value(self.strides[4]).sizes(self.first_four())
    }
}

/// A signal of length, channels and images, as images that are one pixel high.
pub fn one_pixel_high(signal: Tensor) -> Selection<Tensor> {
    require(signal.shape[3] == 1, "the shapes do not fit")?;
    Ok(signal.permuted([0, 3, 1, 2]))
}

/// The same for its patches, which become values, across, down and images.
pub fn one_patch_high(patches: Tensor) -> Selection<Tensor> {
    require(patches.shape[3] == 1, "the shapes do not fit")?;
    Ok(patches.permuted([0, 1, 3, 2]))
}
