//! Waiting for the device without pinning a core, and not for ever.

use crate::error::{Error, Result};
use std::thread;
use std::time::{Duration, Instant};

/// A sleep overshoots by some 50 µs, which only short waits would notice.
const SPIN: Duration = Duration::from_millis(5);
const LONGEST_SLEEP: Duration = Duration::from_millis(1);
const PATIENCE: Duration = Duration::from_secs(600);

pub fn until(mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !is_done()? {
        match start.elapsed() {
            waited if waited < SPIN => thread::yield_now(),
            waited if waited < PATIENCE => thread::sleep(LONGEST_SLEEP.min(waited / 256)),
            _ => return Err(Error::Faulty(format!("the device has not answered for {PATIENCE:?}"))),
        }
    }
    Ok(())
}
