//! Checks that each tensor starts inside the buffer that it names, so that a bad offset cannot reach another buffer.
//! That it also ends there is checked once for each plan, by `Memory::check`.

use super::raw::{TensorHead, ggml_backend_buffer};
use super::{Ggml, Location, Node};
use crate::error::{Error, Result};
use rustc_hash::FxHashMap;
use std::ops::Range;

pub struct Bounds<'a> {
    ggml: &'a Ggml,
    buffers: FxHashMap<*mut ggml_backend_buffer, Range<Location>>,
}

impl<'a> Bounds<'a> {
    pub fn new(ggml: &'a Ggml) -> Self {
        Self { ggml, buffers: FxHashMap::default() }
    }

    /// The buffer's addresses. Any address passes for a tensor without a buffer, or in one that stands for several and
    /// so has no base. Planning still keeps such a tensor inside the device's buffers.
    ///
    /// # Safety
    /// `buffer` must be null or live.
    unsafe fn range_of(&mut self, buffer: *mut ggml_backend_buffer) -> &Range<Location> {
        self.buffers.entry(buffer).or_insert_with(|| {
            if buffer.is_null() {
                return 0..Location::MAX;
            }
            // SAFETY: the caller's promise.
            let (base, size) = unsafe { ((self.ggml.buffer_base)(buffer), (self.ggml.buffer_size)(buffer)) };
            if base.is_null() && size > 0 { 0..Location::MAX } else { base as u64..base as u64 + size as u64 }
        })
    }

    /// # Safety
    /// `node` must have been read from `head`, whose sources and buffers are live.
    pub unsafe fn check(&mut self, node: &Node, head: &TensorHead) -> Result<()> {
        for tensor in head.src[..node.sources.len()].iter().map(|source| source.cast()).chain([&raw const *head]) {
            // SAFETY: the caller's promise.
            let Some(tensor): Option<&TensorHead> = (unsafe { tensor.as_ref() }) else { continue };
            // SAFETY: the caller's promise.
            let (start, buffer) = (tensor.data as Location, unsafe { self.range_of(tensor.buffer) });
            if !buffer.contains(&start) && !tensor.ne.contains(&0) {
                let reason = format!("{start:#x} is outside its tensor's buffer, {buffer:#x?}");
                return Err(Error::Invalid(format!("cannot compute {node}: {reason}")));
            }
        }
        Ok(())
    }
}
