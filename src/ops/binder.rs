//! Collects the calls of one graph, and remembers what scratch holds for products: converted inputs and sorted ids.

use super::{is_vectorizable, vector_strides};
use crate::driver::{DeviceProfile, DeviceSpan};
use crate::error::{Error, Result};
use crate::ggml::{Location, Tensor, Type};
use crate::kernels::kernel::q8_1::{Q8_1_BYTES, Q8_1_VALUES};
use crate::kernels::kernel::{OptionalStrided, Strided};
use crate::kernels::{Call, Extent, Grid, Launcher, kernel};
use crate::memory::{Addresses, Scratch};
use std::ops::Range;

const MOST_CALLS: usize = 1 << 18;

/// What a product's input is converted to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Quantized,
    F16 { kind: Type, lane_values: u64, is_sorted: bool },
}

pub struct Binder<'a> {
    pub(super) memory: &'a mut dyn Addresses,
    pub(super) device: DeviceProfile,
    /// Whether a product will want the current operation's result quantized.
    pub(super) feeds_matmul: bool,
    /// The bytes that the current operation writes.
    pub(super) written: Vec<Range<Location>>,
    /// What each of two scratch areas holds, the one used last first. A kernel may read one and write the other.
    converted: [(Scratch, Option<(Tensor, Form)>); 2],
    /// The ids that were sorted last, for how many experts, into tiles of how many columns.
    sorted: Option<(Tensor, u64, u64)>,
    /// What [`Self::quantized_output`] gave last.
    quantized_result: Option<DeviceSpan>,
    scratch_ranges: Vec<Range<Location>>,
    calls: Vec<Call>,
}

/// Contiguous tensors with the same bytes have the same quantized form, whatever their shapes.
fn canonical(tensor: &Tensor) -> Tensor {
    match tensor.is_contiguous() {
        true => Tensor::contiguous(tensor.kind, [tensor.elements(), 1, 1, 1], tensor.location),
        false => *tensor,
    }
}

impl<'a> Binder<'a> {
    pub fn new(memory: &'a mut dyn Addresses, device: DeviceProfile) -> Self {
        let converted = [(Scratch::Activations, None), (Scratch::OtherActivations, None)];
        Self {
            memory,
            device,
            feeds_matmul: false,
            written: Vec::new(),
            converted,
            sorted: None,
            quantized_result: None,
            scratch_ranges: Vec::new(),
            calls: Vec::new(),
        }
    }

    pub fn into_calls(self) -> Vec<Call> {
        self.calls
    }

    /// The tensor's bytes, in ggml's layout. Whether a launch reads or writes them is for its kernel to declare.
    pub(super) fn span(&mut self, tensor: &Tensor) -> Result<DeviceSpan> {
        self.memory.plain(tensor)
    }

    pub(super) fn optional_span(&mut self, tensor: &Option<Tensor>) -> Result<Option<DeviceSpan>> {
        tensor.map(|tensor| self.span(&tensor)).transpose()
    }

    /// For a parameter that is declared with `SRC`, `INPLACE_SRC` or `DST`.
    pub(super) fn strided(&mut self, tensor: &Tensor) -> Result<Strided> {
        self.strided_in_vectors(tensor, 1)
    }

    /// The same for a kernel that counts dimension 0 in vectors of `width` elements.
    pub(super) fn strided_in_vectors(&mut self, tensor: &Tensor, width: u64) -> Result<Strided> {
        Ok(Strided { data: self.span(tensor)?, strides: vector_strides(tensor, width) })
    }

    pub(super) fn optional_strided(&mut self, tensor: &Option<Tensor>) -> Result<OptionalStrided> {
        self.optional_strided_in_vectors(tensor, 1)
    }

    pub(super) fn optional_strided_in_vectors(
        &mut self,
        tensor: &Option<Tensor>,
        width: u64,
    ) -> Result<OptionalStrided> {
        let strides = tensor.map_or([0; 4], |tensor| vector_strides(&tensor, width));
        Ok(OptionalStrided { data: self.optional_span(tensor)?, strides })
    }

    /// Bytes of one of the scratch areas, which every step may overwrite.
    pub(super) fn scratch(&mut self, area: Scratch, bytes: u64) -> Result<DeviceSpan> {
        let span = self.memory.scratch(area, bytes)?;
        if !self.is_scratch(span) {
            self.scratch_ranges.push(span.range());
        }
        Ok(span)
    }

