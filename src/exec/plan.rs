//! The launches that compute one graph, at one epoch of the memory.

use super::profiler::{self, Label};
use crate::driver::{DeviceProfile, Gpu, Launch, Recording};
use crate::error::{Result, if_room};
use crate::ggml::{Graph, Node};
use crate::kernels::Call;
use crate::memory::Memory;
use crate::ops::{self, Binder, Settings};
use tracing::debug;

pub struct Plan {
    /// All that the plan was made from, besides the memory's state.
    pub graph: Graph,
    launches: Vec<Launch>,
    recording: Option<Recording>,
    has_run: bool,
    /// Present while profiling.
    labels: Option<Vec<Label>>,
}

impl Plan {
    pub fn new(graph: Graph, calls: Vec<Call>, memory: &mut Memory) -> Result<Self> {
        graph.iter().for_each(|node| debug!("node {node}"));
        debug!("planned {} nodes as {} launches", graph.len(), calls.len());
        calls.iter().for_each(|call| debug!("launch {} on {:?}", call.variant, call.groups));
        let labels = profiler::labels(&graph, &calls);
        Ok(Self { graph, launches: memory.kernels.launches(calls)?, recording: None, has_run: false, labels })
    }

    /// Takes an equal graph for its own, to know it by its address from now on.
    pub fn known_as(self, graph: Graph) -> Self {
        Self { graph, ..self }
    }

    /// Recording costs more than launching, so it waits until the graph has come a second time.
    pub fn submit(&mut self, gpu: &Gpu, may_record: bool) -> Result<()> {
        if let Some(labels) = &self.labels {
            return profiler::run(gpu, &self.launches, labels);
        }
        if self.has_run && may_record && self.recording.is_none() && !self.launches.is_empty() {
            self.recording = if_room(gpu.record(&self.launches))?;
        }
        self.has_run = true;
        match &mut self.recording {
            Some(recording) => {
                debug!("replaying {} launches", self.launches.len());
                recording.replay()
            }
            None => self.launches.iter().try_for_each(|launch| gpu.launch(launch)),
        }
    }
}

pub fn calls_for(graph: &[Node], memory: &mut Memory, device: DeviceProfile, settings: &Settings) -> Result<Vec<Call>> {
    graph.iter().try_for_each(|node| memory.check(node))?;
    for node in graph.iter().filter(|node| node.result.kind.is_quantized()) {
        memory.keep_plain(&node.result)?;
    }
    let wants_ring = settings.fusion && graph.iter().any(|node| node.is_movable);
    let ring = wants_ring.then(|| memory.ring(ops::RING_BYTES)).flatten();
    let steps = ops::schedule(graph, settings, device, memory, ring.as_ref())?;

    // Binding a step may change a layout or grow the scratch under the steps before it, so binding repeats until it
    // changes nothing. That ends: scratch only grows, and a tensor goes from plain to reordered to plain for good.
    loop {
        let epoch = memory.epoch();
        let mut binder = Binder::new(memory, device);
        steps.iter().try_for_each(|step| step.bind(&mut binder))?;
        let calls = binder.into_calls();
        if memory.epoch() == epoch {
            return Ok(calls);
        }
    }
}
