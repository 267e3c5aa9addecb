//! The flow of data in a graph: which nodes read which results.

use crate::ggml::{Location, Node, Tensor};
use smallvec::SmallVec;
use std::ops::Range;

/// A result moves to the ring only if it is no larger than this.
const MAX_SMALL_BYTES: u64 = 256 << 10;
/// Or than this, if it has so few rows. A launch more would still cost such a batch much of its time.
const MAX_MOVED_BYTES: u64 = 1 << 20;
const FEW_ROWS: u64 = 16;
pub const RING_BYTES: u64 = 42 * MAX_SMALL_BYTES;
const RING_ALIGNMENT: u64 = 128;

/// A source of a node, which reads an earlier node's result.
#[derive(Clone, Copy)]
pub struct Reader {
    pub node: usize,
    pub source: usize,
}

/// Both lists have an entry for each node.
pub struct Flow {
    readers: Vec<SmallVec<[Reader; 2]>>,
    is_private: Vec<bool>,
    /// The index of the first node in ggml's graph, of which this one may be a part.
    first: Option<u32>,
}

impl Flow {
    pub fn of(graph: &[Node]) -> Self {
        // Nodes that we have made ourselves are not numbered in order.
        let first = graph.first().and_then(|node| node.result.producer);
        let first =
            first.filter(|first| (*first..).zip(graph).all(|(index, node)| node.result.producer == Some(index)));
        let mut flow = Self { readers: vec![SmallVec::new(); graph.len()], is_private: Vec::new(), first };
        for (node, sources) in graph.iter().map(|node| &node.sources).enumerate() {
            for (source, tensor) in sources.iter().enumerate() {
                if let Some(producer) = tensor.and_then(|tensor| flow.producer(&tensor)) {
                    flow.readers[producer].push(Reader { node, source });
                }
            }
        }

        let is_private = |(node, readers): (&Node, &SmallVec<[Reader; 2]>)| {
            // The app may read a result that no node does. And an app that stops at a node to inspect it, as
            // llama-imatrix does, reads the sources of that last node too.
            let app_may_read = readers.last().is_none_or(|reader| reader.node + 1 == graph.len());
            node.readers == Some(readers.len() as u32) && !app_may_read
        };
        flow.is_private = graph.iter().zip(&flow.readers).map(is_private).collect();
        flow
    }

    /// The node of this graph whose result the tensor is, or is a view of.
    pub fn producer(&self, tensor: &Tensor) -> Option<usize> {
        self.node_numbered(tensor.producer)
    }

    /// The node of this graph that has this index in ggml's.
    pub fn node_numbered(&self, number: Option<u32>) -> Option<usize> {
        let index = number?.checked_sub(self.first?)? as usize;
        (index < self.readers.len()).then_some(index)
    }

    /// The sources in this graph that read a node's result, in order.
    pub fn readers(&self, node: usize) -> &[Reader] {
        &self.readers[node]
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
        let sizes: Vec<_> = (0..graph.len()).map(|index| self.size_in_ring(index, graph)).collect();
        let mut taken_before = vec![0];
        for size in &sizes {
            taken_before.push(taken_before[taken_before.len() - 1] + size.unwrap_or(0));
        }

        let mut free = ring.start;
        for (index, size) in sizes.into_iter().enumerate() {
            let (Some(size), Some(last)) = (size, self.readers[index].last()) else { continue };
            // The ring must not come round before the last reader has run. It skips less than one result at its end.
            if taken_before[last.node + 1] - taken_before[index] + MAX_MOVED_BYTES > RING_BYTES {
                continue;
            }
            let old_start = graph[index].result.location;
            let new_start = if free + size <= ring.end { free } else { ring.start };
            free = new_start + size;

            graph[index].result.location = new_start;
            for reader in &self.readers[index] {
                if let Some(source) = &mut graph[reader.node].sources[reader.source] {
                    source.location = source.location - old_start + new_start;
                }
            }
        }
    }

    /// Nothing for a result that must stay where it is.
    fn size_in_ring(&self, index: usize, graph: &[Node]) -> Option<u64> {
        let Node { result, is_movable, .. } = &graph[index];
        let bytes = result.range().end - result.location;
        // A source that reaches beyond the result would lose the rest of its bytes.
        let can_follow =
            |reader: &Reader| graph[reader.node].source(reader.source).is_some_and(|read| result.contains(&read));
        let max_bytes = if result.rows() <= FEW_ROWS { MAX_MOVED_BYTES } else { MAX_SMALL_BYTES };
        let can_move = self.is_private[index] && *is_movable && !result.kind.is_quantized() && bytes <= max_bytes;
        (can_move && self.readers[index].iter().all(can_follow)).then(|| bytes.next_multiple_of(RING_ALIGNMENT))
    }
}
