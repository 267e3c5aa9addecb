//! Integer arithmetic, in `i32` or `i64`.

use super::float;
use super::registers::{Registers, compare, select};
use super::rounding::Rounding;
use crate::isa::alu::{Alu, Condition, Opcode};
use crate::isa::operand::{Operand, Type};
use bytemuck::Pod;
use num_traits::{AsPrimitive, PrimInt, WrappingAdd, WrappingMul, WrappingSub};

pub trait Integer:
    Pod + PrimInt + WrappingAdd + WrappingSub + WrappingMul + AsPrimitive<i64> + AsPrimitive<f32>
{
    const BITS: usize = 8 * size_of::<Self>();

    /// Keeps the low bits.
    fn from_i64(value: i64) -> Self;

    #[inline(always)]
    fn wide(self) -> i64 {
        self.as_()
    }
}

impl Integer for i32 {
    #[inline(always)]
    fn from_i64(value: i64) -> Self {
        value as i32
    }
}

impl Integer for i64 {
    #[inline(always)]
    fn from_i64(value: i64) -> Self {
        value
    }
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn load<T: Integer, const N: usize>(registers: &Registers, source: &Operand, opcode: Opcode) -> [T; N] {
    if source.kind.bytes() == size_of::<T>() && !source.is_modified() {
        return registers.gather(&source.location);
    }
    widen(registers, source, opcode)
}

#[inline(never)]
#[target_feature(enable = "avx2,fma,f16c")]
fn widen<T: Integer, const N: usize>(registers: &Registers, source: &Operand, opcode: Opcode) -> [T; N] {
    macro_rules! from {
        ($element:ty) => {{
            let narrow: [$element; N] = registers.gather(&source.location);
            lanes!(|i| T::from_i64(narrow[i].into()))
        }};
    }
    let mut values: [T; N] = match source.kind {
        Type::U8 => from!(u8),
        Type::I8 => from!(i8),
        Type::U16 => from!(u16),
        Type::I16 => from!(i16),
        Type::U32 => from!(u32),
        Type::I32 => from!(i32),
        _ => from!(i64),
    };
    let zero = T::zero();
    if source.absolute && !source.kind.is_unsigned() {
        values = lanes!(|i| values[i].max(zero.wrapping_sub(&values[i])));
    }
    match (source.negated, opcode.is_logical()) {
        (false, _) => values,
        (true, true) => lanes!(|i| !values[i]),
        (true, false) => lanes!(|i| zero.wrapping_sub(&values[i])),
    }
}

/// Keeps the low bits of each value.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
pub fn store<T: Integer, const N: usize>(registers: &mut Registers, dst: &Operand, values: &[T; N], mask: u32) {
    let location = &dst.location;
    match dst.kind.bytes() {
        bytes if bytes == size_of::<T>() => registers.scatter(location, values, mask),
        1 => registers.scatter(location, &lanes!(|i| values[i].wide() as u8), mask),
        2 => registers.scatter(location, &lanes!(|i| values[i].wide() as u16), mask),
        4 => registers.scatter(location, &lanes!(|i| values[i].wide() as u32), mask),
        _ => registers.scatter(location, &lanes!(|i| values[i].wide()), mask),
    }
}

/// The values of a type that an `i64` can hold.
pub fn range(kind: Type) -> (i64, i64) {
    let unused_bits = 64 - 8 * kind.bytes();
    match kind {
        Type::U64 => (0, i64::MAX),
        _ if kind.is_unsigned() => (0, (u64::MAX >> unused_bits) as i64),
        _ => (i64::MIN >> unused_bits, i64::MAX >> unused_bits),
    }
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn order<T: Integer, const N: usize>(condition: Condition, unsigned: bool, a: &[T; N], b: &[T; N]) -> u32 {
    // With their top bits flipped, unsigned numbers compare as signed ones.
    let flip = if unsigned { T::min_value() } else { T::zero() };
    compare::<T, N>(condition, &lanes!(|i| a[i] ^ flip), &lanes!(|i| b[i] ^ flip))
}

/// The sum of the products of four bytes with four.
#[inline(always)]
fn dot_of_bytes(a: i32, b: i32, signed: [bool; 2]) -> i32 {
    let masks = signed.map(|signed| if signed { -1 } else { 255 });
    let product = |shift: i32| (a << shift >> 24 & masks[0]) * (b << shift >> 24 & masks[1]);
    product(0) + product(8) + product(16) + product(24)
}

/// `predicate` is for `sel`, which chooses by it.
#[target_feature(enable = "avx2,fma,f16c")]
pub fn execute<T: Integer, const N: usize>(registers: &mut Registers, alu: &Alu, mask: u32, predicate: u32) {
    let (opcode, zeros) = (alu.opcode, [T::zero(); N]);
    let a: [T; N] = load(registers, &alu.sources[0], opcode);
    let b: [T; N] = if alu.source_count > 1 { load(registers, &alu.sources[1], opcode) } else { zeros };
    let c: [T; N] = if alu.source_count > 2 { load(registers, &alu.sources[2], opcode) } else { zeros };
    let source_bits = 8 * alu.sources[0].kind.bytes();
    let count_mask = if source_bits == 64 || alu.dst.kind.bytes() == 8 { 63 } else { 31 };
    let count = |value: T| (value.wide() & count_mask) as usize % T::BITS;
    let of_source = T::from_i64((u64::MAX >> (64 - source_bits)) as i64);
    let word = |value: T| value.wide() as u32;
    let from_word = |value: u32| T::from_i64(value.into());
    let rotate_left = |value: T, count: usize| {
        let (value, count) = (value & of_source, count % source_bits);
        value << count | value.unsigned_shr(((source_bits - count) % source_bits) as u32)
    };

    let mut result: [T; N] = match (opcode, alu.condition) {
        (Opcode::Mov, _) => a,
        (Opcode::Sel, None) => select(predicate, &a, &b),
        (Opcode::Sel, Some((condition, _))) => select(order(condition, alu.unsigned, &a, &b), &a, &b),
        (Opcode::Csel, Some((condition, _))) => select(order(condition, alu.unsigned, &c, &zeros), &a, &b),
        (Opcode::Cmp, Some((condition, bit))) => {
            return finish_comparison::<N>(registers, alu, bit, order(condition, alu.unsigned, &a, &b), mask);
        }
        (Opcode::Add | Opcode::Addc, _) => lanes!(|i| a[i].wrapping_add(&b[i])),
        (Opcode::Subb, _) => lanes!(|i| a[i].wrapping_sub(&b[i])),
        (Opcode::Add3, _) => lanes!(|i| a[i].wrapping_add(&b[i]).wrapping_add(&c[i])),
        (Opcode::Mul | Opcode::Mach, _) => lanes!(|i| a[i].wrapping_mul(&b[i])),
        (Opcode::Mad, _) => lanes!(|i| a[i].wrapping_add(&b[i].wrapping_mul(&c[i]))),
        (Opcode::Dp4a, _) => {
            let signed = [1, 2].map(|index| !alu.sources[index].kind.is_unsigned());
            let dots: [i32; N] = lanes!(|i| dot_of_bytes(word(b[i]) as i32, word(c[i]) as i32, signed));
            lanes!(|i| a[i].wrapping_add(&T::from_i64(dots[i].into())))
        }
        (Opcode::And, _) => lanes!(|i| a[i] & b[i]),
        (Opcode::Or, _) => lanes!(|i| a[i] | b[i]),
        (Opcode::Xor, _) => lanes!(|i| a[i] ^ b[i]),
        (Opcode::Not, _) => lanes!(|i| !a[i]),
        (Opcode::Bfn(table), _) => {
            let row = |index: u8| T::from_i64(-i64::from(table >> index & 1));
            let choose = |by: T, clear: T, set: T| by & set | !by & clear;
            let half =
                |a: T, b: T, at: u8| choose(b, choose(a, row(at), row(at + 1)), choose(a, row(at + 2), row(at + 3)));
            lanes!(|i| choose(c[i], half(a[i], b[i], 0), half(a[i], b[i], 4)))
        }
        (Opcode::Shl, _) => lanes!(|i| a[i] << count(b[i])),
        (Opcode::Shr, _) => lanes!(|i| (a[i] & of_source).unsigned_shr(count(b[i]) as u32)),
        (Opcode::Asr, _) => lanes!(|i| a[i] >> count(b[i])),
        (Opcode::Rol, _) => lanes!(|i| rotate_left(a[i], count(b[i]))),
        (Opcode::Ror, _) => lanes!(|i| rotate_left(a[i], 64 - count(b[i]))),
        (Opcode::Lzd, _) => lanes!(|i| from_word(word(a[i]).leading_zeros())),
        (Opcode::Fbl, _) => lanes!(|i| if a[i].is_zero() { !a[i] } else { from_word(a[i].trailing_zeros()) }),
        (Opcode::Cbit, _) => lanes!(|i| from_word((a[i] & of_source).count_ones())),
        (Opcode::Bfrev, _) => lanes!(|i| from_word(word(a[i]).reverse_bits())),
        _ => unreachable!("`Alu::new` admits no other"),
    };

    if let Some(accumulator) = &alu.accumulator {
        let high: [T; N] = lanes!(|i| T::from_i64(result[i].wide() >> 32));
        if opcode == Opcode::Mach {
            store(registers, accumulator, &result, mask);
            result = high;
        } else {
            store(registers, accumulator, &lanes!(|i| high[i] & T::one()), mask);
        }
    }
    if alu.dst.kind.is_float() {
        return store_as_floats(registers, alu, &result, mask);
    }
    if alu.saturates {
        let (least, most) = range(alu.dst.kind);
        result = lanes!(|i| T::from_i64(result[i].wide().clamp(least, most)));
    }
    if let Some((condition, bit)) = alu.condition
        && !matches!(opcode, Opcode::Sel | Opcode::Csel)
    {
        // The flags describe the bits that are stored.
        let stored: [T; N] = lanes!(|i| result[i] << (T::BITS - 8 * alu.dst.kind.bytes()));
        registers.set_flags(bit, order(condition, alu.dst.kind.is_unsigned(), &stored, &zeros), mask);
    }
    store(registers, &alu.dst, &result, mask);
}

/// `cmp` sets the flags, and all or none of the bits of each lane's result.
#[target_feature(enable = "avx2,fma,f16c")]
pub fn finish_comparison<const N: usize>(registers: &mut Registers, alu: &Alu, bit: u8, holds: u32, mask: u32) {
    registers.set_flags(bit, holds, mask);
    store::<i32, N>(registers, &alu.dst, &lanes!(|i| -((holds >> i & 1) as i32)), mask);
}

#[inline(never)]
#[target_feature(enable = "avx2,fma,f16c")]
fn store_as_floats<T: Integer, const N: usize>(registers: &mut Registers, alu: &Alu, values: &[T; N], mask: u32) {
    let rounding = Rounding::of(registers);
    if rounding == Rounding::NearestEven && alu.dst.kind != Type::F64 && !alu.unsigned {
        return float::store::<f32, N>(registers, alu, &lanes!(|i| values[i].as_()), mask);
    }
    let convert = |value: i64| {
        let exact = if alu.unsigned { i128::from(value as u64) } else { value.into() };
        let nearest = exact as f64;
        rounding.correct(nearest, (exact - nearest as i128) as f64)
    };
    float::store::<f64, N>(registers, alu, &lanes!(|i| convert(values[i].wide())), mask);
}
