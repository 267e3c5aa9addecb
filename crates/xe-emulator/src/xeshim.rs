//! The functions that xeshim calls. `scripts/xeshim/emulator.c` declares them too.

use crate::emulator::Emulator;
use crate::error::or_exit;
use crate::level_zero::{self, ALLOCATIONS};
use crate::memory::{Memory, Span};
use parking_lot::Mutex;
use std::ffi::{CStr, c_char};
use std::slice;
use std::sync::OnceLock;

static EMULATOR: OnceLock<Mutex<Emulator>> = OnceLock::new();

/// # Safety
/// `chip` must be a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn xe_emulator_start(chip: *const c_char) {
    // SAFETY: as the caller promises.
    let chip = unsafe { CStr::from_ptr(chip) }.to_string_lossy();
    EMULATOR.get_or_init(|| Mutex::new(or_exit(Emulator::new(&chip))));
}

/// # Safety
/// The bytes must be writable, and not in use yet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn xe_emulator_buffer_created(memory: *mut u8, bytes: usize) {
    // SAFETY: as the caller promises.
    level_zero::buffer_created(unsafe { slice::from_raw_parts_mut(memory, bytes) });
}

/// Runs one command to its end.
///
/// # Safety
/// Both arrays must have these lengths. As on a GPU, the program must not free memory while a command uses it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn xe_emulator_run(
    queue: usize,
    words: *const u32,
    word_count: usize,
    bindings: *const Span,
    binding_count: usize,
) {
    // SAFETY: as the caller promises.
    let (words, memory) = unsafe {
        let memory = Memory::new(slice::from_raw_parts(bindings, binding_count), &ALLOCATIONS.lock());
        (slice::from_raw_parts(words, word_count), memory)
    };
    or_exit(EMULATOR.get().expect("xeshim starts it first").lock().run(queue, words, &memory));
}
