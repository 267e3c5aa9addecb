//! Fuses operations into fewer launches.
//!
//! A schedule starts with a step for each node, at the position that is the node's index. The patterns in
//! [`patterns::FUSIONS`] follow the flow of data to find steps that one kernel can compute: the members of a match.
//! The fused step takes the position of one member, so the others move. This file decides whether they may.

mod flow;
mod patterns;
#[cfg(test)]
mod tests;

pub use flow::RING_BYTES;

use super::{Binder, Operation, Settings, select, train::updated_sources};
use crate::error::{Error, Result};
use crate::ggml::{Location, Node, Tensor};
use flow::Flow;
use smallvec::{SmallVec, smallvec};
use std::ops::Range;

/// How many positions ahead a pattern searches for a member that it cannot find by following a result.
const LOOKAHEAD: usize = 12;
/// How many positions a member may move. This keeps the time for checking hazards linear in the graph's size.
const MAX_MEMBER_DISTANCE: usize = 128;

/// One operation, which computes one node or several fused ones.
pub struct Step {
    operation: Operation,
    /// In the graph's order.
    nodes: SmallVec<[usize; 4]>,
    reads: SmallVec<[Tensor; 3]>,
    /// All that it may write, on any chip and with any layout of the weights.
    writes: SmallVec<[Write; 1]>,
    feeds: Feeds,
}

#[derive(Clone, Copy)]
struct Write {
    /// The node that would write the tensor if nothing were fused.
    node: usize,
    tensor: Tensor,
}

/// Whether a matmul wants a step's result quantized. Of several readers, the one that is listed last decides.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Feeds {
    NoMatmul,
    /// One with many columns, as in prefill. It wants that unless it can use matrix units.
    MulMatQ,
    /// One with few columns, as in decode. It always wants that.
    MulMatVecQ,
}

impl Feeds {
    fn of_reader(reader: &Operation) -> Self {
        match reader {
            Operation::GluMulMat(_) | Operation::MoeDown(_) | Operation::QkvMulMat(_) => Self::MulMatVecQ,
            Operation::MulMat(matmul) if matmul.suits_mul_mat_vec_q() => Self::MulMatVecQ,
            Operation::MulMat(matmul) if matmul.can_quantize_src1() => Self::MulMatQ,
            _ => Self::NoMatmul,
        }
    }
}

impl Step {
    fn of_node(index: usize, node: &Node, settings: &Settings) -> Result<Self> {
        // Behind RPC nobody has asked `supports_op`.
        let operation =
            select(node, settings).map_err(|reason| Error::Invalid(format!("cannot compute {node}: {reason}")))?;
        Ok(Self {
            operation,
            nodes: smallvec![index],
            reads: node.sources.iter().flatten().copied().collect(),
            writes: updated_sources(node).chain([node.result]).map(|tensor| Write { node: index, tensor }).collect(),
            feeds: Feeds::NoMatmul,
        })
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        binder.feeds_matmul = match self.feeds {
            Feeds::NoMatmul => false,
            Feeds::MulMatQ => binder.device.matrix_units.is_none(),
            Feeds::MulMatVecQ => true,
        };
        binder.written.clear();
        self.operation.bind(binder)?;

        // Steps were reordered by what `writes` says, so a write that it lacks could spoil another step's result.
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
        let mut declared = self.writes.iter().map(|write| write.tensor.range());
        declared.any(|declared| declared.start <= bytes.start && bytes.end <= declared.end)
    }

    /// Whether this step's order matters against one with these reads and writes.
    fn has_hazard_with(&self, reads: &[Tensor], writes: &[Write]) -> bool {
        let is_read = |tensor: &Tensor| reads.iter().any(|read| read.overlaps(tensor));
        let is_written = |tensor: &Tensor| writes.iter().any(|write| write.tensor.overlaps(tensor));
        self.reads.iter().any(is_written)
            || self.writes.iter().any(|own| is_written(&own.tensor) || is_read(&own.tensor))
    }
}

/// What a pattern found. The pattern has checked that the kernel cannot overwrite what it still has to read.
struct Match {
    /// The positions of the steps to replace.
    members: Vec<usize>,
    /// That of the member in whose position the fused step runs.
    position: usize,
    /// A member whose result the operation may store, even if only other members read it.
    stored: Option<usize>,
    operation: Operation,
}

struct Schedule {
    flow: Flow,
    /// By position. A step that was fused into another leaves a gap.
    steps: Vec<Option<Step>>,
    /// For each node, the position of the step that computes it.
    positions: Vec<usize>,
}

