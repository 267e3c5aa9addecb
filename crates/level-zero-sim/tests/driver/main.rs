//! Drives the simulator through the real Level Zero loader.
//!
//! Needs `libze_loader.so.1`, a clang that can make SPIR-V, and Intel's OpenCL CPU runtime.

mod compiler;
mod gpu;
mod scenario;

mod devices;
mod faults;
mod matrix;
mod memory;
mod modules;
mod ordering;
mod rejections;
mod reports;
mod watchdog;
