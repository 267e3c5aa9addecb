//! Threads that compile while nobody waits for them, and how `exit` gets past them.
//!
//! `exit` destroys a compiler's static objects, and a compilation in flight would then crash. So it first waits for
//! that compilation, and no other begins.

use super::{at_exit, is_forked};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::{io, mem::MaybeUninit, ptr};

/// Compilers recurse deeply.
pub const COMPILER_STACK_BYTES: usize = 16 << 20;
/// A tenth of an ordinary thread's share of a core. With less, `exit` would wait for minutes on a busy machine.
const NICENESS: i32 = 10;

static IS_EXITING: AtomicBool = AtomicBool::new(false);
static IN_FLIGHT: Mutex<()> = Mutex::new(());

extern "C" fn wait_for_compilation() {
    // A child has the lock as it was at the fork, without the thread that would release it.
    if !is_forked() {
        IS_EXITING.store(true, Ordering::Relaxed);
        drop(IN_FLIGHT.lock());
    }
}

/// A compiler registers an exit handler when it first needs a static object, perhaps in the very compilation that is
/// in flight, and the newest handler runs first. Only the exiting thread's own destructors run before them all. So if
/// this is the main thread, which is the one that usually exits, it gets one that waits.
pub fn watch_main_thread() {
    struct Waiter;
    impl Drop for Waiter {
        fn drop(&mut self) {
            wait_for_compilation();
        }
    }
    thread_local!(static WAITER: Waiter = const { Waiter });
    // SAFETY: neither call has preconditions.
    if unsafe { libc::gettid() == libc::getpid() } {
        WAITER.try_with(|_| ()).ok();
    }
}

pub fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name("ggml-sycl-build".into()).stack_size(COMPILER_STACK_BYTES).spawn(move || {
        let mut signals = MaybeUninit::uninit();
        // The application's handlers must run on other threads: one that called `exit` here would wait for itself.
        // SAFETY: the set is filled before it is read. On Linux, `nice` changes only the calling thread.
        unsafe {
            libc::sigfillset(signals.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_BLOCK, signals.as_ptr(), ptr::null_mut());
            libc::nice(NICENESS);
        }
        work();
    })
}

/// Runs one compilation at a time, and nothing once the process is exiting.
pub fn unless_exiting<T>(compile: impl FnOnce() -> T) -> Option<T> {
    let _in_flight = IN_FLIGHT.lock();
    // Registered anew, to run before all the handlers that the compiler has registered so far.
    at_exit(wait_for_compilation);
    (!IS_EXITING.load(Ordering::Relaxed)).then(compile)
}