/// The steps that compute a graph. `ring` is memory for small results; without it, less can be fused.
pub fn schedule(graph: &[Node], settings: &Settings, ring: Option<&Range<Location>>) -> Result<Vec<Step>> {
    let flow = Flow::of(graph);
    let mut graph = graph.to_vec();
    if let Some(ring) = ring {
        flow.move_results_to_ring(&mut graph, ring);
    }
    let mut steps = Vec::with_capacity(graph.len());
    for (index, node) in graph.iter().enumerate() {
        steps.push(Some(Step::of_node(index, node, settings)?));
    }
    let mut schedule = Schedule { flow, steps, positions: (0..graph.len()).collect() };
    if settings.fusion {
        schedule.apply_patterns();
        schedule.note_fed_matmuls();
    }
    Ok(schedule.steps.into_iter().flatten().collect())
}

/// What the patterns ask.
impl Schedule {
    fn operation(&self, position: usize) -> Option<&Operation> {
        Some(&self.steps.get(position)?.as_ref()?.operation)
    }

    /// The node whose result is the step's.
    fn last_node(&self, position: usize) -> Option<usize> {
        self.steps[position].as_ref()?.nodes.last().copied()
    }

    /// The positions of the steps that read a step's result, once for each source that does. Nothing if the result is
    /// not private, since it must then be stored whatever is fused.
    fn all_readers(&self, position: usize) -> Option<Vec<usize>> {
        let node = self.last_node(position)?;
        if !self.flow.is_private(node) {
            return None;
        }
        Some(self.flow.readers(node).map(|reader| self.positions[reader]).collect())
    }

    /// The position and the operation of the reader, if [`Self::all_readers`] gives exactly one.
    fn sole_reader(&self, position: usize) -> Option<(usize, &Operation)> {
        let [reader] = self.all_readers(position)?[..] else { return None };
        Some((reader, self.operation(reader)?))
    }

    /// The positions and the operations of the next few steps, whatever they read.
    fn following(&self, position: usize) -> impl Iterator<Item = (usize, &Operation)> {
        (position + 1..=position + LOOKAHEAD).filter_map(|later| Some((later, self.operation(later)?)))
    }
}

impl Schedule {
    fn apply_patterns(&mut self) {
        for pattern in patterns::FUSIONS {
            for position in 0..self.steps.len() {
                while let Some(found) = pattern(self, position) {
                    if !self.try_to_fuse(found) {
                        break;
                    }
                }
            }
        }
    }

    fn note_fed_matmuls(&mut self) {
        for position in 0..self.steps.len() {
            let Some(step) = &self.steps[position] else { continue };
            let readers = step.writes.iter().flat_map(|write| self.flow.readers(write.node));
            let operations = readers.filter_map(|reader| self.operation(self.positions[reader]));
            let feeds = operations.map(Feeds::of_reader).max().unwrap_or(Feeds::NoMatmul);
            if let Some(step) = &mut self.steps[position] {
                step.feeds = feeds;
            }
        }
    }

    /// Replaces the members by one step, unless one of them would move past a step with which it has a hazard.
    fn try_to_fuse(&mut self, Match { members, position, stored, operation }: Match) -> bool {
        if members.iter().any(|member| member.abs_diff(position) > MAX_MEMBER_DISTANCE) {
            return false;
        }
        let mut fused =
            Step { operation, nodes: smallvec![], reads: smallvec![], writes: smallvec![], feeds: Feeds::NoMatmul };
        for &member in &members {
            let Some(step) = &self.steps[member] else { continue };
            // What one member gives to another stays in registers, and is neither written nor read.
            let mut reads = step.reads.clone();
            reads.retain(|read| !self.comes_from_earlier_member(read, member, &members));
            let mut writes = step.writes.clone();
            writes.retain(|write| stored == Some(member) || !self.is_read_only_by(write.node, &members));

            for between in member.min(position)..member.max(position) {
                if let Some(other) = &self.steps[between]
                    && !members.contains(&between)
                    && other.has_hazard_with(&reads, &writes)
                {
                    return false;
                }
            }
            fused.nodes.extend_from_slice(&step.nodes);
            fused.reads.extend(reads);
            fused.writes.extend(writes);
        }

        fused.nodes.sort_unstable();
        for &node in &fused.nodes {
            self.positions[node] = position;
        }
        for member in members {
            self.steps[member] = None;
        }
        self.steps[position] = Some(fused);
        true
    }

    /// Whether nothing but these members reads a node's result.
    fn is_read_only_by(&self, node: usize, members: &[usize]) -> bool {
        self.flow.is_private(node) && self.flow.readers(node).all(|reader| members.contains(&self.positions[reader]))
    }

    /// Whether `read`, a source of `member`, is the result of a member before it.
    fn comes_from_earlier_member(&self, read: &Tensor, member: usize, members: &[usize]) -> bool {
        let earlier = members.iter().filter(|other| **other < member).filter_map(|other| self.steps[*other].as_ref());
        earlier.flat_map(|step| &step.writes).any(|write| {
            write.tensor.overlaps(read) && self.flow.readers(write.node).any(|reader| self.positions[reader] == member)
        })
    }
}
