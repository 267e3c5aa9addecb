//! The launches that compute one graph, at one epoch of the memory.

use crate::driver::{Capabilities, Gpu, Launch, Recording};
use crate::error::{Error, Result};
use crate::ggml::Node;
use crate::kernels::Call;
use crate::memory::Memory;
use crate::ops::{self, Binder, Operation};
use tracing::debug;

pub struct Plan {
    /// All that the plan was made from, besides the memory's state.
    pub graph: Vec<Node>,
    launches: Vec<Launch>,
    recording: Option<Box<dyn Recording>>,
    has_run: bool,
}

impl Plan {
    pub fn new(graph: Vec<Node>, memory: &mut Memory, device: Capabilities) -> Result<Self> {
        // Behind RPC nobody has asked `supports_op`.
        let select =
            |node| ops::select(node).map_err(|reason| Error::Invalid(format!("cannot compute {node}: {reason}")));
        let operations = graph.iter().map(select).collect::<Result<Vec<_>>>()?;
        graph
            .iter()
            .filter(|node| node.result.kind.is_quantized())
            .try_for_each(|node| memory.keep_plain(&node.result))?;

        graph.iter().for_each(|node| debug!("node {node}"));
        let calls = bind(&operations, memory, device)?;
        debug!("planned {} nodes as {} launches", graph.len(), calls.len());
        calls.iter().for_each(|call| debug!("launch {} on {:?}", call.variant, call.groups));
        Ok(Self { graph, launches: memory.kernels.launches(calls)?, recording: None, has_run: false })
    }

    /// Recording costs more than launching, so it waits until the graph has come a second time.
    pub fn submit(&mut self, gpu: &Gpu, may_record: bool) -> Result<()> {
        if self.has_run && may_record && self.recording.is_none() && !self.launches.is_empty() {
            self.recording = Some(gpu.record(&self.launches)?);
        }
        self.has_run = true;
        match &mut self.recording {
            Some(recording) => recording.replay(),
            None => self.launches.iter().try_for_each(|launch| gpu.launch(launch)),
        }
    }
}

/// Binding a node may change a layout or grow the scratch under the nodes before it, so binding repeats until it
/// changes nothing. That ends: scratch only grows, and a tensor goes from plain to reordered to plain for good.
fn bind(operations: &[Operation], memory: &mut Memory, device: Capabilities) -> Result<Vec<Call>> {
    loop {
        let epoch = memory.epoch();
        let mut binder = Binder::new(memory, device);
        operations.iter().try_for_each(|operation| operation.bind(&mut binder))?;
        let calls = binder.into_calls();
        if memory.epoch() == epoch {
            return Ok(calls);
        }
    }
}
