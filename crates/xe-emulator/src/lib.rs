//! An emulator of Intel's GPUs, for tests. `docs/emulator.md` says how it is used, and what it cannot show.
//!
//! xeshim follows the commands that Intel's real driver submits, and hands over those that launch kernels. By then the
//! driver has compiled and relocated the code and laid out its arguments, so any Level Zero program runs.

#[cfg(test)]
mod assembly;
mod chip;
mod commands;
mod emulator;
mod error;
mod execute;
mod isa;
mod kernels;
mod level_zero;
mod memory;
mod report;
mod timing;
mod xeshim;

/// A field of a command or a descriptor.
fn bits(word: u32, lowest: u32, count: u32) -> u32 {
    word >> lowest & u32::MAX >> (32 - count)
}
