//! Reads ggml's tensors and graphs into plain values.

use super::bounds::Bounds;
use super::raw::{self, GraphHead, TensorHead, ggml_cgraph, ggml_tensor};
use super::versions::Versions;
use super::{Ggml, Node, Tensor, Type};
use crate::error::Result;
use std::{mem::offset_of, slice};

/// # Safety
/// `tensor` must be live for `'a`.
pub(super) unsafe fn head<'a>(tensor: *const ggml_tensor) -> &'a TensorHead {
    // SAFETY: the caller's promise.
    unsafe { &*tensor.cast() }
}

/// Until January 2026, llama.cpp read its embeddings without flagging them as outputs. The matmul for the logits uses
/// them too, so only their names give them away: `result_norm` and `result_embd_pooled`.
fn is_output(head: &TensorHead) -> bool {
    head.flags & raw::FLAG_OUTPUT != 0 || head.name_start.starts_with(b"result_")
}

/// How often `tensor` is a source in the whole graph, of which `graph` may be only one split. ggml keeps these counts
/// in a hash set with linear probing.
///
/// # Safety
/// `graph` must be live.
unsafe fn use_count(graph: &GraphHead, tensor: *const ggml_tensor) -> Option<u32> {
    if graph.use_counts.is_null() || graph.slots == 0 {
        return None;
    }
    // If ggml ever hashes differently, the tensor is not found and nothing is fused.
    let first = (tensor as usize >> 4) % graph.slots;
    // SAFETY: the three arrays have an entry, or a bit, for each slot.
    unsafe {
        let mut occupied = (first..graph.slots)
            .chain(0..first)
            .take_while(|slot| *graph.occupied.add(slot / 32) >> (slot % 32) & 1 != 0);
        let slot = occupied.find(|slot| *graph.keys.add(*slot) == tensor)?;
        (*graph.use_counts.add(slot)).try_into().ok()
    }
}

/// Gives a node's [`use_count`], if this ggml's graphs are laid out as we know them.
///
/// # Safety
/// `graph` must be live while the result is used.
pub(super) unsafe fn use_counter(ggml: &Ggml, graph: *mut ggml_cgraph) -> impl Fn(*const ggml_tensor) -> Option<u32> {
    // SAFETY: the caller's promise.
    let graph = unsafe { Some(&*graph.cast::<GraphHead>()).filter(|head| head.nodes == (ggml.nodes)(graph)) };
    // SAFETY: the caller's promise.
    move |tensor| unsafe { use_count(graph?, tensor) }
}

/// All of these need a live tensor or graph of this ggml, whose sources and buffers are then live too.
impl Ggml {
    unsafe fn is_in_compute_buffer(&self, head: &TensorHead) -> bool {
        // SAFETY: the caller's promise.
        !head.buffer.is_null() && unsafe { (self.buffer_usage)(head.buffer) } == raw::USAGE_COMPUTE
    }

    pub unsafe fn tensor(&self, tensor: *const ggml_tensor) -> Tensor {
        // SAFETY: the caller's promise.
        unsafe {
            let head = head(tensor);
            let is_whole_leaf = head.op == 0 && head.view_src.is_null() && !head.buffer.is_null();
            Tensor {
                kind: Type(head.kind),
                shape: head.ne.map(i64::cast_unsigned),
                strides: head.nb,
                location: head.data as u64,
                is_persistent_leaf: is_whole_leaf && !self.is_in_compute_buffer(head),
                producer: None,
            }
        }
    }

    /// The tensor's name, escaped so that it fits on one line of a log.
    pub unsafe fn name(&self, tensor: *const ggml_tensor) -> String {
        // SAFETY: the name has at least these bytes in every fork.
        let bytes = unsafe { &*tensor.byte_add(offset_of!(TensorHead, name_start)).cast::<[u8; 64]>() };
        let name = bytes.split(|byte| *byte == 0).next().unwrap_or_default();
        String::from_utf8_lossy(name).escape_debug().to_string()
    }

