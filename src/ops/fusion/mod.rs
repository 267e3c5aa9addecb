//! Fuses operations into fewer launches.
//!
//! A schedule starts with a step for each node, at the position that is the node's index. The [`rules`] follow the flow
//! of data, and propose one operation for several steps, which are its members. [`hazards`] accepts or refuses that. A
//! refusal costs nothing but the fusion: the members stay as they are.

mod flow;
mod footprint;
mod hazards;
mod roles;
mod rules;
#[cfg(test)]
mod tests;

pub use flow::RING_BYTES;

use super::conversions::Converted;
use super::{Binder, Fallback, Operation, Settings, select};
use crate::driver::DeviceProfile;
use crate::error::{Error, Result};
use crate::ggml::{Location, Node, Tensor};
use crate::memory::Addresses;
use flow::Flow;
use footprint::{Access, Footprint};
use std::ops::Range;

/// One operation, which computes one node or several fused ones.
pub struct Step {
    operation: Operation,
    /// In the graph's order.
    nodes: Vec<usize>,
    /// Only with fusion, which reorders steps by it.
    footprint: Option<Footprint>,
    /// Its results that a matmul takes in another form.
    wanted: Vec<Converted>,
}

impl Step {
    fn of_node(index: usize, node: &Node, fallback: Fallback, settings: &Settings) -> Result<Self> {
        // Behind RPC nobody has asked `supports_op`.
        let operation =
            select(node, settings).map_err(|reason| Error::Invalid(format!("cannot compute {node}: {reason}")))?;
        let operation = fallback.apply(operation);
        Ok(Self { operation, nodes: vec![index], footprint: None, wanted: Vec::new() })
    }

    pub fn nodes(&self) -> &[usize] {
        &self.nodes
    }

    /// Whether it writes all of this result of one of its nodes to memory.
    pub fn stores(&self, result: &Tensor) -> bool {
        let Some(footprint) = &self.footprint else { return true };
        footprint.writes.iter().any(|write| write.covers(&Access::of(result)))
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        binder.wanted.clone_from(&self.wanted);
        binder.written.clear();
        self.operation.bind(binder)?;

        // Steps were reordered by their trials, so a write that its trial lacked could spoil another step's result.
        match binder.written.iter().find(|bytes| !bytes.is_empty() && !self.declares_write(bytes)) {
            None => Ok(()),
            Some(bytes) => Err(Error::Invalid(format!(
                "the step for nodes {:?} writes the bytes {bytes:#x?}, which it has not declared; \
                 please report this, and set GGML_SYCL_ENABLE_FUSION=0",
                self.nodes
            ))),
        }
    }

    fn declares_write(&self, bytes: &Range<Location>) -> bool {
        let Some(footprint) = &self.footprint else { return true };
        footprint.writes.iter().any(|write| write.bytes.start <= bytes.start && bytes.end <= write.bytes.end)
    }
}

struct Schedule<'a> {
    graph: &'a [Node],
    flow: Flow,
    /// By position. A step that was fused into another leaves a gap.
    steps: Vec<Option<Step>>,
    /// For each node, the position of the step that computes it.
    positions: Vec<usize>,
    device: DeviceProfile,
    memory: &'a mut dyn Addresses,
}

/// The steps that compute a graph. `ring` is memory for small results; without it, less can be fused. The results that
/// move there get their new addresses in `graph`. `fallbacks` is by node, and may be shorter.
pub fn schedule(
    graph: &mut [Node],
    fallbacks: &[Fallback],
    settings: &Settings,
    device: DeviceProfile,
    memory: &mut dyn Addresses,
    ring: Option<&Range<Location>>,
) -> Result<Vec<Step>> {
    let flow = Flow::of(graph);
    if let Some(ring) = ring {
        flow.move_results_to_ring(graph, ring);
    }
    let mut steps = Vec::with_capacity(graph.len());
    for (index, node) in graph.iter().enumerate() {
        steps.push(Step::of_node(index, node, fallbacks.get(index).copied().unwrap_or_default(), settings)?);
    }
    if !settings.fusion || graph.len() == 1 {
        return Ok(steps);
    }

    // After this pass all layouts are final, so the kernel that a fusion gets in its trial is the one that it keeps.
    for step in &mut steps {
        step.footprint = Some(Footprint::of_node(&step.operation, memory, device)?);
    }
    let (steps, positions) = (steps.into_iter().map(Some).collect(), (0..graph.len()).collect());
    let mut schedule = Schedule { graph, flow, steps, positions, device, memory };
    rules::apply_all(&mut schedule);
    schedule.note_converted_sources();
    Ok(schedule.steps.into_iter().flatten().collect())
}

/// What the rules ask.
impl Schedule<'_> {
    fn step(&self, position: usize) -> &Step {
        self.steps[position].as_ref().expect("a member is a step")
    }

    fn operation(&self, position: usize) -> Option<&Operation> {
        Some(&self.steps.get(position)?.as_ref()?.operation)
    }

    /// The position and the operation of the step that computes a tensor.
    fn producer(&self, tensor: &Tensor) -> Option<(usize, &Operation)> {
        let position = self.positions[self.flow.producer(tensor)?];
        Some((position, self.operation(position)?))
    }

    /// The positions of the steps that read any of the result that this tensor is a view of, once for each source.
    fn readers(&self, tensor: &Tensor) -> impl Iterator<Item = usize> {
        let readers = self.flow.producer(tensor).map_or(&[][..], |node| self.flow.readers(node));
        readers.iter().map(|reader| self.positions[reader.node])
    }

    /// Whether that result need not be stored if these steps are fused with its producer.
    fn is_only_for(&self, tensor: &Tensor, positions: &[usize]) -> bool {
        let is_private = self.flow.producer(tensor).is_some_and(|node| self.flow.is_private(node));
        is_private && self.readers(tensor).all(|reader| positions.contains(&reader))
    }

    /// The [`Self::producer`] of a tensor that no other step than `reader` needs.
    fn producer_only_for(&self, tensor: &Tensor, reader: usize) -> Option<(usize, &Operation)> {
        self.producer(tensor).filter(|(position, _)| *position != reader && self.is_only_for(tensor, &[reader]))
    }

    /// The position and the operation of the only step that needs a result.
    fn sole_reader(&self, tensor: &Tensor) -> Option<(usize, &Operation)> {
        let reader = self.readers(tensor).next().filter(|reader| self.is_only_for(tensor, &[*reader]))?;
        Some((reader, self.operation(reader)?))
    }

    fn note_converted_sources(&mut self) {
        for position in 0..self.steps.len() {
            let sources = self.operation(position).map(|reader| reader.converted_sources(&self.device));
            for source in sources.into_iter().flatten() {
                if let Some(node) = self.flow.producer(&source.tensor)
                    && let Some(step) = &mut self.steps[self.positions[node]]
                    && step.wanted.last() != Some(&source)
                {
                    step.wanted.push(source);
                }
            }
        }
    }
}
