//! Records each allocation, poisons it, and keeps it apart from its neighbours.

use super::{AFTER, Arguments, BEFORE, Callback};
use crate::memory::{ADDRESS_MASK, poison};
use level_zero_sys::ze_physical_mem_desc_t;
use parking_lot::Mutex;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::slice;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The numbers are the indices of the pointers. Shared memory is left alone: the driver migrates all of it, and would
/// copy the guards too. The library does not use it.
pub(super) const CALLBACKS: [(&str, u32, Callback); 8] = [
    ("MemAllocDevice", BEFORE, allocating),
    ("MemAllocDevice", AFTER, allocated::<5, false>),
    ("MemAllocHost", BEFORE, allocating),
    ("MemAllocHost", AFTER, allocated::<4, true>),
    ("PhysicalMemCreate", BEFORE, creating_pages),
    ("PhysicalMemCreate", AFTER, pages_created),
    ("MemFree", BEFORE, freeing::<1>),
    ("MemFreeExt", BEFORE, freeing::<2>),
];
const SIZE: usize = 2;
const ALIGNMENT: usize = 3;
/// The driver is asked for at least this much more on each side.
const GUARD_BYTES: usize = 64 << 10;

/// The size that the program asked for at each address that it was given.
pub static ALLOCATIONS: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());
/// The guard before each of them.
static GUARDS: Mutex<BTreeMap<u64, usize>> = Mutex::new(BTreeMap::new());
pub(super) static POISONS: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The size that the program is asking for on this thread.
    static ALLOCATING: Cell<Option<usize>> = const { Cell::new(None) };
}

/// The driver expects zeros in its own buffers, so only those that it makes for an allocation are poisoned.
pub fn buffer_created(bytes: &mut [u8]) {
    if POISONS.load(Relaxed) && ALLOCATING.get().is_some_and(|size| size <= bytes.len()) {
        poison(bytes);
    }
}

unsafe extern "C" fn allocating(arguments: Arguments, _: u32) {
    // SAFETY: both calls have these arguments.
    let (size, alignment) = unsafe { (arguments.get::<usize>(SIZE), *arguments.get::<usize>(ALIGNMENT)) };
    // The driver must still refuse an empty allocation.
    if *size > 0 {
        ALLOCATING.set(Some(*size));
        *size = size.saturating_add(alignment.max(GUARD_BYTES)).saturating_add(GUARD_BYTES);
    }
}

unsafe extern "C" fn allocated<const POINTER: usize, const ON_HOST: bool>(arguments: Arguments, status: u32) {
    let Some(size) = ALLOCATING.take().filter(|_| status == 0) else { return };
    // SAFETY: `CALLBACKS` gives the indices, and the call has written its result. Host memory is not in use yet.
    unsafe {
        let (guard, start) =
            (GUARD_BYTES.max(*arguments.get(ALIGNMENT)), &mut **arguments.get::<*mut *mut u8>(POINTER));
        *start = start.wrapping_add(guard);
        GUARDS.lock().insert(*start as u64, guard);
        ALLOCATIONS.lock().insert(*start as u64 & ADDRESS_MASK, size as u64);
        if ON_HOST && POISONS.load(Relaxed) {
            poison(slice::from_raw_parts_mut(*start, size));
        }
    }
}

unsafe extern "C" fn freeing<const POINTER: usize>(arguments: Arguments, _: u32) {
    // SAFETY: `CALLBACKS` gives the index.
    let start: &mut *mut u8 = unsafe { arguments.get(POINTER) };
    ALLOCATIONS.lock().remove(&(*start as u64 & ADDRESS_MASK));
    *start = start.wrapping_sub(GUARDS.lock().remove(&(*start as u64)).unwrap_or(0));
}

unsafe extern "C" fn creating_pages(arguments: Arguments, _: u32) {
    // SAFETY: `zePhysicalMemCreate` takes its description third.
    ALLOCATING.set(unsafe { arguments.get::<*const ze_physical_mem_desc_t>(2).as_ref() }.map(|pages| pages.size));
}

unsafe extern "C" fn pages_created(_: Arguments, _: u32) {
    ALLOCATING.set(None);
}
