//! What can go wrong, in any layer.

use std::panic::{self, AssertUnwindSafe};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{call} failed: out of memory")]
    OutOfMemory { call: &'static str },
    #[error("{call} failed: {status}")]
    Driver { call: &'static str, status: String },
    #[error("the kernel {kernel} did not build: {log}")]
    Build { kernel: String, log: String },
    /// The device computes wrongly, or no longer answers.
    #[error("{0}")]
    Faulty(String),
    /// The host or the environment asked for something that cannot be done.
    #[error("{0}")]
    Invalid(String),
    #[error("internal error: {0}")]
    Panic(String),
}

/// Turns a panic into an error.
pub fn catching<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(Error::Panic(message.unwrap_or("a panic").to_owned()))
    })
}

impl Error {
    /// Whether the device's memory can still be trusted afterwards.
    pub fn spares_device(&self) -> bool {
        matches!(self, Self::Build { .. } | Self::Invalid(_) | Self::OutOfMemory { .. })
    }
}
