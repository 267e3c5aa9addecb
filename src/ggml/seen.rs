//! Recognizes a graph that has not changed since it was last read. The device idles while a graph is read, and
//! comparing ggml's structs takes a fraction of that time.

use super::graph::{head, use_counter};
use super::raw::{TensorHead, ggml_backend_buffer, ggml_cgraph, ggml_tensor};
use super::{Ggml, Graph};
use crate::error::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ffi::{c_int, c_void};

/// Enough for several whole models. The copies of their tensors take 8 MiB.
const MAX_TENSORS: usize = 32 << 10;

/// Keyed by the address of a graph's array of nodes, which tells the splits of one model apart.
#[derive(Default)]
pub struct SeenGraphs {
    snapshots: FxHashMap<usize, Snapshot>,
    tensors: usize,
}

/// A graph, and a copy of all that [`Ggml::graph`] read to make it.
struct Snapshot {
    graph: Graph,
    /// Each node with its use count.
    listed: Vec<(*const ggml_tensor, Option<u32>)>,
    /// The nodes, and after them their other sources.
    heads: Vec<(*const ggml_tensor, TensorHead)>,
    buffers: Vec<(*mut ggml_backend_buffer, BufferState)>,
}

#[derive(PartialEq)]
struct BufferState {
    base: *mut c_void,
    size: usize,
    usage: c_int,
}

/// # Safety
/// `buffer` must be live.
unsafe fn state(ggml: &Ggml, buffer: *mut ggml_backend_buffer) -> BufferState {
    // SAFETY: the caller's promise.
    unsafe {
        BufferState {
            base: (ggml.buffer_base)(buffer),
            size: (ggml.buffer_size)(buffer),
            usage: (ggml.buffer_usage)(buffer),
        }
    }
}

/// # Safety
/// `graph` must be live while the result is used.
unsafe fn listed(ggml: &Ggml, graph: *mut ggml_cgraph) -> impl Iterator<Item = (*const ggml_tensor, Option<u32>)> {
    // SAFETY: the caller's promise.
    let (tensors, uses) = unsafe { (ggml.tensors(graph), use_counter(ggml, graph)) };
    tensors.map(move |tensor| (tensor, uses(tensor)))
}

/// The unsafe ones need a live graph of this ggml.
impl Snapshot {
    fn size(&self) -> usize {
        1 + self.listed.len().max(self.heads.len())
    }

    unsafe fn new(ggml: &Ggml, graph: *mut ggml_cgraph) -> Result<Self> {
        // SAFETY: the caller's promise covers the nodes, their sources, and the buffers of both.
        unsafe {
            let (nodes, listed) = (ggml.graph(graph)?.into(), Vec::from_iter(listed(ggml, graph)));
            let with_sources = |(node, _)| head(node).src.into_iter().chain([node]);
            let used: Vec<_> = ggml.ops(graph).into_iter().flat_map(with_sources).filter(|t| !t.is_null()).collect();
            let buffers: FxHashSet<_> = used.iter().map(|t| head(*t).buffer).filter(|b| !b.is_null()).collect();

            let mut known = FxHashSet::default();
            let sources = listed.iter().flat_map(|(node, _)| head(*node).src).filter(|source| !source.is_null());
            let tensors = listed.iter().map(|(node, _)| *node).chain(sources).filter(|tensor| known.insert(*tensor));
            let heads = tensors.map(|tensor| (tensor, head(tensor).clone())).collect();
            let buffers = buffers.into_iter().map(|buffer| (buffer, state(ggml, buffer))).collect();
            Ok(Self { graph: nodes, listed, heads, buffers })
        }
    }

    unsafe fn is_unchanged(&self, ggml: &Ggml, graph: *mut ggml_cgraph) -> bool {
        // SAFETY: a kept address is followed only after what pointed to it was found unchanged, so it is live.
        unsafe {
            listed(ggml, graph).eq(self.listed.iter().copied())
                && self.heads.iter().all(|(tensor, kept)| head(*tensor) == kept)
                && self.buffers.iter().all(|(buffer, kept)| state(ggml, *buffer) == *kept)
        }
    }
}

impl SeenGraphs {
    /// What [`Ggml::graph`] gives, and the very same value for as long as the graph stays as it is.
    ///
    /// # Safety
    /// `graph` must be a live graph of this ggml.
    pub unsafe fn read(&mut self, ggml: &Ggml, graph: *mut ggml_cgraph) -> Result<Graph> {
        // SAFETY: the caller's promise.
        let (key, snapshot) = unsafe {
            let key = (ggml.nodes)(graph) as usize;
            match self.snapshots.get(&key) {
                Some(snapshot) if snapshot.is_unchanged(ggml, graph) => return Ok(snapshot.graph.clone()),
                _ => (key, Snapshot::new(ggml, graph)?),
            }
        };
        self.tensors -= self.snapshots.remove(&key).map_or(0, |old| old.size());
        if self.tensors + snapshot.size() > MAX_TENSORS {
            *self = Self::default();
        }
        self.tensors += snapshot.size();
        Ok(self.snapshots.entry(key).or_insert(snapshot).graph.clone())
    }
}
