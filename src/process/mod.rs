//! Forks and exit, for any layer that must know of them.
//!
//! Applications log through a thread of their own, which may be gone in a forked child and during exit. So what is
//! said at those times goes to the standard error.

pub mod background;

use crate::error::{Error, Result};
use std::ffi::{c_int, c_void};
use std::io::{self, Write};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{ptr, thread, time::Duration};

/// How long all exit handlers together may take, once a device has stopped answering or in a forked child.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);

static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// cbindgen:ignore
mod glibc {
    use std::ffi::{c_int, c_void};

    // The `libc` crate lacks these.
    unsafe extern "C" {
        pub fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
        pub fn fcloseall() -> c_int;
    }
}

pub fn print(text: &str) {
    // There is nowhere left to report a broken stream.
    io::stderr().write_all(text.as_bytes()).unwrap_or_default();
}

/// Skips the exit handlers, since a driver's would wait for its lost device.
pub fn end_at_once(status: i32) -> ! {
    // SAFETY: it has no preconditions.
    unsafe { libc::_exit(status) }
}

/// A forked child inherits the handler, which should therefore ask [`is_forked`].
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the library is never unloaded, so the handler stays.
    unsafe { libc::atexit(handler) };
}

/// Skipping the remaining exit handlers would also skip the application's, so they run against a deadline instead.
extern "C" fn start_exit_deadline(status: c_int, _: *mut c_void) {
    let flush_and_end = move || {
        // SAFETY: it is what `exit` does last. Unlike `fflush`, it does not wait for a thread that reads a stream.
        unsafe { glibc::fcloseall() };
        end_at_once(status)
    };
    let clock = thread::Builder::new().spawn(move || {
        thread::sleep(EXIT_TIMEOUT);
        flush_and_end()
    });
    if clock.is_err() {
        flush_and_end()
    }
}

/// Makes sure that `exit` ends, with the application's status. Intel's driver (26.27) waits in its destructor for all
/// queued work, which a silent device never finishes.
pub fn limit_exit_handlers() {
    static REGISTERED: Once = Once::new();
    // SAFETY: the library is never unloaded, so the handler stays.
    REGISTERED.call_once(|| _ = unsafe { glibc::on_exit(start_exit_deadline, ptr::null_mut()) });
}

/// The same for a forked child, whose copy of the driver would wait for the parent's work without the threads that do
/// it. To be called once a device is open, since exit handlers run in reverse and the driver's must come after this one.
pub fn limit_exit_handlers_of_children() {
    extern "C" fn if_forked(status: c_int, argument: *mut c_void) {
        if is_forked() {
            start_exit_deadline(status, argument);
        }
    }
    // SAFETY: the library is never unloaded, so the handler stays.
    unsafe { glibc::on_exit(if_forked, ptr::null_mut()) };
}

/// To be called as the drivers start. A child that is forked later has none of their threads or ours. It also shares
/// the parent's address space on the GPU, where each would place its buffers over the other's.
pub fn watch_for_forks() {
    extern "C" fn in_the_child() {
        IS_FORKED.store(true, Ordering::Relaxed);
    }
    // SAFETY: the library is never unloaded, and a store is allowed in the child of a process with threads.
    unsafe { libc::pthread_atfork(None, None, Some(in_the_child)) };
}

pub fn is_forked() -> bool {
    IS_FORKED.load(Ordering::Relaxed)
}

/// Must come before any call of a driver, and before any lock that is held across one: a child inherits the locks
/// without the threads that would release them.
pub fn refuse_if_forked() -> Result<()> {
    if is_forked() { Err(Error::Forked) } else { Ok(()) }
}
