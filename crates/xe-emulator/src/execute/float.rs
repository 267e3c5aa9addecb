//! Float arithmetic, in `f32` or `f64`. The latter also serves for every rounding mode but the usual one.

use super::registers::{Registers, compare, select};
use super::rounding::Rounding;
use super::{integer, math};
use crate::isa::alu::{Alu, Condition, Opcode};
use crate::isa::operand::{Operand, Type};
use bytemuck::{Pod, cast};
use half::bf16;
use num_traits::AsPrimitive;
use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtph_ps, _mm256_cvtps_ph};

pub trait Float: Pod + num_traits::Float + AsPrimitive<f32> + AsPrimitive<f64> {
    const KIND: Type;

    fn from_f32(value: f32) -> Self;
    fn from_f64(value: f64) -> Self;
    fn round_to_even(self) -> Self;
}

macro_rules! float {
    ($type:ty, $kind:expr) => {
        impl Float for $type {
            const KIND: Type = $kind;

            #[inline(always)]
            fn from_f32(value: f32) -> Self {
                value.as_()
            }

            #[inline(always)]
            fn from_f64(value: f64) -> Self {
                value.as_()
            }

            #[inline(always)]
            fn round_to_even(self) -> Self {
                self.round_ties_even()
            }
        }
    };
}
float!(f32, Type::F32);
float!(f64, Type::F64);

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
pub fn from_f16<const N: usize>(halves: &[u16; N]) -> [f32; N] {
    let mut floats = [0.0; N];
    for (from, to) in halves.chunks(8).zip(floats.chunks_mut(8)) {
        let mut eight = [0_u16; 8];
        eight[..from.len()].copy_from_slice(from);
        to.copy_from_slice(&cast::<_, [f32; 8]>(_mm256_cvtph_ps(cast(eight)))[..from.len()]);
    }
    floats
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn to_f16<const N: usize>(floats: &[f32; N]) -> [u16; N] {
    let mut halves = [0; N];
    for (from, to) in floats.chunks(8).zip(halves.chunks_mut(8)) {
        let mut eight = [0_f32; 8];
        eight[..from.len()].copy_from_slice(from);
        let rounded: [u16; 8] = cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(eight)));
        to.copy_from_slice(&rounded[..from.len()]);
    }
    halves
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
pub fn from_bf16<const N: usize>(halves: &[u16; N]) -> [f32; N] {
    lanes!(|i| f32::from_bits(u32::from(halves[i]) << 16))
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn load<T: Float, const N: usize>(registers: &Registers, source: &Operand) -> [T; N] {
    if source.kind == T::KIND && !source.is_modified() {
        return registers.gather(&source.location);
    }
    widen(registers, source)
}

#[inline(never)]
#[target_feature(enable = "avx2,fma,f16c")]
fn widen<T: Float, const N: usize>(registers: &Registers, source: &Operand) -> [T; N] {
    let location = &source.location;
    let mut values: [T; N] = if source.kind == Type::F64 {
        let doubles: [f64; N] = registers.gather(location);
        lanes!(|i| T::from_f64(doubles[i]))
    } else {
        let floats: [f32; N] = match source.kind {
            Type::F16 => from_f16(&registers.gather(location)),
            Type::Bf16 => from_bf16(&registers.gather(location)),
            _ => registers.gather(location),
        };
        lanes!(|i| T::from_f32(floats[i]))
    };
    if source.absolute {
        values = lanes!(|i| values[i].abs());
    }
    if source.negated { lanes!(|i| -values[i]) } else { values }
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
pub fn store<T: Float, const N: usize>(registers: &mut Registers, alu: &Alu, values: &[T; N], mask: u32) {
    if alu.dst.kind == T::KIND && !alu.saturates {
        return registers.scatter(&alu.dst.location, values, mask);
    }
    narrow(registers, alu, *values, mask);
}

#[inline(never)]
#[target_feature(enable = "avx2,fma,f16c")]
fn narrow<T: Float, const N: usize>(registers: &mut Registers, alu: &Alu, mut values: [T; N], mask: u32) {
    let (kind, location) = (alu.dst.kind, &alu.dst.location);
    // A float becomes an integer as in Rust: it is cut toward zero and clamped, and a NaN gives 0.
    if kind == Type::U64 {
        return registers.scatter(location, &lanes!(|i| AsPrimitive::<f64>::as_(values[i]) as u64), mask);
    } else if !kind.is_float() {
        let (least, most) = integer::range(kind);
        let integers: [i64; N] = lanes!(|i| (AsPrimitive::<f64>::as_(values[i]) as i64).clamp(least, most));
        return integer::store(registers, &alu.dst, &integers, mask);
    }

    if alu.saturates {
        values = lanes!(|i| values[i].max(T::zero()).min(T::one()));
    }
    if kind == T::KIND {
        return registers.scatter(location, &values, mask);
    }
    let floats: [f32; N] = if T::KIND == Type::F64 {
        let rounding = Rounding::of(registers);
        lanes!(|i| rounding.narrow(values[i].as_(), kind) as f32)
    } else {
        lanes!(|i| values[i].as_())
    };
    match kind {
        Type::F16 => registers.scatter(location, &to_f16(&floats), mask),
        Type::Bf16 => registers.scatter(location, &lanes!(|i| bf16::from_f32(floats[i]).to_bits()), mask),
        _ => registers.scatter(location, &floats, mask),
    }
}

/// `predicate` is for `sel`, which chooses by it.
#[target_feature(enable = "avx2,fma,f16c")]
pub fn execute<T: Float, const N: usize>(registers: &mut Registers, alu: &Alu, mask: u32, predicate: u32) {
    let zeros = [T::zero(); N];
    let a: [T; N] = load(registers, &alu.sources[0]);
    let b: [T; N] = if alu.source_count > 1 { load(registers, &alu.sources[1]) } else { zeros };
    let c: [T; N] = if alu.source_count > 2 { load(registers, &alu.sources[2]) } else { zeros };
    let rounding = if T::KIND == Type::F64 { Rounding::of(registers) } else { Rounding::NearestEven };
    let is_directed = rounding != Rounding::NearestEven;
    let directed_sum = |a: T, b: T| T::from_f64(rounding.add(a.as_(), b.as_()));

    let result: [T; N] = match (alu.opcode, alu.condition) {
        (Opcode::Mov, _) => a,
        (Opcode::Sel, None) => select(predicate, &a, &b),
        // Of a number and a NaN both give the number.
        (Opcode::Sel, Some((Condition::Less | Condition::LessOrEqual, _))) => lanes!(|i| a[i].min(b[i])),
        (Opcode::Sel, Some(_)) => lanes!(|i| a[i].max(b[i])),
        (Opcode::Csel, Some((condition, _))) => select(compare(condition, &c, &zeros), &a, &b),
        (Opcode::Cmp, Some((condition, bit))) => {
            return integer::finish_comparison::<N>(registers, alu, bit, compare(condition, &a, &b), mask);
        }
        (Opcode::Add, _) if is_directed => lanes!(|i| directed_sum(a[i], b[i])),
        (Opcode::Add, _) => lanes!(|i| a[i] + b[i]),
        // The product of two floats is exact in an `f64`. Those of doubles are always rounded to the nearest.
        (Opcode::Mul, _) => lanes!(|i| a[i] * b[i]),
        (Opcode::Mad, _) if is_directed && alu.dst.kind != Type::F64 => lanes!(|i| directed_sum(a[i], b[i] * c[i])),
        (Opcode::Mad, _) => lanes!(|i| b[i].mul_add(c[i], a[i])),
        (Opcode::Frc, _) => lanes!(|i| a[i] - a[i].floor()),
        (Opcode::RoundDown, _) => lanes!(|i| a[i].floor()),
        (Opcode::RoundUp, _) => lanes!(|i| a[i].ceil()),
        (Opcode::RoundToEven, _) => lanes!(|i| a[i].round_to_even()),
        (Opcode::RoundToZero, _) => lanes!(|i| a[i].trunc()),
        (Opcode::Math(function), _) => lanes!(|i| math::evaluate(function, a[i], b[i])),
        _ => unreachable!("`Alu::new` admits no other"),
    };

    match (alu.opcode, alu.condition) {
        (Opcode::Sel | Opcode::Csel, _) | (_, None) => {}
        (Opcode::Math(function), Some((Condition::EarlyOut, bit))) => {
            let early = (0..N).map(|i| u32::from(math::is_early_out(function, a[i], b[i])) << i).sum();
            registers.set_flags(bit, early, mask);
        }
        (_, Some((condition, bit))) => registers.set_flags(bit, compare(condition, &result, &zeros), mask),
    }
    store(registers, alu, &result, mask);
}
