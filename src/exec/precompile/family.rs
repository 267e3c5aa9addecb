//! One graph that has run, and what it would be at other sizes.
//!
//! Its addresses stay as they are. So do those of the real graphs, to which ggml gives the places that it reserved for
//! the largest.

use super::formula::Formula;
use super::sizes::Sizes;
use crate::ggml::{Graph, Node, Tensor};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::{hash::BuildHasher, mem};

/// A graph as [`crate::ggml::Ggml::preview`] gives it.
pub struct Example {
    pub sizes: Sizes,
    pub nodes: Vec<Node>,
}

pub struct Family {
    graph: Graph,
    /// The first is the preview of `graph`, and all have its ops.
    examples: Vec<Example>,
}

/// The numbers of a tensor that may follow the sizes.
fn numbers(tensor: &mut Tensor) -> impl Iterator<Item = &mut u64> {
    tensor.shape.iter_mut().chain(&mut tensor.strides).chain([&mut tensor.location])
}

fn numbers_of_graph(graph: &mut [Node]) -> impl Iterator<Item = &mut u64> {
    graph.iter_mut().flat_map(Node::tensors_mut).flat_map(numbers)
}

fn has_work(node: &Node) -> bool {
    !node.result.is_empty()
}

fn form(node: &Node) -> (&'static str, usize) {
    (node.op, node.tensors().count())
}

/// A graph of one empty node, with something to compute. Such nodes follow no size: they move recurrent states when the
/// batch's sequences are not neighbours, for instance.
fn filled(node: &Node) -> Vec<Node> {
    let mut node = node.clone();
    node.tensors_mut().for_each(|tensor| tensor.shape = tensor.shape.map(|size| size.max(1)));
    vec![node]
}

/// Leaves them out as ggml's graph would, and numbers the rest anew.
fn without_empty_nodes(graph: Vec<Node>) -> Vec<Node> {
    let (mut kept, mut new_indices) = (Vec::<Node>::new(), Vec::new());
    for mut node in graph {
        for source in node.sources.iter_mut().flatten() {
            source.producer = source.producer.and_then(|old| new_indices[old as usize]);
        }
        node.result.producer = has_work(&node).then_some(kept.len() as u32);
        new_indices.push(node.result.producer);
        if node.result.producer.is_some() {
            kept.push(node);
        } else {
            for producer in node.sources.iter().flatten().filter_map(|source| source.producer) {
                kept[producer as usize].readers.iter_mut().for_each(|readers| *readers -= 1);
            }
        }
    }
    kept
}

impl Family {
    /// Takes the examples, if the preview of this graph is among them and so is one with other sizes.
    pub fn take(graph: &Graph, examples: &mut Vec<Example>) -> Option<Self> {
        let shaped = |node: &Node| (form(node), node.result.shape);
        let is_own = |example: &Example| {
            // Without outputs, a graph lacks its end.
            example.sizes.outputs > 0
                && example.nodes.iter().filter(|node| has_work(node)).map(shaped).eq(graph.iter().map(shaped))
        };
        let own = examples.iter().position(is_own)?;
        examples.swap(0, own);
        let forms: Vec<_> = examples[0].nodes.iter().map(form).collect();
        let is_alike = |example: &Example| example.nodes.iter().map(form).eq(forms.iter().copied());
        examples[1..].iter().any(is_alike).then(|| Self {
            graph: graph.clone(),
            examples: mem::take(examples).into_iter().filter(is_alike).collect(),
        })
    }

    /// The same at each start of a model with the same limits, whichever graph ran first.
    pub fn identity(&self) -> u64 {
        let largest = self.examples.iter().max_by_key(|example| (example.sizes.keys, example.sizes.batch()));
        let mut nodes = largest.map(|example| example.nodes.clone()).unwrap_or_default();
        nodes.iter_mut().flat_map(Node::tensors_mut).for_each(|tensor| tensor.location = 0);
        FxBuildHasher.hash_one(nodes)
    }

    /// The graph at each of the sizes of [`Sizes::sweep`] that changes it.
    pub fn graphs(mut self) -> impl Iterator<Item = Vec<Node>> + Send {
        let sizes: Vec<_> = self.examples.iter().map(|example| example.sizes).collect();
        let (formulas, choices) = self.fit(&sizes);
        let rare_nodes: Vec<_> = self.examples[0].nodes.iter().filter(|node| !has_work(node)).map(filled).collect();
        let (own, graph, mut seen) = (sizes[0], self.graph, FxHashSet::default());
        let resized = Sizes::sweep(&sizes).into_iter().filter_map(move |sizes| {
            let changes: Vec<_> = formulas.iter().map(|formula| (formula.at(sizes) - formula.at(own)) as i64).collect();
            let mut resized = graph.to_vec();
            for (number, choice) in numbers_of_graph(&mut resized).zip(&choices) {
                *number = number.saturating_add_signed(changes[*choice]);
            }
            seen.insert(changes).then(|| without_empty_nodes(resized))
        });
        resized.chain(rare_nodes)
    }

    /// The distinct formulas, and the index of one for each number of the graph. A number that none fits keeps its value.
    fn fit(&mut self, sizes: &[Sizes]) -> (Vec<Formula>, Vec<usize>) {
        let is_in_graph: Vec<_> = self.examples[0].nodes.iter().map(has_work).collect();
        let column = |example: &mut Example| -> Vec<u64> {
            let nodes = example.nodes.iter_mut().zip(&is_in_graph).filter(|(_, is_in_graph)| **is_in_graph);
            nodes.flat_map(|(node, _)| node.tensors_mut().flat_map(numbers)).map(|number| *number).collect()
        };
        let columns: Vec<_> = self.examples.iter_mut().map(column).collect();
        let (mut formulas, mut indices) = (Vec::new(), FxHashMap::default());
        let choose = |position: usize| {
            let values: Vec<_> = columns.iter().map(|column| column[position]).collect();
            *indices.entry(values).or_insert_with_key(|values| {
                formulas.push(Formula::fit(sizes, values).unwrap_or_default());
                formulas.len() - 1
            })
        };
        let choices = (0..columns[0].len()).map(choose).collect();
        (formulas, choices)
    }
}
