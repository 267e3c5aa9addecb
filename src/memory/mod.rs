//! One device's memory: its buffers, the layouts of the weights in them, scratch space and transfers.
//!
//! A tensor's [`Location`] is only a number. The one way from it to a [`DeviceSpan`] leads through [`Memory::resolve`],
//! which restores ggml's layout, or through [`Addresses::weights`], whose result carries its layout into the kernel.

#![deny(unsafe_code)]

mod copiers;
mod gains;
mod imagined;
mod layouts;
mod peek;
mod pool;
mod reorder_proof;
mod scratch;
#[allow(unsafe_code)]
mod staging;
mod transfer;
mod weights;

pub use gains::RowGains;
pub use imagined::ImaginedMemory;
pub use staging::Download;
pub use transfer::Rows;
pub use weights::{WeightPart, Weights};

use crate::config;
use crate::driver::{DeviceSpan, ExternalBytes, Gpu};
use crate::error::{Error, Result, if_room};
use crate::ggml::{Location, Node, Tensor};
use crate::kernels::Library;
use layouts::Layouts;
use pool::{Pool, Source};
use staging::Staging;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;
use tracing::warn;

/// Scratch areas that are in use at the same time. Each is as large as its largest use so far.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scratch {
    /// Matmuls' quantized inputs.
    Activations,
    OtherActivations,
    /// That of a shared expert's down matmul, beside the other experts'.
    SharedActivations,
    /// What one kernel of an op hands to the next.
    Partials,
    /// A convolution's patches, on their way to the matrix units.
    Patches,
    /// The gains of weights that may change, on their way to the matrix units.
    Gains,
    /// The coefficients of a delta net's chunks.
    Coefficients,
    /// Tokens, sorted by expert.
    Routing,
    /// Layout changes and strided transfers, which happen outside plans.
    Transfers,
}

/// What an op needs to turn its tensors into kernel arguments.
pub trait Addresses {
    /// The tensor's bytes, in ggml's layout, to read or to write.
    fn plain(&mut self, tensor: &Tensor) -> Result<DeviceSpan>;
    /// The tensor as it is laid out now, for a kernel that can read either layout.
    fn weights(&mut self, tensor: &Tensor) -> Result<Weights>;
    /// The same, after reordering the tensor if it may be.
    fn weights_for_matmul(&mut self, tensor: &Tensor) -> Result<Weights>;
    /// The gains of a tensor's rows, if they need not be found anew for each graph.
    fn kept_gains(&mut self, tensor: &Tensor) -> Result<Option<RowGains>>;
    fn scratch(&mut self, area: Scratch, size: u64) -> Result<DeviceSpan>;
}

struct Buffer {
    span: DeviceSpan,
    /// The application's own pages, which may belong to a file and must only be read.
    is_imported: bool,
    _owner: Box<dyn Send>,
}

pub struct Memory {
    pub kernels: Library,
    gpu: Gpu,
    buffers: BTreeMap<Location, Buffer>,
    /// See [`Self::ring`].
    ring: Option<Range<Location>>,
    layouts: Layouts,
    areas: BTreeMap<Scratch, scratch::Area>,
    staging: Staging,
    device_pool: Pool,
    pinned_pool: Pool,
    copiers: copiers::Copiers,
    warnings: HashSet<&'static str>,
    epoch: u64,
    /// The last epoch that began with a change to a buffer or a layout, rather than to scratch.
    tensors_epoch: u64,
}

impl Memory {
    pub fn new(gpu: Gpu, kernels: Library) -> Self {
        let device_source = if config::get().virtual_memory { Source::Virtual } else { Source::Plain };
        Self {
            kernels,
            buffers: BTreeMap::new(),
            ring: None,
            layouts: Layouts::default(),
            areas: BTreeMap::new(),
            staging: Staging::new(gpu.clone()),
            device_pool: Pool::new(gpu.clone(), device_source),
            pinned_pool: Pool::new(gpu.clone(), Source::Pinned),
            copiers: copiers::Copiers::default(),
            warnings: HashSet::new(),
            epoch: 0,
            tensors_epoch: 0,
            gpu,
        }
    }

