//! A listed device. It is open only while a buffer or a backend needs it.

use super::{OpenDevice, host_memory};
use crate::driver::{Adapter, DeviceInfo, DeviceKind};
use crate::error::{Error, Result};
use crate::ggml::Node;
use crate::{config, ops, process};
use parking_lot::Mutex;
use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};
use tracing::debug;

pub struct Device {
    pub index: usize,
    adapter: Box<dyn Adapter>,
    open: Mutex<Weak<OpenDevice>>,
    /// Why it cannot compute at all: the start-up check did not build, or gave a wrong answer.
    defect: OnceLock<Error>,
}

impl Device {
    pub fn new(index: usize, adapter: Box<dyn Adapter>) -> Self {
        Self { index, adapter, open: Mutex::default(), defect: OnceLock::new() }
    }

    pub fn adapter(&self) -> &dyn Adapter {
        &*self.adapter
    }

    pub fn info(&self) -> &DeviceInfo {
        self.adapter.info()
    }

    pub fn open(&self) -> Result<Arc<OpenDevice>> {
        process::refuse_if_forked()?;
        let mut open = self.open.lock();
        if let Some(device) = open.upgrade() {
            return Ok(device);
        }
        if let Some(defect) = self.defect.get() {
            return Err(defect.clone());
        }
        let device = OpenDevice::new(self.index, &*self.adapter).map(Arc::new).inspect_err(|error| {
            if matches!(error, Error::Build { .. } | Error::Faulty(_)) {
                self.defect.get_or_init(|| error.clone());
            }
        })?;
        *open = Arc::downgrade(&device);
        Ok(device)
    }

    pub fn is_defective(&self) -> bool {
        self.defect.get().is_some()
    }

    pub fn free_memory(&self) -> u64 {
        let measured = match self.info().kind {
            DeviceKind::Discrete => self.adapter.free_memory(),
            DeviceKind::Integrated | DeviceKind::Cpu => host_memory::available(Path::new("/")),
        };
        let open = self.open.lock().upgrade();
        self.info().free_memory(measured, open.map_or(0, |device| device.gpu.allocated()))
    }

    /// ggml spreads a model over buffers of this size. Allocations have failed at two thirds of the driver's limit.
    pub fn advised_buffer_size(&self) -> u64 {
        self.info().max_allocation.min(self.info().memory / 2)
    }

    /// Whether llama.cpp should leave weights in their mapped files.
    pub fn maps_weights(&self) -> bool {
        config::get().map_weights && self.adapter.imports_host_memory()
    }

    pub fn supports(&self, node: &Node) -> bool {
        ops::supports(node, &crate::exec::settings()).inspect_err(|reason| debug!("declined {node}: {reason}")).is_ok()
    }

    /// Whether a node is worth moving its weights here from host memory.
    pub fn should_offload(&self, node: &Node) -> bool {
        ops::batch_size(node) >= config::get().offload_min_batch && !self.is_defective()
    }
}
