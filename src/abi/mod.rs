//! The vtables through which ggml calls us.
//!
//! Every function here trusts ggml to keep its side of the ABI: objects are live and of the kind that the slot names,
//! and data pointers cover the sizes that come with them. The `SAFETY` notes call that "the ABI".

mod buffer;
mod device;
mod host_buffer;
mod objects;
pub mod stream;

pub use objects::objects;

use crate::error::{Error, Result};
use crate::ggml::log;
use std::panic::{self, AssertUnwindSafe};
use tracing::error;

/// The one way in from C. Errors and panics are logged, and the host gets `on_failure` of them.
pub fn enter_or_else<T>(on_failure: impl FnOnce(&Error) -> T, work: impl FnOnce() -> Result<T>) -> T {
    log::scoped(|| {
        let outcome = panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            Err(Error::Panic(message.unwrap_or("a panic").to_owned()))
        });
        outcome.unwrap_or_else(|failure| {
            error!("{failure}");
            on_failure(&failure)
        })
    })
}

/// For slots whose way to fail is null, false, zero or nothing at all.
pub fn enter<T: Default>(work: impl FnOnce() -> Result<T>) -> T {
    enter_or_else(|_| T::default(), work)
}