    unsafe fn op_name(&self, tensor: *const ggml_tensor) -> &'static str {
        // SAFETY: the caller's promise.
        self.op_names.of(unsafe { head(tensor) })
    }

    /// The graph's nodes, without the null ones that llama.cpp's RPC server lets through.
    pub(super) unsafe fn tensors(&self, graph: *mut ggml_cgraph) -> impl Iterator<Item = *const ggml_tensor> {
        // SAFETY: the caller's promise covers the graph's array of nodes.
        let tensors = unsafe {
            let count = (self.node_count)(graph) as usize;
            if count == 0 { &[] } else { slice::from_raw_parts((self.nodes)(graph), count) }
        };
        tensors.iter().copied().filter(|tensor| !tensor.is_null())
    }

    unsafe fn has_work(&self, tensor: *const ggml_tensor, op: &str) -> bool {
        // SAFETY: the caller's promise.
        !Node::is_view(op) && unsafe { self.is_computed(tensor) && !head(tensor).ne.contains(&0) }
    }

    /// The tensors of [`Self::graph`], with the names of their ops.
    pub unsafe fn ops(&self, graph: *mut ggml_cgraph) -> Vec<(*const ggml_tensor, &'static str)> {
        // SAFETY: the caller's promise.
        unsafe {
            let named = self.tensors(graph).map(|tensor| (tensor, self.op_name(tensor)));
            named.filter(|(tensor, op)| self.has_work(*tensor, op)).collect()
        }
    }

    pub unsafe fn node(&self, tensor: *const ggml_tensor) -> Node {
        // SAFETY: the caller's promise.
        unsafe { self.named_node(tensor, self.op_name(tensor)) }
    }

    unsafe fn named_node(&self, tensor: *const ggml_tensor, op: &'static str) -> Node {
        // SAFETY: the caller's promise.
        unsafe {
            let head = head(tensor);
            let count = head.src.iter().rposition(|source| !source.is_null()).map_or(0, |last| last + 1);
            let sources = head.src[..count].iter().map(|&source| (!source.is_null()).then(|| self.tensor(source)));
            Node {
                op,
                parameters: head.op_params,
                result: self.tensor(tensor),
                sources: sources.collect(),
                readers: None,
                is_movable: self.is_in_compute_buffer(head),
            }
        }
    }

    pub unsafe fn is_computed(&self, tensor: *const ggml_tensor) -> bool {
        // SAFETY: the caller's promise.
        !self.flags_nodes || unsafe { head(tensor) }.flags & raw::FLAG_COMPUTE != 0
    }

    /// The nodes of a graph that is not allocated yet, with those that are empty. A weight has its location, a tensor
    /// that has no memory yet has its offset as a view, and any other has zero.
    pub unsafe fn preview(&self, graph: *mut ggml_cgraph) -> Vec<Node> {
        let place = |tensor: &mut Tensor, head: &TensorHead| {
            if !tensor.is_persistent_leaf {
                tensor.location = if head.data.is_null() { head.view_offs as u64 } else { 0 };
            }
        };
        let mut nodes = Vec::new();
        // SAFETY: the caller's promise covers the graph's array of nodes, and each tensor in it.
        unsafe {
            for tensor in self.tensors(graph) {
                let (own, op) = (head(tensor), self.op_name(tensor));
                if !Node::is_view(op) && self.is_computed(tensor) {
                    let mut node = self.named_node(tensor, op);
                    place(&mut node.result, own);
                    for (source, &raw) in node.sources.iter_mut().zip(&own.src) {
                        source.iter_mut().for_each(|source| place(source, head(raw)));
                    }
                    nodes.push(node);
                }
            }
        }
        nodes
    }

    /// The nodes that have something to compute. Fails if a tensor of one starts outside its buffer.
    /// Whatever this reads, `seen.rs` must compare.
    pub(super) unsafe fn graph(&self, graph: *mut ggml_cgraph) -> Result<Vec<Node>> {
        // SAFETY: the caller's promise covers the graph's array of nodes, and each tensor in it.
        unsafe {
            let (uses_of, mut versions, mut bounds) =
                (use_counter(self, graph), Versions::default(), Bounds::new(self));
            for tensor in self.tensors(graph) {
                let (own, op) = (head(tensor), self.op_name(tensor));
                // A result that no node uses must be for the application to read, even if it is not flagged.
                let uses = uses_of(tensor).filter(|uses| (*uses > 0 || own.ne.contains(&0)) && !is_output(own));
                versions.note_listed(tensor, own, uses);
                let producers = own
                    .src
                    .map(|source| if source.is_null() { None } else { versions.note_source(source, head(source)) });
                if self.has_work(tensor, op) {
                    let mut node = self.named_node(tensor, op);
                    bounds.check(&node, own)?;
                    for (source, producer) in node.sources.iter_mut().zip(producers) {
                        source.iter_mut().for_each(|source| source.producer = producer);
                    }
                    versions.push(tensor, own, node);
                }
            }
            Ok(versions.into_nodes())
        }
    }
}
