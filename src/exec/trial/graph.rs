//! A small graph, as ggml would hand it over, with every value that the CPU computes for it.

use super::formats::{self, Random};
use crate::ggml::{Location, Node, Tensor, Type};
use std::collections::BTreeMap;

/// Errors are shares of an element's size plus its result's typical size. This allows for a result in half floats.
const PLAIN_TOLERANCE: f32 = 0.002;
/// Rounding a product's input to Q8_1 reaches 0.022 in these cases.
const PRODUCT_TOLERANCE: f32 = 0.05;
/// A gate multiplies two such products, and its result is rounded again for a third. That reaches 0.056.
const GATED_TOLERANCE: f32 = 0.12;
const ALIGNMENT: u64 = 256;

/// Of dimensions 1 to 3.
pub type RowIndex = [u64; 3];

pub struct Graph {
    pub nodes: Vec<Node>,
    /// What the device gets before the graph runs.
    pub inputs: Vec<(Location, Vec<u8>)>,
    pub tolerance: f32,
    /// Of each tensor that is no view, by its location.
    values: BTreeMap<Location, Vec<f32>>,
    /// Of the tensors so far.
    pub end: Location,
    random: Random,
}

pub fn row_indices(shape: [u64; 4]) -> impl Iterator<Item = RowIndex> {
    let [_, ne1, ne2, ne3] = shape;
    (0..ne1 * ne2 * ne3).map(move |row| [row % ne1, row / ne1 % ne2, row / (ne1 * ne2)])
}

/// Dimensions that are left out have size 1.
pub fn shape(sizes: &[u64]) -> [u64; 4] {
    std::array::from_fn(|dimension| sizes.get(dimension).copied().unwrap_or(1))
}

impl Graph {
    pub fn new(start: Location, seed: u64) -> Self {
        let (nodes, inputs, values) = Default::default();
        Self { nodes, inputs, tolerance: PLAIN_TOLERANCE, values, end: start, random: Random(seed) }
    }

    fn place(&mut self, kind: Type, shape: [u64; 4]) -> Tensor {
        let tensor = Tensor::contiguous(kind, shape, self.end);
        self.end = tensor.range().end.next_multiple_of(ALIGNMENT);
        tensor
    }

    fn leaf(&mut self, kind: Type, sizes: &[u64], bytes: Vec<u8>) -> Tensor {
        let tensor = self.place(kind, shape(sizes));
        self.values.insert(tensor.location, formats::decode(kind, &bytes));
        self.inputs.push((tensor.location, bytes));
        tensor
    }

    /// `value` gets each element's index.
    pub fn given(&mut self, kind: Type, sizes: &[u64], value: impl Fn(u64) -> f32) -> Tensor {
        let bytes = (0..sizes.iter().product()).flat_map(|index| formats::encode(kind, value(index))).collect();
        self.leaf(kind, sizes, bytes)
    }

    /// Its values have about this size.
    pub fn random(&mut self, kind: Type, sizes: &[u64], size: f32) -> Tensor {
        let blocks = sizes.iter().product::<u64>() / kind.block_values();
        let bytes = (0..blocks).flat_map(|_| formats::random_block(kind, size, &mut self.random)).collect();
        self.leaf(kind, sizes, bytes)
    }

    pub fn activations(&mut self, sizes: &[u64]) -> Tensor {
        self.random(Type::F32, sizes, 1.0)
    }

    /// They may be reordered, and a product with them keeps the size of its input.
    pub fn weights(&mut self, kind: Type, sizes: &[u64]) -> Tensor {
        Tensor { is_persistent_leaf: true, ..self.random(kind, sizes, (sizes[0] as f32).sqrt().recip()) }
    }

    /// The indices repeat where the tensor is smaller, as ggml's broadcasts do.
    pub fn row(&self, tensor: &Tensor, index: RowIndex) -> &[f32] {
        let offset: u64 = (1..4).map(|d| index[d - 1] % tensor.shape[d] * tensor.strides[d]).sum();
        let (start, values) = self.values.range(..=tensor.location).next_back().expect("the tensor is of this graph");
        let first = (tensor.location + offset - start) / tensor.kind.block_bytes() * tensor.kind.block_values();
        &values[first as usize..][..tensor.shape[0] as usize]
    }

    pub fn values_of(&self, tensor: &Tensor) -> Vec<f32> {
        row_indices(tensor.shape).flat_map(|index| self.row(tensor, index)).copied().collect()
    }

    /// Adds a node, whose result has the rows that `compute` gives.
    pub fn add(
        &mut self,
        op: &'static str,
        (kind, shape): (Type, [u64; 4]),
        sources: &[Tensor],
        compute: impl Fn(&Self, RowIndex) -> Vec<f32>,
    ) -> Tensor {
        let values = row_indices(shape).flat_map(|index| compute(self, index)).collect();
        let result = self.place(kind, shape);
        self.add_into(op, result, sources, values)
    }

    /// The same for a result that has its place already, and these values afterwards.
    pub fn add_into(&mut self, op: &'static str, result: Tensor, sources: &[Tensor], values: Vec<f32>) -> Tensor {
        for producer in sources.iter().filter_map(|source| source.producer) {
            let node = &mut self.nodes[producer as usize];
            node.readers = Some(node.readers.unwrap_or(0) + 1);
            node.is_movable = true;
        }
        self.tolerance = self.tolerance.max(match op {
            "SWIGLU" => GATED_TOLERANCE,
            "MUL_MAT" | "MUL_MAT_ID" | "FLASH_ATTN_EXT" => PRODUCT_TOLERANCE,
            _ => PLAIN_TOLERANCE,
        });
        let result = Tensor { producer: Some(self.nodes.len() as u32), ..result };
        let sources = sources.iter().copied().map(Some).collect();
        self.nodes.push(Node { op, parameters: [0; 16], result, sources, readers: None, is_movable: false });
        self.values.insert(result.location, values);
        result
    }

    /// Of the last node.
    pub fn set_parameters(&mut self, words: &[u32]) {
        let node = self.nodes.last_mut().expect("parameters belong to a node");
        node.parameters[..words.len()].copy_from_slice(words);
    }

    /// The nodes that no other reads. Only their results are sure to be stored.
    pub fn outputs(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.readers.is_none())
    }
}
