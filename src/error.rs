//! What can go wrong, in any layer.

use std::panic::{self, AssertUnwindSafe};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{call} failed: out of memory")]
    OutOfMemory { call: &'static str },
    #[error("only {} MiB are free (GGML_SYCL_BMG_VRAM_CHECK=0 lets the driver spill to the host)", free >> 20)]
    NotFree { free: u64 },
    #[error("{call} failed: {status}")]
    Driver { call: &'static str, status: String },
    #[error("the kernel {kernel} did not build: {log}")]
    Build { kernel: String, log: String },
    /// The device computes wrongly, or no longer answers.
    #[error("{0}")]
    Faulty(String),
    /// The driver reported the device as lost. Nothing runs on the device any more.
    #[error("{call} failed: the device was lost")]
    Lost { call: &'static str },
    /// Some other error has put a device out of use. It was logged when that happened.
    #[error("SYCL{device} has failed, and so will every graph on it: {cause}. Restart the program")]
    Failed { device: usize, cause: String },
    #[error(
        "this process was forked after the GPU's driver had started, and cannot use it; fork before the backend is \
         loaded, or exec (in Python, use the `spawn` start method)"
    )]
    Forked,
    /// The application or the environment asked for something that cannot be done.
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

/// Turns running out of memory into `None`, for callers that have a fallback.
pub fn if_room<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.is_out_of_memory() => Ok(None),
        other => other.map(Some),
    }
}

impl Error {
    /// Whether the device's memory can still be trusted afterwards.
    pub fn spares_device(&self) -> bool {
        matches!(self, Self::Build { .. } | Self::Invalid(_)) || self.is_out_of_memory()
    }

    pub fn is_out_of_memory(&self) -> bool {
        matches!(self, Self::OutOfMemory { .. } | Self::NotFree { .. })
    }
}
