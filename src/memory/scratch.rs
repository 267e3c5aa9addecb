//! Memory for our own use: from the device while that has room, and then from host memory.

use super::pool::Block;
use super::{Memory, Scratch};
use crate::driver::DeviceSpan;
use crate::error::{Error, Result, if_room};
use crate::ggml::Location;
use std::ops::Range;
use tracing::{debug, warn};

/// A block that kernels can use.
pub(super) struct Area {
    pub span: DeviceSpan,
    /// In which it was taken.
    pub epoch: u64,
    _block: Block,
}

impl Area {
    fn of(block: Block, epoch: u64) -> Option<Self> {
        Some(Self { span: block.span()?, epoch, _block: block })
    }
}

/// Every growth drops the plans that use the area, so sizes rise in steps, of at most a quarter.
fn with_headroom(size: u64) -> u64 {
    size.max(1).next_multiple_of((size.next_power_of_two() / 8).max(64 << 10))
}

impl Memory {
    pub(super) fn area(&mut self, purpose: Scratch, size: u64) -> Result<DeviceSpan> {
        if let Some(area) = self.areas.get(&purpose).filter(|area| area.span.size() >= size) {
            return Ok(area.span.part(0, size));
        }
        if self.areas.remove(&purpose).is_some() {
            self.epoch += 1;
        }
        let host_warning = match purpose {
            Scratch::Transfers => "the device's memory is full, so weights are reordered through host memory",
            _ => Self::SCRATCH_ON_HOST,
        };
        let area = self.take(with_headroom(size), host_warning)?;
        let span = area.span.part(0, size);
        self.areas.insert(purpose, area);
        Ok(span)
    }

    /// Nothing for bytes that are no scratch.
    pub fn area_of(&self, span: DeviceSpan) -> Option<Scratch> {
        let found = self.areas.iter().find(|(_, area)| area.span.range().contains(&span.range().start));
        found.map(|(purpose, _)| *purpose)
    }

    const SCRATCH_ON_HOST: &str = "the device's memory is full, so scratch lies in host memory, which is slow";

    /// A buffer of our own, for tensors that ggml does not know.
    pub fn allocate(&mut self, size: u64) -> Result<Range<Location>> {
        let area = self.take(size, Self::SCRATCH_ON_HOST)?;
        Ok(self.add_buffer(area.span.range().start, area.span, false, area))
    }

    /// The buffer to which fusion moves small results, out of ggml's compute buffers. Nothing if the device has no room
    /// for it.
    pub fn ring(&mut self, size: u64) -> Option<Range<Location>> {
        if self.ring.is_none() {
            let Ok(Some(area)) = self.take_from_device(size) else { return None };
            self.ring = Some(self.add_buffer(area.span.range().start, area.span, false, area));
        }
        self.ring.clone()
    }

    pub(super) fn take_from_device(&mut self, size: u64) -> Result<Option<Area>> {
        // Intel's driver ties a command list even to mappings that it does not use. Growing the pool may unmap some, so
        // recordings are dropped then, even if the pool finds no room in the end.
        let held = self.gpu.allocated();
        let block = if_room(self.device_pool.take(size));
        if matches!(block, Ok(Some(_))) || self.gpu.allocated() != held {
            self.epoch += 1;
        }
        Ok(block?.and_then(|block| Area::of(block, self.epoch)))
    }

    fn take(&mut self, size: u64, host_warning: &'static str) -> Result<Area> {
        if let Some(area) = self.take_from_device(size)? {
            return Ok(area);
        }
        // No plan uses the area for transfers, so it can make room.
        if self.areas.remove(&Scratch::Transfers).is_some()
            && let Some(area) = self.take_from_device(size)?
        {
            return Ok(area);
        }
        let Some(area) = if_room(self.pinned_pool.take(size))?.and_then(|block| Area::of(block, self.epoch)) else {
            return Err(Error::OutOfMemory { call: "taking scratch from the device, and then from the host," });
        };
        self.warn_once(host_warning);
        Ok(area)
    }

    pub(super) fn warn_once(&mut self, text: &'static str) {
        if self.warnings.insert(text) {
            warn!("{text}");
        }
    }

    /// Frees all memory that can be allocated again when it is needed.
    pub(super) fn give_back(&mut self) -> Result<()> {
        debug!("memory is short, so scratch is given back");
        self.areas.clear();
        self.layouts.gains.clear();
        if let Some(ring) = self.ring.take() {
            self.free(ring);
        }
        self.staging.release();
        self.note_change_of_tensors();
        self.device_pool.trim()?;
        self.pinned_pool.trim()
    }
}
