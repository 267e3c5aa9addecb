//! The rounding modes. The compiler changes the mode to divide integers, and for conversions that name one.

use super::registers::Registers;
use crate::isa::operand::{CONTROL, Type};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    NearestEven,
    Up,
    Down,
    TowardZero,
}

impl Rounding {
    #[inline(always)]
    pub fn of(registers: &Registers) -> Self {
        [Self::NearestEven, Self::Up, Self::Down, Self::TowardZero][usize::from(registers.get::<u8>(CONTROL) >> 4 & 3)]
    }

    /// Turns the nearest `f64` into the one that this mode gives. `error` is the exact value less `nearest`.
    pub fn correct(self, nearest: f64, error: f64) -> f64 {
        match self {
            Self::Up if error > 0.0 => nearest.next_up(),
            Self::Down if error < 0.0 => nearest.next_down(),
            Self::TowardZero if error > 0.0 && nearest < 0.0 => nearest.next_up(),
            Self::TowardZero if error < 0.0 && nearest > 0.0 => nearest.next_down(),
            _ => nearest,
        }
    }

    pub fn add(self, a: f64, b: f64) -> f64 {
        let sum = a + b;
        let part_of_b = sum - a;
        self.correct(sum, (a - (sum - part_of_b)) + (b - part_of_b))
    }

    /// Rounds to a value of a narrower type, so that the cast to it is exact or overflows rightly.
    pub fn narrow(self, value: f64, kind: Type) -> f64 {
        let (fraction_bits, least_exponent, largest) = match kind {
            Type::F16 => (10, -14, half::f16::MAX.to_f64()),
            Type::Bf16 => (7, -126, half::bf16::MAX.to_f64()),
            _ => (23, -126, f32::MAX.into()),
        };
        if !value.is_finite() {
            return value;
        }
        let exponent = (value.to_bits() >> 52 & 0x7ff) as i32 - 1023;
        let step = f64::from_bits(((exponent.max(least_exponent) - fraction_bits + 1023) as u64) << 52);
        let steps = value / step;
        match self {
            Self::NearestEven => steps.round_ties_even() * step,
            Self::Up => (steps.ceil() * step).max(-largest),
            Self::Down => (steps.floor() * step).min(largest),
            Self::TowardZero => (steps.trunc() * step).clamp(-largest, largest),
        }
    }
}
