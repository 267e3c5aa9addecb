//! The library inside real hosts, in each place that `scripts/on` offers. `scripts/test` installs what these need.

mod abi;
mod architectures;
mod devices;
mod drivers;
mod failures;
mod flags;
mod generated;
mod layouts;
mod matrix;
mod memory;
mod mistakes;
mod models;
mod ops;
mod plans;
mod process;
mod results;
mod run;
mod servers;
mod small_models;
mod start_up;
mod stored;