    fn is_scratch(&self, span: DeviceSpan) -> bool {
        let Range { start, end } = span.range();
        self.scratch_ranges.iter().any(|scratch| scratch.start <= start && end <= scratch.end)
    }

    /// Forgets what was made from these bytes, which are about to change.
    pub(super) fn invalidate(&mut self, bytes: &Range<Location>) {
        let overlaps = |tensor: &Tensor| tensor.range().start < bytes.end && bytes.start < tensor.range().end;
        for (_, held) in &mut self.converted {
            held.take_if(|(held, _)| overlaps(held));
        }
        self.sorted.take_if(|(ids, ..)| overlaps(ids));
    }

    // Legacy.
    pub(super) fn input(&mut self, tensor: &Tensor) -> Result<DeviceSpan> {
        self.memory.plain(tensor)
    }

    // Legacy.
    pub(super) fn optional(&mut self, tensor: &Option<Tensor>) -> Result<Option<DeviceSpan>> {
        self.optional_span(tensor)
    }

    // Legacy.
    pub(super) fn output(&mut self, tensor: &Tensor) -> Result<DeviceSpan> {
        self.invalidate(&tensor.range());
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
        let area = *area;
        Ok((self.scratch(area, bytes)?, is_there))
    }

    fn quantized_area(&mut self, tensor: &Tensor) -> Result<(DeviceSpan, bool)> {
        self.area_for(&canonical(tensor), Form::Quantized, tensor.elements() / Q8_1_VALUES * Q8_1_BYTES)
    }

    /// Whether the caller must sort these ids now. Inputs in an earlier order are then of no more use.
    pub(super) fn needs_sorting(&mut self, ids: Tensor, experts: u64, tile_columns: u64) -> bool {
        let is_new = self.sorted.replace((ids, experts, tile_columns)) != self.sorted;
        for (_, held) in &mut self.converted {
            held.take_if(|(_, form)| is_new && matches!(form, Form::F16 { is_sorted: true, .. }));
        }
        is_new
    }

    /// The src1 of a MUL_MAT or MUL_MAT_ID as blocks of `spirv/quant/q8_1.h`, with their strides. It is quantized now
    /// unless it has been.
    pub(super) fn quantized(&mut self, src1: &Tensor) -> Result<Strided> {
        let (blocks, is_there) = self.quantized_area(src1)?;
        if !is_there {
            let extent = Extent::in_vectors(src1.shape, 4);
            let arguments = kernel::QuantizeQ81 { src: self.strided(src1)?, extent, dst: blocks };
            let consts = kernel::QuantizeQ81Consts { src_type: src1.kind, vectorized: is_vectorizable(src1, 4) };
            self.push(arguments.launch(consts, Grid::of_items(extent.count())))?;
        }
        let [length, n_columns, inner, _] = src1.shape;
        let column_bytes = length / Q8_1_VALUES * Q8_1_BYTES;
        let matrix_bytes = column_bytes * n_columns;
        Ok(Strided { data: blocks, strides: [Q8_1_BYTES, column_bytes, matrix_bytes, matrix_bytes * inner] })
    }

    /// Where the kernel that computes `result` must also write its quantized form, if that is wanted and its rows
    /// are whole blocks. The launches that get it must be pushed before anything else is converted.
    pub(super) fn quantized_output(&mut self, result: &Tensor) -> Result<Option<DeviceSpan>> {
        let is_wanted = self.feeds_matmul && result.is_contiguous() && result.shape[0].is_multiple_of(Q8_1_VALUES);
        if !is_wanted {
            return Ok(None);
        }
        self.invalidate(&result.range());
        let (area, _) = self.quantized_area(result)?;
        self.quantized_result = Some(area);
        Ok(Some(area))
    }

    pub(super) fn push(&mut self, call: Call) -> Result<()> {
        // A few bytes with strides of zero can describe work whose launches would fill the host's memory.
        if self.calls.len() == MOST_CALLS {
            return Err(Error::Invalid(format!("the graph needs more than {MOST_CALLS} launches")));
        }
        if !call.is_legacy {
            self.note_writes(&call);
        }
        self.calls.push(call);
        Ok(())
    }

    fn note_writes(&mut self, call: &Call) {
        // A launch that writes a result in both forms leaves the quantized one valid.
        let writes_both_forms = call.written_spans().any(|span| Some(span) == self.quantized_result);
        let newest = self.converted[0];
        for span in call.written_spans() {
            if !self.is_scratch(span) {
                self.invalidate(&span.range());
                self.written.push(span.range());
            }
        }
        if writes_both_forms {
            self.converted[0] = newest;
        }
    }
}
