//! The math unit. Its results here are the CPU's, which are closer to exact than the hardware's.

use crate::isa::alu::Function;
use num_traits::Float;

/// An exact division or square root is a first guess that a series of `madm` refines, with more exponent bits than a
/// float has. The first step may instead set a flag and give the final result, as the hardware does for special
/// values. Here it also does so wherever the series would need those bits, so `madm` is a plain `mad`.
pub fn is_early_out<T: Float>(function: Function, a: T, b: T) -> bool {
    let bound = T::max_value().sqrt().sqrt();
    let is_moderate = |value: T| value > bound.recip() && value < bound;
    match function {
        Function::StartDivision => !(is_moderate(a.abs()) && is_moderate(b.abs())),
        _ => !is_moderate(a),
    }
}

#[inline(always)]
pub fn evaluate<T: Float>(function: Function, a: T, b: T) -> T {
    match function {
        Function::Inverse => a.recip(),
        Function::Log2 => a.log2(),
        Function::Exp2 => a.exp2(),
        Function::Sqrt => a.sqrt(),
        Function::InverseSqrt => a.sqrt().recip(),
        Function::Sin => a.sin(),
        Function::Cos => a.cos(),
        Function::StartDivision if is_early_out(function, a, b) => a / b,
        Function::StartDivision => b.recip(),
        Function::StartSqrt if is_early_out(function, a, b) => a.sqrt(),
        Function::StartSqrt => a.sqrt().recip(),
    }
}
