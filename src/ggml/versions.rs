//! Finds, while a graph is read, which node's result each source is, and who else may read that result.
//!
//! A tensor, its views and the results of in-place ops on them share one storage. Each node that writes the storage
//! makes a new version of it, and a source is a view of the latest.

use super::Node;
use super::raw::{TensorHead, ggml_tensor};
use rustc_hash::{FxHashMap, FxHashSet};

type Id = *const ggml_tensor;

#[derive(Default)]
struct Storage {
    /// The index of the node that wrote it last.
    latest: Option<usize>,
    /// Whether a node of this graph made it, and the application reads none of its tensors.
    is_internal: bool,
    /// The uses of its tensors that ggml has counted in its whole graph, less those that this split has shown.
    uses_elsewhere: i64,
}

#[derive(Default)]
pub(super) struct Versions {
    nodes: Vec<Node>,
    /// For each node, the sources so far that are its result.
    readers: Vec<u32>,
    storages: FxHashMap<Id, Storage>,
    listed: FxHashSet<Id>,
}

fn storage_of(tensor: Id, head: &TensorHead) -> Id {
    if head.view_src.is_null() { tensor } else { head.view_src }
}

impl Versions {
    /// For each tensor that the graph lists, be it a view. `uses` is unknown if the application may read the tensor.
    pub fn note_listed(&mut self, tensor: Id, head: &TensorHead, uses: Option<u32>) {
        self.listed.insert(tensor);
        let storage = self.storages.entry(storage_of(tensor, head)).or_default();
        storage.is_internal = uses.is_some() && (storage.is_internal || head.view_src.is_null());
        storage.uses_elsewhere += i64::from(uses.unwrap_or(0));
    }

    /// For each source of a listed tensor. Gives the node whose result it is a view of.
    pub fn note_source(&mut self, source: Id, head: &TensorHead) -> Option<u32> {
        let storage = self.storages.get_mut(&storage_of(source, head))?;
        // The uses of a view that is not listed were never added.
        storage.is_internal &= self.listed.contains(&source);
        storage.uses_elsewhere -= 1;
        storage.latest.map(|index| index as u32)
    }

    /// For a listed tensor that has something to compute. The node's sources must have their producers.
    pub fn push(&mut self, tensor: Id, head: &TensorHead, mut node: Node) {
        let index = self.nodes.len();
        for producer in node.sources.iter().flatten().filter_map(|source| source.producer) {
            self.readers[producer as usize] += 1;
        }
        node.result.producer = Some(index as u32);
        node.is_movable &= head.view_src.is_null();

        let storage = self.storages.entry(storage_of(tensor, head)).or_default();
        if let Some(earlier) = storage.latest.replace(index) {
            let old = &mut self.nodes[earlier];
            old.is_movable = false;
            // Once an op has taken a version and written over all of it, nobody else can read that.
            let takes_it =
                |source: &super::Tensor| source.producer == old.result.producer && source.contains(&old.result);
            let replaces_it = node.result.is_contiguous() && node.result.contains(&old.result);
            if replaces_it && node.sources.iter().flatten().any(takes_it) {
                old.readers = Some(self.readers[earlier]);
            }
        }
        self.nodes.push(node);
        self.readers.push(0);
    }

    pub fn into_nodes(mut self) -> Vec<Node> {
        for storage in self.storages.values().filter(|storage| storage.is_internal && storage.uses_elsewhere == 0) {
            if let Some(latest) = storage.latest {
                self.nodes[latest].readers = Some(self.readers[latest]);
            }
        }
        self.nodes
    }
}
