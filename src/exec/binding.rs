//! From a graph to its calls, and which nodes each of them computes.

use crate::driver::DeviceProfile;
use crate::error::Result;
use crate::ggml::Node;
use crate::kernels::Call;
use crate::memory::Memory;
use crate::ops::{self, Binder, Fallback, QuantizedResult, Step};
use std::ops::Range;

pub struct Binding {
    /// The graph's, with the addresses that fusion gave their results.
    pub nodes: Vec<Node>,
    pub steps: Vec<BoundStep>,
    pub calls: Vec<Call>,
}

pub struct BoundStep {
    pub step: Step,
    /// Indices of [`Binding::calls`].
    pub calls: Range<usize>,
    /// The results that the step also writes in Q8_1.
    pub quantized: Vec<QuantizedResult>,
}

impl Binding {
    /// `fallbacks` is by node. Nodes beyond its end have none.
    pub fn of(graph: &[Node], fallbacks: &[Fallback], memory: &mut Memory, device: DeviceProfile) -> Result<Self> {
        graph.iter().try_for_each(|node| memory.check(node))?;
        for node in graph.iter().filter(|node| node.result.kind.is_quantized()) {
            memory.keep_plain(&node.result)?;
        }
        let settings = super::settings();
        let wants_ring = settings.fusion && graph.iter().any(|node| node.is_movable);
        let ring = wants_ring.then(|| memory.ring(ops::RING_BYTES)).flatten();
        let mut nodes = graph.to_vec();
        let steps = ops::schedule(&mut nodes, fallbacks, &settings, device, memory, ring.as_ref())?;
        let mut steps: Vec<_> =
            steps.into_iter().map(|step| BoundStep { step, calls: 0..0, quantized: Vec::new() }).collect();

        // Binding a step may change a layout or grow the scratch under the steps before it, so binding repeats until it
        // changes nothing. That ends: scratch only grows, and a tensor goes from plain to reordered to plain for good.
        loop {
            let epoch = memory.epoch();
            let mut binder = Binder::new(memory, device);
            for bound in &mut steps {
                let first_call = binder.calls().len();
                bound.step.bind(&mut binder)?;
                bound.calls = first_call..binder.calls().len();
                bound.quantized = binder.take_quantized_results();
            }
            let calls = binder.into_calls();
            if memory.epoch() == epoch {
                return Ok(Self { nodes, steps, calls });
            }
        }
    }

    pub fn calls_of(&self, step: &BoundStep) -> &[Call] {
        &self.calls[step.calls.clone()]
    }
}