    /// Changes whenever an address or a layout that was handed out may have become wrong.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    fn note_change_of_tensors(&mut self) {
        self.epoch += 1;
        self.tensors_epoch = self.epoch;
    }

    /// Whether launches that were bound in that epoch, and use these areas of scratch, are still right.
    pub fn is_unchanged_since(&self, epoch: u64, areas: &BTreeSet<Scratch>) -> bool {
        self.tensors_epoch <= epoch
            && areas.iter().all(|purpose| self.areas.get(purpose).is_some_and(|area| area.epoch <= epoch))
    }

    fn add_buffer(
        &mut self,
        start: Location,
        span: DeviceSpan,
        is_imported: bool,
        owner: impl Send + 'static,
    ) -> Range<Location> {
        self.buffers.insert(start, Buffer { span, is_imported, _owner: Box::new(owner) });
        start..start + span.size()
    }

    /// If the first attempt finds no room, the pools give back what they hold.
    pub fn under_pressure<T>(&mut self, allocate: impl Fn(&Gpu) -> Result<T>) -> Result<T> {
        if let Some(allocated) = if_room(allocate(&self.gpu))? {
            return Ok(allocated);
        }
        self.give_back()?;
        allocate(&self.gpu)
    }

    /// A buffer that ggml asked for.
    pub fn allocate_buffer(&mut self, size: u64) -> Result<Range<Location>> {
        let allocation = self.under_pressure(|gpu| gpu.allocate_buffer(size))?;
        Ok(self.add_buffer(allocation.span().range().start, allocation.span(), false, allocation))
    }

    /// A buffer whose locations are the addresses of the application's own bytes. llama.cpp gives up if this fails, so
    /// where the driver cannot import the pages, the buffer holds a copy of them.
    pub fn map(&mut self, external: ExternalBytes) -> Result<Range<Location>> {
        let (start, offset, size) = (external.address(), external.offset_in_page(), external.bytes().len() as u64);
        match self.gpu.import(external) {
            Ok(pages) => Ok(self.add_buffer(start, pages.span().part(offset, size), true, pages)),
            Err(error) => {
                warn!("mapped weights are copied after all: {error}");
                let copy = self.under_pressure(|gpu| gpu.allocate_buffer(offset + size))?;
                let range = self.add_buffer(start, copy.span().part(offset, size), false, copy);
                self.write(Rows::single(start, size), external.bytes()).inspect_err(|_| self.free(range.clone()))?;
                Ok(range)
            }
        }
    }

    pub fn free(&mut self, buffer: Range<Location>) {
        self.layouts.forget(&buffer);
        self.buffers.remove(&buffer.start);
        self.note_change_of_tensors();
    }

    /// The one buffer that holds all of the range, and the range's offset in it.
    fn buffer(&self, range: &Range<Location>) -> Result<(u64, &Buffer)> {
        match self.buffers.range(..=range.start).next_back() {
            Some((start, buffer)) if range.start <= range.end && range.end - start <= buffer.span.size() => {
                Ok((range.start - start, buffer))
            }
            _ => Err(Error::Invalid(format!("the bytes {range:#x?} lie outside this device's buffers"))),
        }
    }

    /// The bytes as they are, whatever their layout.
    fn raw(&self, range: &Range<Location>) -> Result<DeviceSpan> {
        self.buffer(range).map(|(offset, buffer)| buffer.span.part(offset, range.end - range.start))
    }

    pub fn check_writable(&self, range: &Range<Location>) -> Result<()> {
        let (_, buffer) = self.buffer(range)?;
        if buffer.is_imported {
            return Err(Error::Invalid("mapped weights cannot be changed; unset GGML_SYCL_MAP_WEIGHTS".into()));
        }
        Ok(())
    }

    /// Behind RPC a graph comes from another machine, so nothing is planned until all its tensors lie in our buffers.
    pub fn check(&self, node: &Node) -> Result<()> {
        let refusal = |reason| Error::Invalid(format!("cannot compute {node}: {reason}"));
        for tensor in node.tensors().filter(|tensor| !tensor.is_empty()) {
            self.buffer(&tensor.range()).map_err(refusal)?;
        }
        self.check_writable(&node.result.range()).map_err(refusal)
    }

    fn check_alignment(tensor: &Tensor) -> Result<()> {
        if !tensor.location.is_multiple_of(tensor.kind.alignment()) {
            return Err(Error::Invalid(format!("the tensor {tensor:?} starts inside an element")));
        }
        Ok(())
    }
}

impl Addresses for Memory {
    fn plain(&mut self, tensor: &Tensor) -> Result<DeviceSpan> {
        Self::check_alignment(tensor)?;
        self.resolve(&tensor.range(), layouts::Use::InGraph)
    }

    fn weights(&mut self, tensor: &Tensor) -> Result<Weights> {
        match self.layouts.reordered_rows(tensor) {
            0 => Ok(Weights::plain(*tensor, self.plain(tensor)?)),
            rows => Ok(Weights::reordered(*tensor, self.raw(&tensor.range())?, rows)),
        }
    }

    fn weights_for_matmul(&mut self, tensor: &Tensor) -> Result<Weights> {
        if config::get().reorder {
            self.reorder(tensor)?;
        }
        self.weights(tensor)
    }

    fn kept_gains(&mut self, tensor: &Tensor) -> Result<Option<RowGains>> {
        self.gains_of_reordered(tensor)
    }

    fn scratch(&mut self, area: Scratch, size: u64) -> Result<DeviceSpan> {
        self.area(area, size)
    }
}
