//! Drives the simulator through the real Level Zero loader.
//!
//! `scripts/setup tools cpu-device` installs what these tests need.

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
