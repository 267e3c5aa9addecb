//! The matrix units. Each lane has a column of the result, and of the second factor.
//!
//! Intel does not say how float sums are rounded. Here each product is added with one rounding to F32, in order.

use super::float::{from_bf16, from_f16};
use super::registers::Registers;
use crate::isa::{Dpas, Precision};

const STEPS: usize = 8;
const MOST_ROWS: usize = 8;

/// `N` is the lanes, and so the words of a register. Every row is computed before any is stored, since the result may
/// overwrite a factor.
#[target_feature(enable = "avx2,fma,f16c")]
pub fn execute<const N: usize>(registers: &mut Registers, dpas: &Dpas) {
    let addends = dpas.addend.map_or([[0; N]; MOST_ROWS], |at| registers.get(at));
    let sums = match (dpas.a.1, dpas.b.1) {
        (Precision::Integer { .. }, _) => integer_sums(registers, dpas, addends),
        _ => float_sums(registers, dpas, addends),
    };
    for (row, sums) in sums.into_iter().take(dpas.rows).enumerate() {
        registers.set(dpas.dst + row * 4 * N, sums);
    }
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn widen<const N: usize>(halves: &[u16; N], precision: Precision) -> [f32; N] {
    if precision == Precision::Bf16 { from_bf16(halves) } else { from_f16(halves) }
}

#[target_feature(enable = "avx2,fma,f16c")]
fn float_sums<const N: usize>(
    registers: &Registers,
    dpas: &Dpas,
    mut sums: [[u32; N]; MOST_ROWS],
) -> [[u32; N]; MOST_ROWS] {
    let mut b = [[0.0; N]; 2 * STEPS];
    for step in 0..STEPS {
        let pairs: [u32; N] = registers.get(dpas.b.0 + step * 4 * N);
        b[2 * step] = widen(&lanes!(|i| pairs[i] as u16), dpas.b.1);
        b[2 * step + 1] = widen(&lanes!(|i| (pairs[i] >> 16) as u16), dpas.b.1);
    }
    let a: [f32; 2 * STEPS * MOST_ROWS] = widen(&registers.get(dpas.a.0), dpas.a.1);
    // Four rows at a time keep the CPU's multipliers busy.
    for first in (0..dpas.rows).step_by(4) {
        let mut four: [[f32; N]; 4] = [[0.0; N]; 4];
        four.copy_from_slice(bytemuck::cast_slice(&sums[first..first + 4]));
        let a = &a[first * 2 * STEPS..][..4 * 2 * STEPS];
        for (k, b) in b.iter().enumerate() {
            for (row, sum) in four.iter_mut().enumerate() {
                *sum = lanes!(|i| b[i].mul_add(a[row * 2 * STEPS + k], sum[i]));
            }
        }
        sums[first..first + 4].copy_from_slice(bytemuck::cast_slice(&four));
    }
    sums
}

#[target_feature(enable = "avx2,fma,f16c")]
fn integer_sums<const N: usize>(
    registers: &Registers,
    dpas: &Dpas,
    mut sums: [[u32; N]; MOST_ROWS],
) -> [[u32; N]; MOST_ROWS] {
    let [(a_bits, a_mask), (b_bits, b_mask)] = [dpas.a.1, dpas.b.1].map(|precision| match precision {
        Precision::Integer { bits, signed } => (usize::from(bits), if signed { -1 } else { (1 << bits) - 1 }),
        _ => unreachable!("both factors are integers, or neither"),
    });
    let field =
        |word: i32, first_bit: usize, bits: usize, mask: i32| word << (32 - bits - first_bit) >> (32 - bits) & mask;
    let depth = STEPS * 32 / a_bits.max(b_bits);
    for k in 0..depth {
        let words: [i32; N] = registers.get(dpas.b.0 + k * b_bits / 32 * 4 * N);
        let b: [i32; N] = lanes!(|i| field(words[i], k * b_bits % 32, b_bits, b_mask));
        for (row, sum) in sums.iter_mut().enumerate().take(dpas.rows) {
            let bit = (row * depth + k) * a_bits;
            let a = field(registers.get(dpas.a.0 + bit / 32 * 4), bit % 32, a_bits, a_mask);
            *sum = lanes!(|i| sum[i].wrapping_add_signed(a * b[i]));
        }
    }
    sums
}
