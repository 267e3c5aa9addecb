//! ggml's objects as plain Rust: the registry, devices, buffers, streams and events.

#![forbid(unsafe_code)]

mod all_reduce;
mod buffer;
mod device;
mod open_device;
mod registry;
mod stream;

pub use all_reduce::all_reduce;
pub use buffer::{DeviceBuffer, HostBuffer};
pub use device::Device;
pub use open_device::OpenDevice;
pub use registry::{devices, log_device_table};
pub use stream::{Event, Stream};
