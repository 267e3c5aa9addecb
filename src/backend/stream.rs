//! What ggml calls a backend, and its events.

use super::{Device, OpenDevice};
use crate::driver::Ticket;
use crate::error::Result;
use parking_lot::Mutex;
use std::sync::Arc;

/// The streams of one device share its queue, so they are ordered among themselves without events.
pub struct Stream {
    pub index: usize,
    pub device: Arc<OpenDevice>,
}

/// A point in a device's queue. The host carries it to other devices, whose contexts share nothing.
#[derive(Default)]
pub struct Event(Mutex<Option<(Arc<OpenDevice>, Ticket)>>);

impl Stream {
    pub fn new(device: &Device) -> Result<Self> {
        Ok(Self { index: device.index, device: device.open()? })
    }

    pub fn record(&self, event: &Event) -> Result<()> {
        *event.0.lock() = Some((self.device.clone(), self.device.flush()?));
        Ok(())
    }

    /// Makes this stream's later work wait for the event.
    pub fn wait(&self, event: &Event) -> Result<()> {
        let is_ours = event.0.lock().as_ref().is_some_and(|(device, _)| Arc::ptr_eq(device, &self.device));
        if is_ours { Ok(()) } else { event.synchronize() }
    }
}

impl Event {
    pub fn synchronize(&self) -> Result<()> {
        let point = self.0.lock().clone();
        point.map_or(Ok(()), |(device, ticket)| device.wait(ticket))
    }
}
