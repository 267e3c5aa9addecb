//! The flow of data in a graph: which nodes read which results. Nodes do not name their sources' producers, so this is
//! found from the addresses.

use crate::ggml::{Location, Node};
use smallvec::SmallVec;
use std::{collections::BTreeMap, ops::Range};

/// A result moves to the ring only if it is no larger than this,
const MAX_MOVED_BYTES: u64 = 256 << 10;
/// and if its last reader is at most this many nodes later.
const MAX_READER_DISTANCE: usize = 40;
/// Large enough that a result's readers have all run before the ring wraps around and overwrites it.
pub const RING_BYTES: u64 = (MAX_READER_DISTANCE as u64 + 2) * MAX_MOVED_BYTES;
const RING_ALIGNMENT: u64 = 128;

/// When one source spans more results than this, those are no longer tracked. Otherwise many such sources would make
/// the lists of readers grow with the square of the graph's size.
const MAX_PRODUCERS: usize = 4;

/// A source of a node, which reads an earlier node's result.
#[derive(Clone, Copy)]
struct Reader {
    node: usize,
    source: usize,
}

/// Both lists have an entry for each node.
pub struct Flow {
    readers: Vec<SmallVec<[Reader; 2]>>,
    is_private: Vec<bool>,
}

/// The nodes whose results have not been overwritten yet, by the first byte of those. No two of the results overlap.
type LiveResults = BTreeMap<Location, usize>;

/// The nodes whose live results overlap these bytes.
fn producers_of(bytes: Range<Location>, live: &LiveResults, graph: &[Node]) -> SmallVec<[usize; 2]> {
    let before_end = live.range(..bytes.end).rev().map(|(_, producer)| *producer);
    before_end.take_while(|producer| graph[*producer].result.range().end > bytes.start).collect()
}

impl Flow {
    pub fn of(graph: &[Node]) -> Self {
        let mut readers = vec![SmallVec::<[Reader; 2]>::new(); graph.len()];
        let mut is_tracked = vec![true; graph.len()];
        let mut live = LiveResults::new();
        for (index, node) in graph.iter().enumerate() {
            for (source, tensor) in node.sources.iter().enumerate() {
                let Some(tensor) = tensor else { continue };
                let producers = producers_of(tensor.range(), &live, graph);
                for &producer in &producers {
                    readers[producer].push(Reader { node: index, source });
                    if producers.len() > MAX_PRODUCERS {
                        live.remove(&graph[producer].result.location);
                        is_tracked[producer] = false;
                    }
                }
            }
            for overwritten in producers_of(node.result.range(), &live, graph) {
                live.remove(&graph[overwritten].result.location);
            }
            live.insert(node.result.location, index);
        }

        let is_private = |index: usize| {
            let readers = &readers[index];
            let are_all_readers_known = is_tracked[index] && graph[index].readers == Some(readers.len() as u32);
            // The app may read a result that no node does. And an app that stops at a node to inspect it, as
            // llama-imatrix does, reads the sources of that last node too.
            let app_may_read = readers.last().is_none_or(|reader| reader.node + 1 == graph.len());
            are_all_readers_known && !app_may_read
        };
        Self { is_private: (0..graph.len()).map(is_private).collect(), readers }
    }

    /// The nodes of this graph that read a node's result, once for each source that does.
    pub fn readers(&self, node: usize) -> impl Iterator<Item = usize> + Clone {
        self.readers[node].iter().map(|reader| reader.node)
    }

    /// Whether [`Self::readers`] are all that read a node's result. Such a result may be stored at another address than
    /// ggml chose, or not at all.
    pub fn is_private(&self, node: usize) -> bool {
        self.is_private[node]
    }

    /// Gives small private results addresses of their own in `ring`.
    ///
    /// ggml's allocator reuses a result's address as soon as it has been read for the last time; in a real layer, Q and
    /// V share theirs. Nodes that share an address cannot change their order, and so could rarely be fused.
    pub fn move_results_to_ring(&self, graph: &mut [Node], ring: &Range<Location>) {
        let mut free = ring.start;
        for index in 0..graph.len() {
            if !self.can_move(index, graph) {
                continue;
            }
            let old = graph[index].result.range();
            let size = (old.end - old.start).next_multiple_of(RING_ALIGNMENT);
            let new_start = if free + size <= ring.end { free } else { ring.start };
            free = new_start + size;

            graph[index].result.location = new_start;
            for reader in &self.readers[index] {
                if let Some(source) = &mut graph[reader.node].sources[reader.source] {
                    source.location = source.location - old.start + new_start;
                }
            }
        }
    }

    fn can_move(&self, index: usize, graph: &[Node]) -> bool {
        let (node, bytes) = (&graph[index], graph[index].result.range());
        // A source that reaches beyond the result would lose the rest of its bytes.
        let can_follow = |reader: &Reader| {
            let read = graph[reader.node].sources[reader.source].map_or(0..0, |source| source.range());
            reader.node <= index + MAX_READER_DISTANCE && bytes.start <= read.start && read.end <= bytes.end
        };
        self.is_private[index]
            && node.is_transient
            && !node.result.kind.is_quantized()
            && bytes.end - bytes.start <= MAX_MOVED_BYTES
            && self.readers[index].iter().all(can_follow)
    }
}
