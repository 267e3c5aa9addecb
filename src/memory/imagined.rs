//! Memory for graphs that are planned only to learn their variants. It has the weights' layouts, and touches no device.

use super::layouts::Layouts;
use super::{Addresses, Memory, RowGains, Scratch, Weights};
use crate::driver::DeviceSpan;
use crate::error::Result;
use crate::ggml::{Location, Tensor};
use crate::kernels::Call;
use std::ops::Range;

/// Scratch lies in slots of this size, among the addresses that x86-64 lacks.
const SLOT_BYTES: u64 = 1 << 44;
const FIRST_SLOT: Location = 1 << 62;

pub struct ImaginedMemory {
    layouts: Layouts,
    pub ring: Option<Range<Location>>,
    /// What real memory would have launched by itself.
    pub own_calls: Vec<Call>,
}

impl Memory {
    pub fn imagined(&self) -> ImaginedMemory {
        ImaginedMemory { layouts: self.layouts.without_gains(), ring: self.ring.clone(), own_calls: Vec::new() }
    }
}

fn slot(index: u64, size: u64) -> DeviceSpan {
    let start = FIRST_SLOT + index * SLOT_BYTES;
    DeviceSpan::imagined(start..start + size)
}

impl Addresses for ImaginedMemory {
    fn plain(&mut self, tensor: &Tensor) -> Result<DeviceSpan> {
        Ok(DeviceSpan::imagined(tensor.range()))
    }

    fn weights(&mut self, tensor: &Tensor) -> Result<Weights> {
        Ok(Weights::reordered(*tensor, self.plain(tensor)?, self.layouts.reordered_rows(tensor)))
    }

    /// A graph with the same weights has run, so all that may be reordered is.
    fn weights_for_matmul(&mut self, tensor: &Tensor) -> Result<Weights> {
        self.weights(tensor)
    }

    fn kept_gains(&mut self, view: &Tensor) -> Result<Option<RowGains>> {
        let Some(whole) = self.layouts.keeper_of_gains(view) else { return Ok(None) };
        let gains = slot(0, whole.rows());
        self.own_calls.push(self.layouts.measure_gains(&whole, DeviceSpan::imagined(whole.range()), gains));
        Ok(Some(RowGains::of_view(view, &whole, gains)))
    }

    fn scratch(&mut self, area: Scratch, size: u64) -> Result<DeviceSpan> {
        Ok(slot(area as u64 + 1, size))
    }
}
