//! A `ggml_backend`, through which one context computes on a device, and its events.

use super::{Device, OpenDevice, QueuePoint, split};
use crate::error::Result;
use crate::exec::Previews;
use crate::ggml::{Graph, Node, SeenGraphs};
use parking_lot::Mutex;
use std::sync::Arc;
use tracing::warn;

/// The backends of one device share its queue, so they are ordered among themselves without events.
pub struct Backend {
    pub index: usize,
    pub seen: Mutex<SeenGraphs>,
    /// llama.cpp wants a backend on every device even for a model on the CPU, so a defective device gives one too.
    device: Result<Arc<OpenDevice>>,
    workspaces: Mutex<split::Workspaces>,
    previews: Mutex<Previews>,
}

/// A point in a device's queue. Devices share no context, so another device's backend waits for it on the CPU.
#[derive(Default)]
pub struct Event(Mutex<QueuePoint>);

impl Backend {
    pub fn new(device: &Device) -> Result<Self> {
        let opened = device.open();
        if let Err(error) = &opened {
            if !device.is_defective() {
                return Err(error.clone());
            }
            // Said each time, since llama.cpp hides the log of the first backend, with which it only measures memory.
            warn!("SYCL{} cannot compute, so only a model on the CPU (-ngl 0) will run: {error}", device.index);
        }
        Ok(Self {
            index: device.index,
            seen: Mutex::default(),
            device: opened,
            workspaces: Mutex::default(),
            previews: Mutex::default(),
        })
    }

    pub fn device(&self) -> Result<&Arc<OpenDevice>> {
        self.device.as_ref().map_err(Clone::clone)
    }

    /// `announce` logs the graph's ops. It is called unless the graph is replayed.
    pub fn compute(&self, graph: Graph, announce: &dyn Fn()) -> Result<()> {
        let device = self.device()?;
        if graph.iter().any(split::is_split_mul_mat) {
            split::compute(device, &graph, &mut self.workspaces.lock(), announce)
        } else {
            device.compute(graph.clone(), announce)?;
            if let Some(family) = self.previews.lock().take_family_of(&graph) {
                device.precompile(family);
            }
            Ok(())
        }
    }

    /// Takes note of a graph that is not allocated yet, and may never be computed.
    pub fn preview(&self, read: impl FnOnce() -> Vec<Node>) {
        self.previews.lock().add(read);
    }

    pub fn synchronize(&self) -> Result<()> {
        match &self.device {
            Ok(device) => device.synchronize(),
            Err(_) => Ok(()),
        }
    }

    /// The device is noted even if it has failed, so that waiting for the event poisons its pending reads.
    pub fn record(&self, event: &Event) -> Result<()> {
        let device = self.device()?;
        let ticket = device.flush();
        *event.0.lock() = QueuePoint::new(device, ticket.clone().unwrap_or_default());
        ticket.map(drop)
    }

    /// Makes this backend's later work wait for the event.
    pub fn wait(&self, event: &Event) -> Result<()> {
        let is_ours = event.0.lock().is_on(self.device()?);
        if is_ours { Ok(()) } else { event.synchronize() }
    }
}

impl Event {
    pub fn synchronize(&self) -> Result<()> {
        let point = self.0.lock().clone();
        point.wait()
    }
}
