//! Waiting for the device without pinning a core, and not for ever.

use crate::config;
use crate::error::Result;
use std::thread;
use std::time::{Duration, Instant};

/// A sleep overshoots by some 50 µs, which only short waits would notice.
const SPIN: Duration = Duration::from_millis(5);
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

/// Returns false if the device has not answered within `GGML_SYCL_TIMEOUT`.
pub fn until(mut is_done: impl FnMut() -> Result<bool>) -> Result<bool> {
    let (start, timeout) = (Instant::now(), Duration::from_secs(config::get().timeout));
    while !is_done()? {
        match start.elapsed() {
            waited if waited < SPIN => thread::yield_now(),
            waited if waited < timeout || timeout.is_zero() => thread::sleep(LONGEST_SLEEP.min(waited / 256)),
            _ => return Ok(false),
        }
    }
    Ok(true)
}
