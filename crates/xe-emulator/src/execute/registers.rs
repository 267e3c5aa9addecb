//! A thread's registers, and the gathering and scattering of an operand's lanes.

use super::set_bits;
use crate::isa::alu::Condition;
use crate::isa::operand::{FILE_BYTES, FLAGS, GENERAL_BYTES, Location, Region};
use crate::isa::{Combine, Predicate};
use bytemuck::{Pod, bytes_of, pod_read_unaligned};

#[repr(C, align(64))]
pub struct Registers(pub [u8; FILE_BYTES]);

impl Registers {
    #[inline(always)]
    pub fn get<T: Pod>(&self, at: usize) -> T {
        pod_read_unaligned(&self.0[at..at + size_of::<T>()])
    }

    #[inline(always)]
    pub fn set<T: Pod>(&mut self, at: usize, value: T) {
        self.0[at..at + size_of::<T>()].copy_from_slice(bytes_of(&value));
    }

    pub fn indirect(
        &self,
        address: u16,
        offset: i16,
        region: Region,
        per_row: bool,
        lane: usize,
        bytes: usize,
    ) -> usize {
        let row = if per_row { lane / usize::from(region.width) } else { 0 };
        let start = self.get::<u16>(usize::from(address) + 2 * row).wrapping_add_signed(offset);
        usize::from(start) + region.element(lane) * bytes
    }

    #[inline(always)]
    fn strided<E: Pod, const N: usize>(&self, at: u16, stride: usize) -> [E; N] {
        let size = size_of::<E>();
        let bytes = &self.0[usize::from(at)..][..N * stride * size];
        lanes!(|lane| pod_read_unaligned(&bytes[lane * stride * size..][..size]))
    }

    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    pub fn gather<E: Pod, const N: usize>(&self, location: &Location) -> [E; N] {
        match *location {
            Location::Linear { at, stride: 1 } => self.get(at.into()),
            Location::Linear { at, stride: 0 } => [self.get(at.into()); N],
            Location::Immediate(bits) => [pod_read_unaligned(&bits.to_le_bytes()[..size_of::<E>()]); N],
            _ => self.gather_scattered(location),
        }
    }

    #[inline(never)]
    #[target_feature(enable = "avx2,fma,f16c")]
    fn gather_scattered<E: Pod, const N: usize>(&self, location: &Location) -> [E; N] {
        let size = size_of::<E>();
        match *location {
            Location::Linear { at, stride: 2 } => self.strided(at, 2),
            Location::Linear { at, stride: 4 } => self.strided(at, 4),
            Location::Linear { at, stride } => self.strided(at, stride.into()),
            Location::Rows { at, region } => lanes!(|lane| self.get(usize::from(at) + region.element(lane) * size)),
            // A shuffle may be given any index for a lane whose result is not used.
            Location::Indirect { address, offset, region, per_row } => {
                lanes!(|lane| self.get(self.indirect(address, offset, region, per_row, lane, size) % GENERAL_BYTES))
            }
            Location::Packed(values) => {
                lanes!(|lane| pod_read_unaligned(&i64::from(values[lane % 8]).to_le_bytes()[..size]))
            }
            Location::PackedFloats(bytes) => {
                lanes!(|lane| pod_read_unaligned(
                    &u64::from(unpack_float(bytes[lane % 4]).to_bits()).to_le_bytes()[..size]
                ))
            }
            Location::Immediate(_) => unreachable!("`gather` takes those"),
        }
    }

    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    pub fn scatter<E: Pod, const N: usize>(&mut self, location: &Location, values: &[E; N], mask: u32) {
        match *location {
            Location::Linear { at, stride: 1 } if mask == u32::MAX >> (32 - N) => self.set(at.into(), *values),
            _ => self.scatter_lanes(location, values, mask),
        }
    }

    #[inline(never)]
    fn scatter_lanes<E: Pod>(&mut self, location: &Location, values: &[E], mask: u32) {
        let size = size_of::<E>();
        match *location {
            Location::Linear { at, stride } => {
                let step = usize::from(stride) * size;
                set_bits(mask).for_each(|lane| self.set(usize::from(at) + lane * step, values[lane]));
            }
            Location::Indirect { address, offset, region, per_row } => {
                for lane in set_bits(mask) {
                    self.set(self.indirect(address, offset, region, per_row, lane, size), values[lane]);
                }
            }
            _ => unreachable!("a result has one stride, and is no constant"),
        }
    }

    /// The four flag registers are read as two words, and no instruction's bits lie in both.
    #[inline(always)]
    fn flag_word(first_bit: u8) -> (usize, u8) {
        (FLAGS + usize::from(first_bit / 64) * 8, first_bit % 64)
    }

    #[inline(always)]
    pub fn set_flags(&mut self, first_bit: u8, values: u32, mask: u32) {
        let (at, shift) = Self::flag_word(first_bit);
        self.set(at, self.get::<u64>(at) & !(u64::from(mask) << shift) | u64::from(values & mask) << shift);
    }

    /// A bit for each lane for which the predicate holds.
    #[inline(always)]
    pub fn evaluate(&self, predicate: Predicate) -> u32 {
        let (at, shift) = Self::flag_word(predicate.first_bit);
        let flags = (self.get::<u64>(at) >> shift) as u32;
        let groups = |size: u8| (0..32).step_by(size.into()).map(move |first| u32::MAX >> (32 - size) << first);
        let holds = match predicate.combine {
            Combine::No => flags,
            Combine::Any(size) => groups(size).filter(|group| flags & group != 0).sum(),
            Combine::All(size) => groups(size).filter(|group| flags & group == *group).sum(),
        };
        if predicate.inverted { !holds } else { holds }
    }
}

/// A bit for each lane for which the condition holds.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
pub fn compare<T: PartialOrd + Copy, const N: usize>(condition: Condition, a: &[T; N], b: &[T; N]) -> u32 {
    let bits: [u32; N] = match condition {
        Condition::Equal => lanes!(|i| u32::from(a[i] == b[i]) << i),
        Condition::NotEqual => lanes!(|i| u32::from(a[i] != b[i]) << i),
        Condition::Less => lanes!(|i| u32::from(a[i] < b[i]) << i),
        Condition::LessOrEqual => lanes!(|i| u32::from(a[i] <= b[i]) << i),
        Condition::Greater => lanes!(|i| u32::from(a[i] > b[i]) << i),
        Condition::GreaterOrEqual => lanes!(|i| u32::from(a[i] >= b[i]) << i),
        Condition::EarlyOut => unreachable!("only the first step of a division or square root has it"),
    };
    bits.iter().fold(0, |all, bit| all | bit)
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
pub fn select<T: Pod, const N: usize>(mask: u32, set: &[T; N], clear: &[T; N]) -> [T; N] {
    lanes!(|i| if mask & 1 << i != 0 { set[i] } else { clear[i] })
}

/// A sign, three bits of exponent with a bias of 3, and four of mantissa. There are no denormals but zero.
fn unpack_float(byte: u8) -> f32 {
    let (sign, magnitude) = (u32::from(byte >> 7) << 31, u32::from(byte & 0x7f));
    f32::from_bits(if magnitude == 0 { sign } else { sign | ((magnitude << 19) + ((127 - 3) << 23)) })
}

#[cfg(test)]
mod tests {
    #[test]
    fn packed_floats_span_an_eighth_to_31() {
        assert_eq!([0x00, 0x01, 0x30, 0xc8, 0x7f].map(super::unpack_float), [0.0, 0.1328125, 1.0, -3.0, 31.0]);
    }
}
