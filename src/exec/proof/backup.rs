//! Lets a graph start again after a part of it has run. ggml reuses the memory of a graph's inputs for its results, and
//! recurrent states are updated in place, so running it twice would give other results.

use crate::error::{Error, Result, if_room};
use crate::ggml::{Location, Node};
use crate::memory::{Memory, Rows};
use rangemap::RangeSet;

/// Of host memory. With more to keep, a failed proof fails its graph.
const MAX_BYTES: u64 = 256 << 20;

pub struct Backup {
    /// Nothing if they are too large.
    pieces: Option<Vec<Piece>>,
}

struct Piece {
    start: Location,
    bytes: Vec<u8>,
}

/// Whether the node writes every byte in its result's range. If not, later nodes may still read what was there before.
fn overwrites_all(node: &Node) -> bool {
    node.result.is_contiguous() && node.op != "SET_ROWS"
}

/// Whether a source only names where the result goes.
fn is_destination(node: &Node, source: usize) -> bool {
    matches!((node.op, source), ("SET_ROWS", 2) | ("CPY", 1))
}

/// The bytes that the graph may read as they were before it, and then overwrites. A KV cache is not among them: it is
/// written first, and writing the same rows again does no harm.
fn overwritten_inputs(graph: &[Node]) -> RangeSet<Location> {
    let (mut computed, mut inputs, mut overwritten) = (RangeSet::new(), RangeSet::new(), RangeSet::new());
    for node in graph.iter().filter(|node| !node.result.is_empty()) {
        let mut written = vec![node.result.range()];
        for (index, source) in node.sources.iter().enumerate() {
            let Some(source) = source.filter(|source| !source.is_empty() && !is_destination(node, index)) else {
                continue;
            };
            inputs.extend(computed.gaps(&source.range()));
            // An optimizer also changes the moments among its sources.
            if node.op.starts_with("OPT_STEP") {
                written.push(source.range());
            }
        }
        for range in written {
            let shared = inputs.overlapping(&range).map(|input| input.start.max(range.start)..input.end.min(range.end));
            overwritten.extend(shared);
        }
        if overwrites_all(node) {
            computed.insert(node.result.range());
        }
    }
    overwritten
}

impl Backup {
    /// Waits for all queued work.
    pub fn of(graph: &[Node], memory: &mut Memory) -> Result<Self> {
        let ranges = overwritten_inputs(graph);
        if ranges.iter().map(|range| range.end - range.start).sum::<u64>() > MAX_BYTES {
            return Ok(Self { pieces: None });
        }
        let mut pieces = Vec::new();
        for range in ranges.into_iter().flat_map(|range| memory.split_by_buffer(range)).collect::<Vec<_>>() {
            let Some(bytes) = if_room(memory.peek(range.clone()))? else { return Ok(Self { pieces: None }) };
            pieces.push(Piece { start: range.start, bytes });
        }
        Ok(Self { pieces: Some(pieces) })
    }

    /// `failure` is the reason for which the graph stopped.
    pub fn restore(&self, memory: &mut Memory, failure: &str) -> Result<()> {
        let Some(pieces) = &self.pieces else {
            return Err(Error::Invalid(format!(
                "{failure}, and there was no room to keep this graph's inputs; later graphs do without that kernel"
            )));
        };
        for Piece { start, bytes } in pieces {
            memory.write(Rows::single(*start, bytes.len() as u64), bytes)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ggml::{Tensor, Type};

    /// Each tensor has 100 bytes.
    fn node(op: &'static str, result: Location, sources: &[Location]) -> Node {
        let at = |location| Tensor::contiguous(Type::F32, [25, 1, 1, 1], location);
        let sources = sources.iter().map(|location| Some(at(*location))).collect();
        Node { op, parameters: [0; 16], result: at(result), sources, readers: None, is_movable: false }
    }

    #[test]
    fn inputs_that_are_overwritten_are_kept_while_results_and_a_kv_cache_are_not() {
        let (input, state, cache, result) = (0, 200, 400, 600);
        let mut graph = vec![
            node("ADD", result, &[input, state]),
            node("SET_ROWS", cache, &[result, input, cache]),
            node("ADD", input + 40, &[cache, result]),
            node("SQR", result, &[result]),
            node("CPY", state, &[result, state]),
        ];
        assert_eq!(Vec::from_iter(overwritten_inputs(&graph)), [40..100, 200..300]);
        graph.push(node("SET_ROWS", cache, &[result, input, cache]));
        assert_eq!(Vec::from_iter(overwritten_inputs(&graph)), [40..100, 200..300, 400..500]);
    }
}
