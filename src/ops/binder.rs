//! Collects the calls of one graph, and gives them the memory that they take as arguments.

use super::conversions::{Conversions, Converted, F16Form, Form};
use super::{is_vectorizable, vector_strides};
use crate::driver::{DeviceProfile, DeviceSpan};
use crate::error::{Error, Result};
use crate::ggml::{Location, Tensor, Type};
use crate::kernels::kernel::q8_1::{Q8_1_BYTES, Q8_1_TILE_COLUMNS, Q8_1_VALUES};
use crate::kernels::kernel::src1_f16::STAGE_VALUES;
use crate::kernels::kernel::{OptionalStrided, QuantizedOutput, Strided};
use crate::kernels::{Call, Extent, Grid, Launcher, kernel};
use crate::memory::{Addresses, Scratch};
use std::{fmt, ops::Range};

const MAX_CALLS: usize = 1 << 18;
/// A tile on the matrix units loads whole cache lines past the last column, and stores nothing that it makes of them.
const OVERRUN_BYTES: u64 = kernel::mul_mat_xmx::MAX_COLUMNS * 64;

pub(super) const NOT_QUANTIZED: QuantizedOutput = QuantizedOutput { data: None, column_blocks: 0 };

/// A result that is written in Q8_1 too.
#[derive(Clone, Copy)]
pub struct QuantizedResult {
    pub tensor: Tensor,
    pub blocks: DeviceSpan,
    /// See [`Form::Q8_1`].
    pub column_blocks: u64,
}

#[derive(Clone, Copy)]
pub(super) struct F16Area {
    /// For each column, the inverse of its gain. The span goes on over the values.
    pub scales: DeviceSpan,
    pub values: DeviceSpan,
    pub column_bytes: u64,
}

pub struct Binder<'a> {
    pub(super) memory: &'a mut dyn Addresses,
    pub(super) device: DeviceProfile,
    /// Whether the calls are only looked at, and so need no tiles for the tuner.
    pub(super) is_trial: bool,
    /// The current operation's results that a matmul will want converted.
    pub(super) wanted: Vec<Converted>,
    /// Where the current operation has said that a kernel may write what it reads.
    pub(super) overwrites: Vec<Overwrite>,
    /// What [`Self::borrowed`] has given the current operation.
    pub(super) borrowed: Vec<DeviceSpan>,
    /// The bytes outside scratch that the current operation's kernels have declared as written.
    pub(super) written: Vec<Range<Location>>,
    pub(super) conversions: Conversions,
    /// The area that [`Self::quantized_output`] or [`Self::f16_output`] gave last.
    converted_result: Option<DeviceSpan>,
    quantized_results: Vec<QuantizedResult>,
    scratch_ranges: Vec<Range<Location>>,
    /// The tensors whose address on the device is not where ggml has them, as in a copy of a mapped file.
    displaced: Vec<(DeviceSpan, Location)>,
    calls: Vec<Call>,
}

/// Two arguments of a launch that may share bytes. Fusion refuses a step in which any others do.
#[derive(Clone, Copy)]
pub(super) struct Overwrite {
    pub read: DeviceSpan,
    pub written: DeviceSpan,
    /// Whether that holds only if the same coordinates lead to the same bytes in both.
    pub needs_same_view: bool,
}

impl<'a> Binder<'a> {
    pub fn new(memory: &'a mut dyn Addresses, device: DeviceProfile) -> Self {
        Self {
            memory,
            device,
            is_trial: false,
            wanted: Vec::new(),
            overwrites: Vec::new(),
            borrowed: Vec::new(),
            written: Vec::new(),
            conversions: Conversions::new(),
            converted_result: None,
            quantized_results: Vec::new(),
            scratch_ranges: Vec::new(),
            displaced: Vec::new(),
            calls: Vec::new(),
        }
    }

    pub fn into_calls(self) -> Vec<Call> {
        self.calls
    }

    pub fn calls(&self) -> &[Call] {
        &self.calls
    }

    pub(super) fn calls_mut(&mut self) -> &mut [Call] {
        &mut self.calls
    }

    /// The results that were bound to be written in Q8_1 too, and where. Each is given once.
    pub fn take_quantized_results(&mut self) -> Vec<QuantizedResult> {
        std::mem::take(&mut self.quantized_results)
    }

