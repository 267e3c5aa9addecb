//! Keeps Intel's compilers away from the application's signals.
//!
//! - The GPU's compiler (IGC, from 1.0.15368 to at least 2.40) takes SIGINT, SIGTERM, SIGABRT, SIGSEGV, SIGILL and
//!   SIGFPE for the length of each compilation. Its handler jumps to one global `jmp_buf`, whichever thread has the
//!   signal. Afterwards it restores what it found, over any handler that the application has installed meanwhile. Most
//!   releases take only signals that have their default action, but those of February to August 2025 take all six.
//! - The CPU runtime (2026.22) installs LLVM's handlers for 15 signals as a context is made, and keeps them.
//!
//! Blocking signals does not help, since the application's threads take them too. Saving and restoring handlers leaves
//! a window, and the driver also compiles kernels of its own inside other calls. So each compiler's import of
//! `sigaction` is pointed at a function that changes nothing.
//!
//! A compiler that crashes therefore ends the process. IGC's jump could only recover from that while nothing else was
//! being compiled.

use super::toolchain::is_compiler;
use ggml_sycl_diagnosis::file_of;
use plt_rs::{DynamicLibrary, LoadedLibrary};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{ffi::c_int, mem, ops::Range, path::Path, ptr};
use tracing::warn;

/// All but the real-time ones.
const SIGNALS: Range<c_int> = 1..32;
const PAGE_BYTES: usize = 4096;

/// Runs `load`, which starts the drivers. They load their compilers as they list their devices.
pub fn keep_from_compilers<T>(load: impl FnOnce() -> T) -> T {
    let before: Vec<_> = SIGNALS.map(action_of).collect();
    let loaded = load();
    for library in plt_rs::collect_modules() {
        let name = library.name().to_owned();
        if is_compiler(Path::new(&name))
            && let Err(error) = redirect_sigaction(library)
        {
            warn!("{name} may take the host's signals while it compiles: {error}");
        }
    }
    // Some drivers (24.35, on Arc A and Iris Xe) start to build a kernel of theirs at once, on another thread. That
    // compilation can no longer give back what it has taken.
    for (signal, before) in SIGNALS.zip(before) {
        if belongs_to_a_compiler(&action_of(signal)) {
            let action = if belongs_to_a_compiler(&before) { default_action() } else { before };
            // SAFETY: the action is the default, or the one that the application had.
            unsafe { libc::sigaction(signal, &action, ptr::null_mut()) };
        }
    }
    loaded
}

fn default_action() -> libc::sigaction {
    // SAFETY: the structure is plain data, and `SIG_DFL` is zero.
    unsafe { mem::zeroed() }
}

fn action_of(signal: c_int) -> libc::sigaction {
    let mut action = default_action();
    // SAFETY: without a new action, it only fills in the present one.
    unsafe { libc::sigaction(signal, ptr::null(), &mut action) };
    action
}

fn belongs_to_a_compiler(action: &libc::sigaction) -> bool {
    file_of(action.sa_sigaction).is_some_and(|file| is_compiler(&file))
}

unsafe extern "C" fn only_query(signal: c_int, _new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int {
    // SAFETY: the caller took this for `sigaction`, so `old` is null or writable.
    unsafe { libc::sigaction(signal, ptr::null(), old) }
}

/// The pages that the dynamic linker protected once it had filled them in.
fn read_only_pages(library: &LoadedLibrary) -> Range<usize> {
    let Some(segment) = library.program_headers().find(|header| header.header_type() == libc::PT_GNU_RELRO) else {
        return 0..0;
    };
    let start = library.addr() + segment.virtual_addr();
    start / PAGE_BYTES * PAGE_BYTES..(start + segment.memory_size()) / PAGE_BYTES * PAGE_BYTES
}

fn redirect_sigaction(library: LoadedLibrary) -> Result<(), Box<dyn std::error::Error>> {
    let (read_only, replacement) = (read_only_pages(&library), only_query as *const () as usize);
    let library = DynamicLibrary::initialize(library)?;
    let Some(import) = library.try_find_function("sigaction") else { return Ok(()) };
    let slot = library.base_addr() + import.r_offset as usize;
    if read_only.contains(&slot) {
        plt_rs::patch(slot, replacement)?;
    } else {
        // `patch` leaves the page read-only, while a library that is bound lazily goes on writing to it.
        // SAFETY: the slot is an aligned, writable word, and the replacement has the type of the function in it.
        unsafe { AtomicUsize::from_ptr(slot as *mut usize) }.store(replacement, Ordering::Relaxed);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use libloading::Library;
    use std::{fs, process::Command};

    const COMPILER: &str = "
        #include <signal.h>
        #include <unistd.h>
        static void handler(int signal) {}
        int take(int signal) { return sigaction(signal, &(struct sigaction){.sa_handler = handler}, 0); }
        int call_another_import(void) { return getpid(); }";

    /// Debian's compiler is bound at once, and takes nothing as it loads. Others differ in both.
    #[test]
    fn a_compiler_loses_the_signal_that_it_took_while_loading_however_it_was_linked() {
        let folder = tempfile::tempdir().unwrap();
        let source = folder.path().join("compiler.c");
        fs::write(&source, COMPILER).unwrap();
        for binding in ["now", "lazy"] {
            let file = folder.path().join(format!("libigc.so.{binding}"));
            let mut cc = Command::new("cc");
            cc.args(["-shared", "-fPIC", &format!("-Wl,-z,relro,-z,{binding},-z,nodelete"), "-o"]);
            assert!(cc.args([&file, &source]).status().unwrap().success());

            let handler = || action_of(libc::SIGURG).sa_sigaction;
            // SAFETY: these are the types of the functions above, and nothing else here uses that signal.
            unsafe {
                libc::signal(libc::SIGURG, libc::SIG_IGN);
                let take =
                    |library: &Library| library.get::<extern "C" fn(c_int) -> c_int>(b"take").unwrap()(libc::SIGURG);
                let library = keep_from_compilers(|| {
                    let library = Library::new(&file).unwrap();
                    assert!(take(&library) == 0 && handler() != libc::SIG_IGN);
                    library
                });
                assert_eq!([handler(), take(&library) as usize, handler()], [libc::SIG_IGN, 0, libc::SIG_IGN]);
                assert!(library.get::<extern "C" fn() -> c_int>(b"call_another_import").unwrap()() > 0);
            }
        }
    }
}
