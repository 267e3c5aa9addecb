//! The memory that ggml allocates through our buffer types.

use super::{Device, OpenDevice};
use crate::driver::{ExternalBytes, PinnedMemory};
use crate::error::Result;
use crate::ggml::Location;
use crate::memory::Memory;
use std::{ops::Range, sync::Arc};

pub struct DeviceBuffer {
    pub device: Arc<OpenDevice>,
    range: Range<Location>,
}

impl DeviceBuffer {
    fn from(device: Arc<OpenDevice>, allocate: impl FnOnce(&mut Memory) -> Result<Range<Location>>) -> Result<Self> {
        Ok(Self { range: device.allocate(allocate)?, device })
    }

    pub fn new(device: &Device, size: u64) -> Result<Self> {
        Self::from(device.open()?, |memory| memory.allocate_buffer(size))
    }

    /// A buffer at the address of the application's own bytes.
    pub fn mapping(device: &Device, bytes: ExternalBytes) -> Result<Self> {
        Self::from(device.open()?, |memory| memory.map(bytes))
    }

    pub(super) fn scratch(device: &Arc<OpenDevice>, size: u64) -> Result<Self> {
        Self::from(device.clone(), |memory| memory.allocate(size))
    }

    pub fn base(&self) -> Location {
        self.range.start
    }

    pub fn size(&self) -> u64 {
        self.range.end - self.range.start
    }

    pub fn clear(&self, byte: u8) -> Result<()> {
        self.device.transfer(|memory| memory.clear(self.range.clone(), byte))
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        self.device.free(self.range.clone());
    }
}

/// Pinned host memory, which the CPU backend computes on and its device copies without staging.
pub struct HostBuffer {
    pub memory: Arc<PinnedMemory>,
    _device: Arc<OpenDevice>,
}

impl HostBuffer {
    pub fn new(device: &Device, size: u64) -> Result<Self> {
        let device = device.open()?;
        Ok(Self { memory: device.allocate_pinned(size)?, _device: device })
    }
}
