//! Collects the calls of one graph, and remembers what scratch holds for products: converted inputs and sorted ids.

use super::is_wide;
use crate::driver::{DeviceProfile, DeviceSpan};
use crate::error::{Error, Result};
use crate::ggml::{Location, Tensor, Type};
use crate::kernels::{Call, Constant, Extent, Kernel};
use crate::memory::{Addresses, Scratch};
use std::ops::Range;

/// `Activation` in `spirv/activation.h`: 32 values in 48 bytes.
pub const UNIT_VALUES: u64 = 32;
const UNIT_BYTES: u64 = 48;
const MOST_CALLS: usize = 1 << 18;

/// What a product's input is converted to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Quantized,
    Halves { kind: Type, run: u64, is_sorted: bool },
}

pub struct Binder<'a> {
    pub(super) memory: &'a mut dyn Addresses,
    pub(super) device: DeviceProfile,
    /// Whether a product will want the current operation's result quantized.
    pub(super) feeds_product: bool,
    /// The bytes that the current operation has asked to write.
    pub(super) written: Vec<Range<Location>>,
    /// What each of two scratch areas holds, the one used last first. A kernel may read one and write the other.
    converted: [(Scratch, Option<(Tensor, Form)>); 2],
    /// The ids that were sorted last, for how many experts, into tiles of how many columns.
    sorted: Option<(Tensor, u64, u64)>,
    calls: Vec<Call>,
}

/// Packed tensors with the same bytes have the same quantized form, whatever their shapes.
fn canonical(tensor: &Tensor) -> Tensor {
    match tensor.is_packed() {
        true => Tensor::packed(tensor.kind, [tensor.elements(), 1, 1, 1], tensor.location),
        false => *tensor,
    }
}

impl<'a> Binder<'a> {
    pub fn new(memory: &'a mut dyn Addresses, device: DeviceProfile) -> Self {
        let converted = [(Scratch::Activations, None), (Scratch::OtherActivations, None)];
        Self { memory, device, feeds_product: false, written: Vec::new(), converted, sorted: None, calls: Vec::new() }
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
        for (_, held) in &mut self.converted {
            held.take_if(|(held, _)| held.overlaps(tensor));
        }
        self.sorted.take_if(|(ids, ..)| ids.overlaps(tensor));
        self.written.push(tensor.range());
        self.memory.plain(tensor)
    }

    /// The area for a tensor's converted form, and whether that is there already.
    pub(super) fn area_for(&mut self, tensor: &Tensor, form: Form, bytes: u64) -> Result<(DeviceSpan, bool)> {
        let wanted = Some((*tensor, form));
        if self.converted[0].1 != wanted {
            self.converted.swap(0, 1);
        }
        let (area, held) = &mut self.converted[0];
        let is_there = std::mem::replace(held, wanted) == wanted;
        Ok((self.memory.scratch(*area, bytes)?, is_there))
    }

    fn quantized_area(&mut self, tensor: &Tensor) -> Result<(DeviceSpan, bool)> {
        self.area_for(&canonical(tensor), Form::Quantized, tensor.elements() / UNIT_VALUES * UNIT_BYTES)
    }

    /// Whether the caller must sort these ids now. Inputs in an earlier order are then of no more use.
    pub(super) fn needs_sorting(&mut self, ids: Tensor, experts: u64, tile_columns: u64) -> bool {
        let is_new = self.sorted.replace((ids, experts, tile_columns)) != self.sorted;
        for (_, held) in &mut self.converted {
            held.take_if(|(_, form)| is_new && matches!(form, Form::Halves { is_sorted: true, .. }));
        }
        is_new
    }

    /// A product's input as `Activation`s, with their strides. It is quantized now unless it has been.
    pub(super) fn quantized(&mut self, input: &Tensor) -> Result<(DeviceSpan, [u64; 4])> {
        let (activations, is_there) = self.quantized_area(input)?;
        if !is_there {
            let call = Call::new(Kernel::Quantize)
                .constant(Constant::SourceType, input.kind.0)
                .constant(Constant::SourceWide, is_wide(input, 4))
                .strided(self.input(input)?, input.strides)
                .over(Extent::in_runs(input.shape, 4))
                .pointer(activations);
            self.push(call)?;
        }
        let [length, columns, inner, _] = input.shape;
        let column = length / UNIT_VALUES * UNIT_BYTES;
        Ok((activations, [UNIT_BYTES, column, column * columns, column * columns * inner]))
    }

    /// Where the kernel that computes `result` must also write its quantized form, if that is wanted and its rows
    /// are whole activations. Comes after `output`.
    pub(super) fn quantized_output(&mut self, result: &Tensor) -> Result<Option<DeviceSpan>> {
        let is_wanted = self.feeds_product && result.is_packed() && result.shape[0].is_multiple_of(UNIT_VALUES);
        is_wanted.then(|| Ok(self.quantized_area(result)?.0)).transpose()
    }

    pub(super) fn push(&mut self, call: Call) -> Result<()> {
        // A few bytes with strides of zero can describe work whose launches would fill the host's memory.
        if self.calls.len() == MOST_CALLS {
            return Err(Error::Invalid(format!("the graph needs more than {MOST_CALLS} launches")));
        }
        self.calls.push(call);
        Ok(())
    }
}
