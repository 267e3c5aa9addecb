//! Collects the calls of one graph.

use crate::driver::{Capabilities, DeviceSpan};
use crate::error::Result;
use crate::ggml::Tensor;
use crate::kernels::Call;
use crate::memory::Addresses;

pub struct Binder<'a> {
    pub(super) memory: &'a mut dyn Addresses,
    pub(super) device: Capabilities,
    /// The tensor whose quantized form is in the activations' scratch. Products that share an input share that too.
    pub(super) quantized: Option<Tensor>,
    calls: Vec<Call>,
}

impl<'a> Binder<'a> {
    pub fn new(memory: &'a mut dyn Addresses, device: Capabilities) -> Self {
        Self { memory, device, quantized: None, calls: Vec::new() }
    }

    pub fn into_calls(self) -> Vec<Call> {
        self.calls
    }

    pub(super) fn input(&mut self, tensor: &Tensor) -> Result<DeviceSpan> {
        self.memory.plain(tensor)
    }

    pub(super) fn optional(&mut self, tensor: &Option<Tensor>) -> Result<Option<DeviceSpan>> {
        tensor.map(|tensor| self.input(&tensor)).transpose()
    }

    pub(super) fn output(&mut self, tensor: &Tensor) -> Result<DeviceSpan> {
        self.quantized.take_if(|quantized| quantized.overlaps(tensor));
        self.memory.plain(tensor)
    }

    pub(super) fn push(&mut self, call: Call) -> Result<()> {
        self.calls.push(call);
        Ok(())
    }
}
