//! A listed device. It is open only while a buffer or a stream needs it.

use super::OpenDevice;
use crate::config;
use crate::driver::{Adapter, DeviceInfo};
use crate::error::Result;
use crate::ggml::Node;
use crate::ops;
use parking_lot::Mutex;
use std::sync::{Arc, Weak};
use tracing::debug;

pub struct Device {
    pub index: usize,
    adapter: Box<dyn Adapter>,
    open: Mutex<Weak<OpenDevice>>,
}

impl Device {
    pub(super) fn new(index: usize, adapter: Box<dyn Adapter>) -> Self {
        Self { index, adapter, open: Mutex::default() }
    }

    pub fn info(&self) -> &DeviceInfo {
        self.adapter.info()
    }

    pub fn open(&self) -> Result<Arc<OpenDevice>> {
        let mut open = self.open.lock();
        let device = open.upgrade().map_or_else(|| OpenDevice::new(&*self.adapter).map(Arc::new), Ok)?;
        *open = Arc::downgrade(&device);
        Ok(device)
    }

    /// Where the driver does not say, this counts only our own use.
    pub fn free_memory(&self) -> u64 {
        let total = self.info().memory;
        let open = || self.open.lock().upgrade();
        let estimate = || total.saturating_sub(open().map_or(0, |device| device.allocated()));
        self.adapter.free_memory().unwrap_or_else(estimate).min(total)
    }

    pub fn supports(&self, node: &Node) -> bool {
        ops::supports(node).inspect_err(|reason| debug!("declined {node}: {reason}")).is_ok()
    }

    /// Whether a node is worth moving its weights here from host memory.
    pub fn wants(&self, node: &Node) -> bool {
        ops::batch_size(node) >= config::get().offload_min_batch
    }
}
