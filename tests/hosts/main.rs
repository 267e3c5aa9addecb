//! The library inside real hosts, in each place that `scripts/on` offers. `scripts/setup all` installs what
//! these tests need.

mod abi;
mod architectures;
mod attention;
mod convolutions;
mod devices;
mod drivers;
mod emulated;
mod every_kernel;
mod failures;
mod flags;
mod fusion;
mod generated;
mod invalid_graphs;
mod kernel_cache;
mod kernel_report;
mod launchers;
mod layouts;
mod memory;
mod models;
mod ops;
mod plans;
mod planted_faults;
mod precompile;
mod prefill;
mod process;
mod proofs;
mod random_graphs;
mod results;
mod server;
mod servers;
mod small_models;
mod spills;
mod start_up;
mod stored_tuning;
