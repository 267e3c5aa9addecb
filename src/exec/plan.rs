//! The launches that compute one graph, for as long as the memory that they use stays as it is.

use super::profiler::{self, Label};
use crate::driver::{Gpu, Launch, Recording};
use crate::error::{Result, if_room};
use crate::ggml::{Graph, Node};
use crate::kernels::{Call, Variant};
use crate::memory::{Memory, Scratch};
use std::collections::BTreeSet;
use std::ops::Range;
use tracing::debug;

pub struct Plan {
    /// All that the plan was made from, besides the memory's state and the verdicts on its variants.
    pub graph: Graph,
    /// Its variants that still wait for an input that can prove them.
    pub unproven: Vec<Variant>,
    launches: Vec<Launch>,
    /// The scratch that they use.
    areas: BTreeSet<Scratch>,
    recording: Option<Recording>,
    has_run: bool,
    /// Present while profiling.
    labels: Option<Vec<Label>>,
}

pub fn log(graph: &[Node], calls: &[Call]) {
    graph.iter().for_each(|node| debug!("node {node}"));
    debug!("planned {} nodes as {} launches", graph.len(), calls.len());
    calls.iter().for_each(|call| debug!("launch {} on {:?}", call.variant, call.groups));
}

impl Plan {
    pub fn new(graph: Graph, calls: Vec<Call>, memory: &mut Memory) -> Result<Self> {
        let labels = profiler::labels(&graph, &calls);
        let spans = calls.iter().flat_map(|call| call.read_spans().chain(call.written_spans()));
        let areas = spans.filter_map(|span| memory.area_of(span)).collect();
        let launches = memory.kernels.launches(calls)?;
        Ok(Self { graph, unproven: Vec::new(), launches, areas, recording: None, has_run: false, labels })
    }

    /// Says whether the plan, which was right in that epoch, still is. Its recording never is.
    pub fn survives(&mut self, epoch: u64, memory: &Memory) -> bool {
        self.recording = None;
        memory.is_unchanged_since(epoch, &self.areas)
    }

    /// Takes an equal graph for its own, to know it by its address from now on.
    pub fn known_as(self, graph: Graph) -> Self {
        Self { graph, ..self }
    }

    /// Recording costs more than launching, so it waits until the graph has come a second time.
    pub fn submit(&mut self, gpu: &Gpu, may_record: bool) -> Result<()> {
        let is_recordable = self.labels.is_none() && !self.launches.is_empty();
        if self.has_run && may_record && is_recordable && self.recording.is_none() {
            self.recording = if_room(gpu.record(&self.launches))?;
        }
        match &mut self.recording {
            Some(recording) => {
                debug!("replaying {} launches", self.launches.len());
                recording.replay()
            }
            None => self.submit_part(gpu, 0..self.launches.len()),
        }
    }

    /// Takes indices of the calls that the plan was made from.
    pub fn submit_part(&mut self, gpu: &Gpu, part: Range<usize>) -> Result<()> {
        self.has_run = true;
        let launches = &self.launches[part.clone()];
        match &self.labels {
            Some(labels) => profiler::run(gpu, launches, &labels[part]),
            None => launches.iter().try_for_each(|launch| gpu.launch(launch)),
        }
    }
}
