//! Keeps a tensor's offset from leading into another buffer. This runs for every graph that is read; that a tensor ends in the
//! buffer where it starts is checked once for a plan, by `Memory::check`.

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

    /// Where the host names no buffer, or one that stands for several, planning still keeps to the device's buffers.
    ///
    /// # Safety
    /// `buffer` must be null or live.
    unsafe fn of(&mut self, buffer: *mut ggml_backend_buffer) -> &Range<Location> {
        self.buffers.entry(buffer).or_insert_with(|| {
            // SAFETY: the caller's promise.
            let extent = || unsafe { ((self.ggml.buffer_base)(buffer), (self.ggml.buffer_size)(buffer)) };
            match (!buffer.is_null()).then(extent) {
                Some((base, size)) if !base.is_null() || size == 0 => base as u64..base as u64 + size as u64,
                _ => 0..Location::MAX,
            }
        })
    }

    /// # Safety
    /// `node` must have been read from `head`, whose sources and buffers are live.
    pub unsafe fn check(&mut self, node: &Node, head: &TensorHead) -> Result<()> {
        for tensor in head.src[..node.sources.len()].iter().map(|source| source.cast()).chain([&raw const *head]) {
            // SAFETY: the caller's promise.
            let Some(tensor): Option<&TensorHead> = (unsafe { tensor.as_ref() }) else { continue };
            // SAFETY: the caller's promise.
            let (start, buffer) = (tensor.data as Location, unsafe { self.of(tensor.buffer) });
            if !buffer.contains(&start) && !tensor.ne.contains(&0) {
                let reason = format!("{start:#x} is outside its tensor's buffer, {buffer:#x?}");
                return Err(Error::Invalid(format!("cannot compute {node}: {reason}")));
            }
        }
        Ok(())
    }
}