    /// The tensor's bytes, in ggml's layout. Whether a launch reads or writes them is for its kernel to declare.
    pub(super) fn span(&mut self, tensor: &Tensor) -> Result<DeviceSpan> {
        let span = self.memory.plain(tensor)?;
        if span.range().start != tensor.location {
            self.displaced.push((span, tensor.location));
        }
        Ok(span)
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

    /// Says that the kernel is done with each element of `read` by the time that it writes the same one of `written`.
    pub(super) fn works_in_place(&mut self, read: DeviceSpan, written: DeviceSpan) {
        self.note(Overwrite { read, written, needs_same_view: true });
    }

    /// Says that the kernel is done with whatever bytes these two share by the time that it writes them.
    pub(super) fn may_overwrite(&mut self, read: DeviceSpan, written: DeviceSpan) {
        self.note(Overwrite { read, written, needs_same_view: false });
    }

    fn note(&mut self, overwrite: Overwrite) {
        if self.is_trial {
            self.overwrites.push(overwrite);
        }
    }

    /// See [`Launcher::launch_tunable`].
    pub(super) fn tunable<K>(&self, arguments: K, shape: impl fmt::Display, tiles: &[(K::Consts, Grid)]) -> Call
    where
        K: Launcher<Grid = Grid>,
    {
        arguments.launch_tunable(shape, if self.is_trial { &tiles[..1] } else { tiles })
    }

    /// Bytes of one of the scratch areas, which every step may overwrite.
    pub(super) fn scratch(&mut self, area: Scratch, bytes: u64) -> Result<DeviceSpan> {
        let span = self.memory.scratch(area, bytes)?;
        if !self.is_scratch(span) {
            self.scratch_ranges.push(span.range());
        }
        Ok(span)
    }

    /// Bytes of a result that a fused step does not store, as its scratch. It must write them before it reads them.
    pub(super) fn borrowed(&mut self, part: &Tensor) -> Result<DeviceSpan> {
        let span = self.span(part)?;
        if self.is_trial {
            self.borrowed.push(span);
        }
        Ok(span)
    }

    fn is_scratch(&self, span: DeviceSpan) -> bool {
        self.scratch_ranges.iter().any(|scratch| contains(scratch, span))
    }

    /// Where ggml has the bytes of a span that lies in a tensor.
    fn locations_of(&self, span: DeviceSpan) -> Range<Location> {
        let start = match self.displaced.iter().rfind(|(tensor, _)| contains(&tensor.range(), span)) {
            Some((tensor, location)) => location + (span.range().start - tensor.range().start),
            None => span.range().start,
        };
        start..start + span.size()
    }

    /// The scratch for a tensor's converted form, and whether that is there already.
    fn area_for(&mut self, tensor: Tensor, form: Form, bytes: u64) -> Result<(DeviceSpan, bool)> {
        let (area, is_there) = self.conversions.claim(Converted { tensor, form });
        Ok((self.scratch(area, bytes)?, is_there))
    }

    fn quantized_area(&mut self, tensor: &Tensor, column_blocks: u64) -> Result<(DeviceSpan, bool)> {
        self.area_for(q8_1_key(tensor), Form::Q8_1 { column_blocks }, q8_1_bytes(tensor, column_blocks))
    }

    /// The src1 of a MUL_MAT or MUL_MAT_ID as blocks of `spirv/quant/q8_1.h`, with their strides. It is quantized now
    /// unless it has been. See [`Form::Q8_1`].
    pub(super) fn quantized(&mut self, src1: &Tensor, column_blocks: u64) -> Result<Strided> {
        let (blocks, is_there) = self.quantized_area(src1, column_blocks)?;
        if !is_there {
            let (extent, dst_q8_1) =
                (Extent::in_vectors(src1.shape, 4), QuantizedOutput { data: Some(blocks), column_blocks });
            let arguments = kernel::QuantizeQ8_1 { src: self.strided(src1)?, extent, dst_q8_1 };
            let consts = kernel::QuantizeQ8_1Consts { src_type: src1.kind, vectorized: is_vectorizable(src1, 4) };
            self.push(arguments.launch(consts, Grid::of_items(extent.count())))?;
        }
        let [length, n_columns, inner, _] = src1.shape;
        let column_bytes = length / Q8_1_VALUES * Q8_1_BYTES;
        let matrix_bytes = column_bytes * n_columns;
        Ok(Strided { data: blocks, strides: [Q8_1_BYTES, column_bytes, matrix_bytes, matrix_bytes * inner] })
    }

    /// The `column_blocks` of the first [`Form::Q8_1`] in which a matmul will want the result, if it can be written so.
    pub(super) fn wanted_q8_1_form(&self, result: &Tensor) -> Option<u64> {
        let are_whole_blocks = result.is_contiguous() && result.shape[0].is_multiple_of(Q8_1_VALUES);
        let wanted = self.wanted.iter().find_map(|wanted| match wanted.form {
            Form::Q8_1 { column_blocks } if wanted.tensor.has_same_elements(result) => Some(column_blocks),
            _ => None,
        });
        wanted.filter(|_| are_whole_blocks && result.kind == Type::F32)
    }

    /// Where the kernel that computes `result` must also write its quantized form, if that is wanted and its rows
    /// are whole blocks. The launches that get it must be pushed before anything else is converted.
    pub(super) fn quantized_output(&mut self, result: &Tensor) -> Result<QuantizedOutput> {
        let Some(column_blocks) = self.wanted_q8_1_form(result) else { return Ok(NOT_QUANTIZED) };
        self.conversions.invalidate(&result.range());
        let (blocks, _) = self.quantized_area(result, column_blocks)?;
        self.converted_result = Some(blocks);
        self.quantized_results.push(QuantizedResult { tensor: *result, blocks, column_blocks });
        Ok(QuantizedOutput { data: Some(blocks), column_blocks })
    }

    /// Binds and pushes a launch with a second result. `bind` is given the area for its blocks, if they are wanted.
    pub(super) fn push_with_second_result(
        &mut self,
        result: &Tensor,
        bind: impl FnOnce(&mut Self, Option<DeviceSpan>) -> Result<Call>,
    ) -> Result<()> {
        // The launch must not find its own source in that area.
        self.conversions.set_second_result(None);
        let is_wanted = self.wanted_q8_1_form(result) == Some(0);
        let area = is_wanted.then(|| self.scratch(Scratch::SharedActivations, q8_1_bytes(result, 0))).transpose()?;
        let call = bind(self, area)?;
        self.push(call)?;
        if let Some(area) = area {
            self.conversions
                .set_second_result(Some(Converted { tensor: q8_1_key(result), form: Form::Q8_1 { column_blocks: 0 } }));
            self.quantized_results.push(QuantizedResult { tensor: *result, blocks: area, column_blocks: 0 });
        }
        Ok(())
    }

    /// The scratch for `n_columns` of this length in an [`F16Form`], and whether they are there already.
    pub(super) fn f16_area(&mut self, src1: Tensor, form: F16Form, n_columns: u64) -> Result<(F16Area, bool)> {
        let scale_bytes = (4 * n_columns).next_multiple_of(128);
        let column_bytes = 2 * src1.shape[0].next_multiple_of(STAGE_VALUES);
        let bytes = scale_bytes + n_columns * column_bytes + OVERRUN_BYTES;
        let (scales, is_there) = self.area_for(src1, Form::F16(form), bytes)?;
        Ok((F16Area { scales, values: scales.after(scale_bytes), column_bytes }, is_there))
    }

    /// The form in which the matrix units will want a result whose rows are their columns.
    pub(super) fn wanted_f16_form(&self, result: &Tensor) -> Option<(Tensor, F16Form)> {
        self.wanted.iter().find_map(|&Converted { tensor, form }| match form {
            Form::F16(form) if tensor.has_same_elements(result) && tensor.shape[0] == result.shape[0] => {
                Some((tensor, form))
            }
            _ => None,
        })
    }

    /// As [`Self::quantized_output`], for the matrix units.
    pub(super) fn f16_output(&mut self, result: &Tensor) -> Result<Option<(F16Area, F16Form)>> {
        let Some((src1, form)) = self.wanted_f16_form(result) else { return Ok(None) };
        self.conversions.invalidate(&result.range());
        let (area, _) = self.f16_area(src1, form, src1.rows())?;
        self.converted_result = Some(area.scales);
        Ok(Some((area, form)))
    }

    pub(super) fn push(&mut self, call: Call) -> Result<()> {
        // A few bytes with strides of zero can describe work whose launches would fill all memory.
        if self.calls.len() == MAX_CALLS {
            return Err(Error::Invalid(format!("the graph needs more than {MAX_CALLS} launches")));
        }
        let writes_converted_result = call.written_spans().any(|span| Some(span) == self.converted_result);
        for span in call.written_spans() {
            if self.is_scratch(span) {
                continue;
            }
            let bytes = self.locations_of(span);
            if writes_converted_result {
                self.conversions.invalidate_all_but_newest(&bytes);
            } else {
                self.conversions.invalidate(&bytes);
            }
            self.written.push(bytes);
        }
        self.calls.push(call);
        Ok(())
    }
}

/// Contiguous tensors with the same bytes have the same quantized form, whatever their shapes.
fn q8_1_key(tensor: &Tensor) -> Tensor {
    let flat = Tensor::contiguous(tensor.kind, [tensor.elements(), 1, 1, 1], tensor.location);
    if tensor.is_contiguous() { flat } else { *tensor }
}

fn q8_1_bytes(tensor: &Tensor, column_blocks: u64) -> u64 {
    (tensor.elements() / Q8_1_VALUES).next_multiple_of((Q8_1_TILE_COLUMNS * column_blocks).max(1)) * Q8_1_BYTES
}

fn contains(addresses: &Range<u64>, span: DeviceSpan) -> bool {
    addresses.start <= span.range().start && span.range().end <= addresses.end
}
