//! Joins operations into fewer launches. The patterns follow the flow of data rather than the order of the nodes,
//! and are in [`patterns::FUSIONS`]; this file decides whether the members of a match may run together.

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

/// How far ahead a pattern looks for a member that no result leads to.
const WINDOW: usize = 12;
/// Members join only across this many places, which keeps the time for checking them linear in the graph.
const WIDEST_JOIN: usize = 128;

/// One operation, in the place of one of its nodes.
pub struct Step {
    operation: Operation,
    /// The nodes that it computes, in their order.
    nodes: SmallVec<[usize; 4]>,
    reads: SmallVec<[Tensor; 3]>,
    /// Each with the node whose result it is.
    writes: SmallVec<[(usize, Tensor); 1]>,
    feeds: Feeds,
}

/// The products that could take a step's result quantized.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Feeds {
    None,
    /// Those that go to the matrix units, if there are any.
    ManyColumns,
    FewColumns,
}

impl Step {
    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let least = if binder.device.matrix_units.is_some() { Feeds::FewColumns } else { Feeds::ManyColumns };
        binder.feeds_matmul = self.feeds >= least;
        binder.written.clear();
        self.operation.bind(binder)?;

        // Steps pass each other on the strength of `writes`, so a write that it lacks could spoil another's result.
        let is_declared = |written: &Range<Location>| {
            self.writes.iter().any(|(_, own)| own.range().start <= written.start && written.end <= own.range().end)
        };
        match binder.written.iter().find(|written| !written.is_empty() && !is_declared(written)) {
            None => Ok(()),
            Some(bytes) => Err(Error::Invalid(format!(
                "the step for nodes {:?} writes the bytes {bytes:#x?}, which it has not declared; \
                 please report this, and set GGML_SYCL_ENABLE_FUSION=0",
                self.nodes
            ))),
        }
    }

    fn conflicts_with(&self, reads: &[Tensor], writes: &[Tensor]) -> bool {
        let touches = |tensors: &[Tensor], tensor: &Tensor| tensors.iter().any(|other| other.overlaps(tensor));
        self.reads.iter().any(|read| touches(writes, read))
            || self.writes.iter().any(|(_, written)| touches(writes, written) || touches(reads, written))
    }
}

/// What a pattern found. It has checked that the kernel cannot overwrite what it still has to read.
struct Match {
    /// The places of the steps that it replaces.
    members: Vec<usize>,
    /// The one of those in whose place it runs.
    place: usize,
    /// The one whose result it may store, even if only the other members read that.
    stored: Option<usize>,
    operation: Operation,
}

struct Schedule {
    flow: Flow,
    /// By place. A step that was fused into another leaves a gap.
    steps: Vec<Option<Step>>,
    /// The place of the step that computes each node.
    places: Vec<usize>,
}

/// The steps that compute a graph. `ring` is memory for small results; without it, less can be fused.
pub fn schedule(graph: &[Node], settings: &Settings, ring: Option<&Range<Location>>) -> Result<Vec<Step>> {
    let (flow, mut graph) = (Flow::of(graph), graph.to_vec());
    if let Some(ring) = ring {
        flow.separate(&mut graph, ring);
    }
    let step = |(index, node): (usize, &Node)| {
        // Behind RPC nobody has asked `supports_op`.
        let operation =
            select(node, settings).map_err(|reason| Error::Invalid(format!("cannot compute {node}: {reason}")))?;
        let reads = node.sources.iter().flatten().copied().collect();
        let writes = updated_sources(node).chain([node.result]).map(|written| (index, written)).collect();
        Ok(Some(Step { operation, nodes: smallvec![index], reads, writes, feeds: Feeds::None }))
    };
    let steps = graph.iter().enumerate().map(step).collect::<Result<_>>()?;
    let mut schedule = Schedule { flow, steps, places: (0..graph.len()).collect() };
    if settings.fusion {
        schedule.fuse();
    }
    Ok(schedule.steps.into_iter().flatten().collect())
}

