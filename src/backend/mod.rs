//! ggml's objects as plain Rust: the registry, devices, buffers, backends and events.

#![deny(unsafe_code)]

mod all_reduce;
mod buffer;
mod device;
mod host_memory;
mod instance;
mod latch;
mod open_device;
mod peers;
#[allow(unsafe_code)]
mod pending_reads;
mod registry;
mod split;

pub use all_reduce::{Summand, all_reduce};
pub use buffer::{DeviceBuffer, HostBuffer};
pub use device::Device;
pub use instance::{Backend, Event};
pub use open_device::OpenDevice;
use open_device::QueuePoint;
pub use peers::copy;
pub use registry::{devices, log_device_table, log_settings, why_no_device};
pub use split::{Shares, SplitBuffer, supports_split_weights};
