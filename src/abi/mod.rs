//! The vtables through which ggml calls us.
//!
//! Every function here trusts ggml to keep its side of the ABI: objects are live and of the kind that the slot names,
//! and data pointers cover the sizes that come with them. The `SAFETY` notes call that "the ABI".

pub mod backend;
mod buffer;
pub mod comm;
pub mod device;
mod host_buffer;
mod objects;
pub mod split_buffer;
mod trace;
mod vtables;

pub use objects::objects;

use crate::error::{Error, Result, catching};
use crate::ggml::{log, preload};
use crate::process;
use std::mem;
use tracing::{debug, error};

/// The dynamic linker calls this when it has loaded the library.
/// cbindgen:ignore
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        preload::register_if_preloaded();
    }
    on_load
};

/// The one way in from C. Errors and panics are logged, and the application gets `on_failure` of them.
pub fn enter_or_else<T>(on_failure: impl FnOnce(&Error) -> T, work: impl FnOnce() -> Result<T>) -> T {
    log::scoped(|| {
        catching(work).unwrap_or_else(|failure| {
            match failure {
                Error::Failed { device, .. } => debug!("SYCL{device} has failed before"),
                _ => error!("{failure}"),
            }
            on_failure(&failure)
        })
    })
}

/// For slots whose way to fail is null, false, zero or nothing at all.
pub fn enter<T: Default>(work: impl FnOnce() -> Result<T>) -> T {
    enter_or_else(|_| T::default(), work)
}

/// Drops what the application has freed. In a forked child, the driver's objects in it are still the parent's.
fn release<T>(object: Box<T>) {
    if process::is_forked() { mem::forget(object) } else { drop(object) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ggml::Generation;

    #[test]
    fn every_vtable_has_the_length_of_every_generation() {
        for generation in Generation::ALL {
            let slots = generation.slots();
            assert_eq!(buffer::TYPE_VTABLE.words(generation).len(), slots.buffer_type);
            assert_eq!(buffer::VTABLE.words(generation).len(), slots.buffer);
            assert_eq!(backend::VTABLE.words(generation).len(), slots.backend);
            assert_eq!(device::VTABLE.words(generation).len(), slots.device);
        }
    }

    #[test]
    fn a_panic_stops_at_the_boundary() {
        let message = enter_or_else(Error::to_string, || panic!("index {} is out of range", 7));
        assert_eq!(message, "internal error: index 7 is out of range");
    }
}
