//! Plans a family's graphs one by one, only to learn their variants.

use super::Family;
use crate::config;
use crate::driver::DeviceProfile;
use crate::error::Result;
use crate::exec::{settings, tuning::Tuning};
use crate::ggml::Node;
use crate::kernels::Variant;
use crate::memory::ImaginedMemory;
use crate::ops::{self, Binder};

pub struct Sweep {
    /// All that the variants depend on, besides the device and this library.
    pub identity: String,
    graphs: Box<dyn Iterator<Item = Vec<Node>> + Send>,
    memory: ImaginedMemory,
    device: DeviceProfile,
    tuning: Tuning,
}

impl Sweep {
    pub fn new(family: Family, memory: ImaginedMemory, device: DeviceProfile, tuning: Tuning) -> Self {
        let config = config::get();
        let switches = [config.fusion, config.reorder, config.map_weights, device.matrix_units.is_some()];
        let identity = format!("{:x} {switches:?} {:?}", family.identity(), tuning.tiles());
        // The formulas are fitted only when the first graph is asked for, on the thread that asks.
        let graphs = Box::new([family].into_iter().flat_map(Family::graphs));
        Self { identity, graphs, memory, device, tuning }
    }

    /// Those of the next graph, in the order of its launches. Nothing after the last graph.
    pub fn next_variants(&mut self) -> Result<Option<Vec<Variant>>> {
        let Some(mut graph) = self.graphs.next() else { return Ok(None) };
        let ring = self.memory.ring.clone();
        let steps = ops::schedule(&mut graph, &[], &settings(), self.device, &mut self.memory, ring.as_ref())?;
        let mut binder = Binder::new(&mut self.memory, self.device);
        steps.iter().try_for_each(|step| step.bind(&mut binder))?;
        let calls = self.tuning.apply(binder.into_calls());
        Ok(Some(calls.into_iter().chain(self.memory.own_calls.drain(..)).map(|call| call.variant).collect()))
    }
}
