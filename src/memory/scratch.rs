//! Memory for our own use: from the device while that has room, and then from the host.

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
    _block: Block,
}

impl Area {
    fn of(block: Block) -> Option<Self> {
        Some(Self { span: block.span()?, _block: block })
    }
}

/// Every growth drops all plans, so sizes rise in steps, of at most a quarter.
fn with_headroom(size: u64) -> u64 {
    size.max(1).next_multiple_of((size.next_power_of_two() / 8).max(64 << 10))
}

impl Memory {
    pub(super) fn area(&mut self, purpose: Scratch, size: u64) -> Result<DeviceSpan> {
        if let Some(area) = self.areas.get(&purpose).filter(|area| area.span.size() >= size) {
            return Ok(area.span.part(0, size));
        }
        self.epoch += u64::from(self.areas.remove(&purpose).is_some());
        let on_host = match purpose {
            Scratch::Transfers => "the device's memory is full, so weights are reordered through host memory",
            _ => Self::SCRATCH_ON_HOST,
        };
        let area = self.take(with_headroom(size), on_host)?;
        let span = area.span.part(0, size);
        self.areas.insert(purpose, area);
        Ok(span)
    }

    const SCRATCH_ON_HOST: &str = "the device's memory is full, so scratch lies in host memory, which is slow";

    /// A buffer of our own, for tensors that the host does not know.
    pub fn allocate(&mut self, size: u64) -> Result<Range<Location>> {
        let area = self.take(size, Self::SCRATCH_ON_HOST)?;
        Ok(self.add_buffer(area.span.range().start, area.span, false, area))
    }

    /// A buffer for results that plans move out of the host's. Nothing if the device has no room for it.
    pub fn ring(&mut self, size: u64) -> Option<Range<Location>> {
        if self.ring.is_none() {
            let area = self.take_from_device(size).ok()??;
            self.ring = Some(self.add_buffer(area.span.range().start, area.span, false, area));
        }
        self.ring.clone()
    }

    pub(super) fn take_from_device(&mut self, size: u64) -> Result<Option<Area>> {
        // Intel's driver ties a list to mappings that it does not use, and growing may undo some of those.
        let held = self.gpu.allocated();
        let block = if_room(self.device_pool.take(size));
        self.epoch += u64::from(matches!(block, Ok(Some(_))) || self.gpu.allocated() != held);
        Ok(block?.and_then(Area::of))
    }

    fn take(&mut self, size: u64, on_host: &'static str) -> Result<Area> {
        let mut area = self.take_from_device(size)?;
        if area.is_none() && self.areas.remove(&Scratch::Transfers).is_some() {
            area = self.take_from_device(size)?;
        }
        if area.is_none() {
            area = if_room(self.pinned_pool.take(size))?.and_then(Area::of).inspect(|_| self.warn_once(on_host));
        }
        area.ok_or(Error::OutOfMemory { call: "taking scratch from the device, and then from the host," })
    }

    pub(super) fn warn_once(&mut self, text: &'static str) {
        if self.warnings.insert(text) {
            warn!("{text}");
        }
    }

    /// Gives the driver all memory that can be had again later.
    pub(super) fn give_back(&mut self) -> Result<()> {
        debug!("memory is short, so scratch is given back");
        self.areas.clear();
        self.layouts.gains.clear();
        if let Some(ring) = self.ring.take() {
            self.free(ring);
        }
        self.staging.release();
        self.epoch += 1;
        self.device_pool.trim()?;
        self.pinned_pool.trim()
    }
}
