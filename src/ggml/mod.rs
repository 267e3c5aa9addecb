//! The ggml that loaded us: its symbols, layouts and log, and its tensors as plain Rust values.

mod bounds;
mod dequantize;
mod graph;
mod library;
mod loaded;
pub mod log;
pub mod neighbours;
mod op_names;
pub mod preload;
pub mod raw;
mod registries;
mod seen;
mod tensor;
mod types;
mod versions;
mod views;

pub use dequantize::dequantize;
pub use library::{Generation, Ggml};
pub use seen::SeenGraphs;
pub use tensor::{Graph, Location, Node, Tensor};
pub use types::Type;
