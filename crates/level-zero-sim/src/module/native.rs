//! The driver's "native binary": the source, sealed for one chip.
//!
//! It holds no machine code, so it stays valid on another CPU. Loading it is quick because of the disk cache.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Source;
use crate::chip::Chip;
use crate::error::{Result, failure};

impl Source {
    pub fn to_native(&self, chip: &Chip) -> Vec<u8> {
        let mut binary =
            borsh::to_vec(&(&self.spirv, &self.constants, self.large_buffers)).expect("modules are under 4 GiB");
        binary.extend(seal(&binary, chip));
        binary
    }

    /// A stale or damaged binary is no violation: trying it is the only way for an application to find out.
    pub fn from_native(binary: &[u8], chip: &Chip) -> Result<Self> {
        binary
            .split_last_chunk()
            .filter(|&(body, found)| *found == seal(body, chip))
            .and_then(|(body, _)| borsh::from_slice(body).ok())
            .map(|(spirv, constants, large_buffers)| Self { spirv, constants, large_buffers })
            .ok_or_else(|| {
                failure!(ZE_RESULT_ERROR_INVALID_NATIVE_BINARY, "this is no native binary for a simulated {}", chip.key)
            })
    }
}

fn seal(body: &[u8], chip: &Chip) -> [u8; 8] {
    xxh3_64_with_seed(body, chip.ip_version.into()).to_le_bytes()
}
