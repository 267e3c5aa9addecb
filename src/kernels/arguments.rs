//! The types of a launch that are not generated: its grid, and the arguments that are more than their fields.

use super::kernel::device::MAX_GROUP_SIZE;
use crate::driver::DeviceSpan;
use crate::ggml::{Tensor, Type};

/// The most items in a launch, and the largest size of a dimension: `unravel` is right below 2^31.
pub const MAX_ITEMS: u64 = (1 << 31) - 1024;

pub(super) fn to_uint(number: u64) -> u32 {
    number.try_into().expect("selection admits only sizes that fit in 32 bits")
}

/// Intel's compiler (IGC 2.40) may narrow an address in SLM to 16 bits, and on Xe2 it then sign-extends the constant
/// part. So no constant offset may reach this. The compiler counts a kernel's own arrays, and its first `local`
/// parameter, from the start of SLM.
pub const MAX_SLM_OFFSET: u64 = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    pub groups: [u64; 3],
    pub group_size: u64,
    /// In place of the device's usual sub-group size. The kernel must heed `SUB_GROUP_OVERRIDE`.
    pub sub_group_override: Option<u64>,
    /// The bytes of the kernel's `local` parameters, in their order.
    pub slm_arrays: [u64; 4],
}

impl Grid {
    pub fn new(groups: [u64; 3], group_size: u64) -> Self {
        Self { groups, group_size, sub_group_override: None, slm_arrays: [0; _] }
    }

    /// Groups in one dimension.
    pub fn linear(groups: u64, group_size: u64) -> Self {
        Self::new([groups, 1, 1], group_size)
    }

    /// One dimension with at least this many items.
    pub fn of_items(count: u64) -> Self {
        Self::linear(count.div_ceil(MAX_GROUP_SIZE), MAX_GROUP_SIZE)
    }

    pub fn group_count(self) -> u64 {
        self.groups.iter().product()
    }
}

/// A part of a tensor, with an item for each of its elements: `REGION` in `spirv/common/region.h`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Region {
    pub origin: [u64; 4],
    pub extent: Extent,
}

impl From<Region> for Grid {
    fn from(region: Region) -> Self {
        Self::of_items(region.extent.count())
    }
}

/// Four sizes, which a kernel gets along with the means to divide by them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Extent(pub [u64; 4]);

impl Extent {
    /// `shape` with `width` neighbours of dimension 0 counted as one.
    pub fn in_vectors([first, a, b, c]: [u64; 4], width: u64) -> Self {
        Self([first.div_ceil(width), a, b, c])
    }

    pub fn of_rows([_, a, b, c]: [u64; 4]) -> Self {
        Self([1, a, b, c])
    }

    pub fn count(self) -> u64 {
        self.0.into_iter().fold(1, u64::saturating_mul)
    }

    /// The lanes of `Extent` in `spirv/common/tensor.h`.
    pub(super) fn with_divisors(self) -> [[u32; 4]; 4] {
        let sizes = self.0.map(to_uint);
        let divisors = sizes.map(Divisor::new);
        [sizes, divisors.map(|divisor| divisor.multiplier), divisors.map(|divisor| divisor.shift), [0; 4]]
    }
}

/// Division by a number as a multiplication and a shift, after Granlund and Montgomery.
#[derive(Clone, Copy)]
struct Divisor {
    multiplier: u32,
    shift: u32,
}

impl Divisor {
    fn new(size: u32) -> Self {
        let power = u64::from(size).next_power_of_two();
        let multiplier = ((power - u64::from(size)) << 32) / u64::from(size) + 1;
        Self { multiplier: multiplier as u32, shift: power.ilog2() }
    }
}

/// `WEIGHTS` in `spirv/quant/weights.h`. The span is private, so that it reaches a kernel only with its layout.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weights {
    pub(super) data: DeviceSpan,
    pub(super) strides: [u64; 4],
    pub(super) format: Type,
    pub(super) is_reordered: bool,
}

impl Weights {
    pub fn new(tensor: &Tensor, data: DeviceSpan, is_reordered: bool) -> Self {
        Self { data, strides: tensor.strides, format: tensor.kind, is_reordered }
    }

    /// For a parameter that this launch does not read.
    pub fn unread(self) -> Self {
        Self { data: self.data.part(0, 0), ..self }
    }
}

/// `MIXED_WEIGHTS` in `spirv/quant/weights.h`, for kernels that find out the layout row by row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MixedWeights {
    pub(super) data: DeviceSpan,
    pub(super) strides: [u64; 4],
    pub(super) format: Type,
    pub(super) reordered_rows: u64,
}

impl MixedWeights {
    pub fn new(tensor: &Tensor, data: DeviceSpan, reordered_rows: u64) -> Self {
        Self { data, strides: tensor.strides, format: tensor.kind, reordered_rows }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn multiplying_divides_exactly_up_to_the_limit() {
        let largest = MAX_ITEMS as u32 + 1023;
        for size in (1..2000).chain([51865, 128_256, 1 << 20, (1 << 30) + 1, MAX_ITEMS as u32]) {
            let Divisor { multiplier, shift } = Divisor::new(size);
            let last_multiple = largest / size * size;
            for n in [0, 1, size - 1, size, size + 1, last_multiple - 1, last_multiple, largest] {
                let high = ((u64::from(n) * u64::from(multiplier)) >> 32) as u32;
                assert_eq!((high + n) >> shift, n / size, "{n} / {size}");
            }
        }
    }
}
