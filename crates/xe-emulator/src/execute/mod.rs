//! Runs work-groups. The threads of one take turns, each as far as its next barrier.
//!
//! A thread's lanes are computed as vectors of the CPU. The functions that do so enable AVX2, FMA and F16C, and
//! `Worker::new` refuses a CPU without them.

/// An array with the value of an expression for each lane. A closure would be compiled without the CPU's features.
macro_rules! lanes {
    (|$lane:ident| $value:expr) => {{
        let mut values = [bytemuck::Zeroable::zeroed(); N];
        #[allow(clippy::needless_range_loop, reason = "the expression indexes any number of other arrays")]
        for $lane in 0..N {
            values[$lane] = $value;
        }
        values
    }};
}

mod access;
mod block_2d;
mod dpas;
mod float;
mod group;
mod integer;
mod math;
mod registers;
mod rounding;
mod slm;
mod thread;
mod trace;

#[cfg(test)]
mod tests;

pub use group::{Dispatch, Worker};
pub use trace::{GroupTrace, LINE_BYTES, ThreadTrace, Traffic};

/// The indices of the bits that are set.
pub fn set_bits(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        index
    })
}