impl Schedule {
    fn fuse(&mut self) {
        for pattern in patterns::FUSIONS {
            for place in 0..self.steps.len() {
                while pattern(self, place).is_some_and(|found| self.try_to_join(found)) {}
            }
        }
        for place in 0..self.steps.len() {
            let wish = |reader: usize| match self.operation(self.places[reader]) {
                Some(Operation::GluMulMat(_) | Operation::MoeDown(_) | Operation::QkvMulMat(_)) => Feeds::FewColumns,
                Some(Operation::MulMat(product)) if product.suits_mul_mat_vec_q() => Feeds::FewColumns,
                Some(Operation::MulMat(product)) if product.can_quantize_src1() => Feeds::ManyColumns,
                _ => Feeds::None,
            };
            let results = self.steps[place].iter().flat_map(|step| &step.writes);
            let feeds = results.flat_map(|(node, _)| self.flow.readers(*node)).map(wish).max();
            self.steps[place].iter_mut().for_each(|step| step.feeds = feeds.unwrap_or(Feeds::None));
        }
    }

    fn operation(&self, place: usize) -> Option<&Operation> {
        Some(&self.steps.get(place)?.as_ref()?.operation)
    }

    fn last_node(&self, place: usize) -> Option<usize> {
        self.steps[place].as_ref()?.nodes.last().copied()
    }

    /// The places of all the readers of a step's last result, if it has no others and so may be left out.
    fn all_readers(&self, place: usize) -> Option<Vec<usize>> {
        let node = self.last_node(place).filter(|node| self.flow.is_private(*node))?;
        Some(self.flow.readers(node).map(|reader| self.places[reader]).collect())
    }

    /// The one reader of a result that may be left out.
    fn next(&self, place: usize) -> Option<(usize, &Operation)> {
        let [reader] = self.all_readers(place)?[..] else { return None };
        Some((reader, self.operation(reader)?))
    }

    fn following(&self, place: usize) -> impl Iterator<Item = (usize, &Operation)> {
        (place + 1..=place + WINDOW).filter_map(|later| Some((later, self.operation(later)?)))
    }

    /// Joins the members, unless one of them would pass a step that it depends on or that depends on it.
    fn try_to_join(&mut self, Match { members, place, stored, operation }: Match) -> bool {
        if members.iter().any(|member| member.abs_diff(place) > WIDEST_JOIN) {
            return false;
        }
        let steps = || members.iter().filter_map(|&member| Some((member, self.steps[member].as_ref()?)));
        let is_left_out = |node: usize| {
            self.flow.is_private(node) && self.flow.readers(node).all(|reader| members.contains(&self.places[reader]))
        };
        let mut joined =
            Step { operation, nodes: smallvec![], reads: smallvec![], writes: smallvec![], feeds: Feeds::None };
        for (member, step) in steps() {
            // A member reads from another through registers, not memory.
            let is_passed_on = |read: &Tensor| {
                let earlier = steps().filter(|(other, _)| *other < member).flat_map(|(_, other)| &other.writes);
                earlier.into_iter().any(|(node, written)| {
                    written.overlaps(read) && self.flow.readers(*node).any(|reader| self.places[reader] == member)
                })
            };
            let reads: Vec<_> = step.reads.iter().filter(|read| !is_passed_on(read)).copied().collect();
            let kept = step.writes.iter().filter(|(node, _)| stored == Some(member) || !is_left_out(*node));
            let writes: Vec<_> = kept.clone().map(|(_, written)| *written).collect();

            let passed = (member.min(place)..member.max(place)).filter(|between| !members.contains(between));
            if passed
                .filter_map(|between| self.steps[between].as_ref())
                .any(|other| other.conflicts_with(&reads, &writes))
            {
                return false;
            }
            joined.nodes.extend(step.nodes.iter().copied());
            joined.reads.extend(reads);
            joined.writes.extend(kept.copied());
        }

        joined.nodes.sort_unstable();
        joined.nodes.iter().for_each(|node| self.places[*node] = place);
        members.iter().for_each(|member| self.steps[*member] = None);
        self.steps[place] = Some(joined);
        true
    }
}
