//! After an error that may have left wrong data behind, a device computes nothing more. By default that ends the
//! process: ggml's reads cannot fail, so the application would turn garbage into a token or an embedding.

use crate::error::{Error, Result, catching};
use crate::{config, process};
use std::sync::OnceLock;
use tracing::error;

/// `EX_TEMPFAIL`: trying again may help.
const EXIT_STATUS: i32 = 75;

pub struct Latch {
    device: usize,
    failure: OnceLock<Error>,
}

impl Latch {
    pub fn new(device: usize) -> Self {
        Self { device, failure: OnceLock::new() }
    }

    /// For work whose failure ggml cannot be told of, so that the next graph must fail instead.
    pub fn unreported<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check()?;
        catching(work).map_err(|error| self.trip(error))
    }

    /// For work whose failure ggml is told of. Errors that leave the device's memory intact do not trip the latch.
    pub fn reported<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check()?;
        catching(work).map_err(|error| if error.spares_device() { error } else { self.trip(error) })
    }

    /// Fails if the latch has tripped. In a forked child, this trips it.
    pub fn check(&self) -> Result<()> {
        process::refuse_if_forked().map_err(|error| self.trip(error))?;
        match self.failure.get() {
            Some(failure) => Err(failure.clone()),
            None => Ok(()),
        }
    }

    /// Only the first failure is logged.
    fn trip(&self, error: Error) -> Error {
        let first = || {
            let cause = match error {
                Error::Failed { device, .. } => format!("it needs data from SYCL{device}"),
                other => other.to_string(),
            };
            if config::get().exit_on_device_loss {
                let device = self.device;
                process::print(&format!("ggml-sycl: SYCL{device} has failed, so the process ends: {cause}\n"));
                process::end_at_once(EXIT_STATUS);
            }
            let failure = Error::Failed { device: self.device, cause };
            error!("{failure}");
            failure
        };
        self.failure.get_or_init(first).clone()
    }
}
