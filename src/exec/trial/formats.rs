//! Random weights in the common formats, and their values. A trial has no ggml to dequantize them.

use crate::ggml::Type;
use half::{bf16, f16};
use xxhash_rust::xxh3::xxh3_64;

pub const Q4_0: Type = Type(2);
pub const Q5_0: Type = Type(6);
pub const Q8_0: Type = Type(8);
pub const Q4_K: Type = Type(12);
pub const Q5_K: Type = Type(13);
pub const Q6_K: Type = Type(14);
pub const IQ4_NL: Type = Type(20);
pub const MXFP4: Type = Type(39);

const IQ4_LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
const E2M1_MAGNITUDES: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];

/// The same sequence for the same seed, on every machine.
pub struct Random(pub u64);

impl Random {
    pub fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(1);
        xxh3_64(&self.0.to_le_bytes())
    }

    /// From -1 to 1.
    pub fn float(&mut self) -> f32 {
        (self.word() >> 40) as f32 / (1 << 23) as f32 - 1.0
    }
}

/// One block, whose values have about this size.
pub fn random_block(kind: Type, size: f32, random: &mut Random) -> Vec<u8> {
    if !kind.is_quantized() {
        return encode(kind, size * random.float());
    }
    let mut block: Vec<_> = (0..kind.block_bytes()).map(|_| random.word() as u8).collect();
    let size = size * (1.0 + random.float() / 2.0);
    let mut set_scale = |offset: usize, typical_level: f32| {
        block[offset..][..2].copy_from_slice(&f16::from_f32(size / typical_level).to_le_bytes());
    };
    match kind {
        Q4_0 => set_scale(0, 5.0),
        Q5_0 => set_scale(0, 9.0),
        Q8_0 | IQ4_NL => set_scale(0, 70.0),
        // The second scale is that of the minimums, which centre the levels.
        Q4_K | Q5_K => {
            set_scale(0, if kind == Q4_K { 300.0 } else { 620.0 });
            set_scale(2, 40.0);
        }
        Q6_K => set_scale(208, 1400.0),
        MXFP4 => block[0] = (127.0 + (size / 3.0).log2()) as u8,
        _ => unreachable!("no trial has weights of {}", kind.name()),
    }
    block
}

/// One element of a type that is not quantized.
pub fn encode(kind: Type, value: f32) -> Vec<u8> {
    match kind {
        Type::F16 => f16::from_f32(value).to_le_bytes().into(),
        Type::BF16 => bf16::from_f32(value).to_le_bytes().into(),
        Type::I32 => (value as i32).to_le_bytes().into(),
        Type::I64 => (value as i64).to_le_bytes().into(),
        _ => value.to_le_bytes().into(),
    }
}

pub fn decode(kind: Type, blocks: &[u8]) -> Vec<f32> {
    let values = |block| (0..kind.block_values() as usize).map(move |index| value_in(kind, block, index));
    blocks.chunks(kind.block_bytes() as usize).flat_map(values).collect()
}

fn value_in(kind: Type, block: &[u8], index: usize) -> f32 {
    let half_at = |offset: usize| f16::from_le_bytes([block[offset], block[offset + 1]]).to_f32();
    // Of the formats with 32 values, whose first 16 are in the low halves of the bytes.
    let nibble_after = |offset: usize| block[offset + index % 16] >> (index / 16 * 4) & 15;
    match kind {
        Type::F32 => bytemuck::pod_read_unaligned(block),
        Type::F16 => half_at(0),
        Type::BF16 => bf16::from_le_bytes([block[0], block[1]]).to_f32(),
        Type::I32 => bytemuck::pod_read_unaligned::<i32>(block) as f32,
        Type::I64 => bytemuck::pod_read_unaligned::<i64>(block) as f32,
        Q8_0 => half_at(0) * f32::from(block[2 + index] as i8),
        Q4_0 => half_at(0) * (f32::from(nibble_after(2)) - 8.0),
        Q5_0 => {
            let fifth_bit = block[2 + index / 8] >> (index % 8) & 1;
            half_at(0) * (f32::from(fifth_bit << 4 | nibble_after(6)) - 16.0)
        }
        IQ4_NL => half_at(0) * f32::from(IQ4_LEVELS[usize::from(nibble_after(2))]),
        MXFP4 => {
            let code = usize::from(nibble_after(1));
            let magnitude = E2M1_MAGNITUDES[code & 7] * 2f32.powi(i32::from(block[0]) - 127);
            if code < 8 { magnitude } else { -magnitude }
        }
        Q4_K | Q5_K => {
            let (sub_block, lane) = (index / 32, index % 32);
            let (scale, minimum) = six_bit_factors(&block[4..16], sub_block);
            let nibbles = &block[block.len() - 128..];
            let fifth_bit = if kind == Q5_K { block[16 + lane] >> sub_block & 1 } else { 0 };
            let level = fifth_bit << 4 | nibbles[sub_block / 2 * 32 + lane] >> (sub_block % 2 * 4) & 15;
            half_at(0) * f32::from(scale) * f32::from(level) - half_at(2) * f32::from(minimum)
        }
        Q6_K => {
            let (half, quarter, lane) = (index / 128, index / 32 % 4, index % 32);
            let low = block[64 * half + quarter % 2 * 32 + lane] >> (quarter / 2 * 4) & 15;
            let high = block[128 + 32 * half + lane] >> (2 * quarter) & 3;
            half_at(208) * f32::from(block[192 + index / 16] as i8) * (f32::from(high << 4 | low) - 32.0)
        }
        _ => unreachable!("no trial has a tensor of {}", kind.name()),
    }
}

/// A sub-block's scale and minimum. The last four keep their two high bits in the bytes of the first four.
fn six_bit_factors(packed: &[u8], sub_block: usize) -> (u8, u8) {
    let [scale, minimum, low_bits] = [0, 4, 8].map(|offset| packed[offset + sub_block % 4]);
    if sub_block < 4 {
        (scale & 63, minimum & 63)
    } else {
        (scale >> 6 << 4 | low_bits & 15, minimum >> 6 << 4 | low_bits >> 4)
    }
}
