//! Which steps are fused, and which may not be. `ctest/differential.c` checks the results.

mod hazards;
mod rules;

use super::*;
use crate::ggml::Type;
use crate::kernels::{Call, Kernel};
use crate::ops::tests::{B580, Imagined, Q4_0, SETTINGS, node};

const RING: Range<Location> = 1 << 36..(1 << 36) + RING_BYTES;
/// Tensors in different slots do not overlap.
const SLOT_BYTES: u64 = 1 << 26;
/// Tests choose the slots below this themselves.
const FIRST_FREE_SLOT: u64 = 16;

fn in_slot(slot: u64, shape: [u64; 4]) -> Tensor {
    Tensor::contiguous(Type::F32, shape, slot * SLOT_BYTES)
}

fn row(slot: u64) -> Tensor {
    in_slot(slot, [64, 1, 1, 1])
}

/// A graph in the making. Each result that a node reads is read by nothing else.
#[derive(Clone, Default)]
struct Builder {
    nodes: Vec<Node>,
    tensors: u64,
}

impl Builder {
    fn leaf(&mut self, kind: Type, shape: [u64; 4]) -> Tensor {
        self.tensors += 1;
        Tensor::contiguous(kind, shape, (FIRST_FREE_SLOT + self.tensors) * SLOT_BYTES)
    }

    fn floats(&mut self, shape: [u64; 4]) -> Tensor {
        self.leaf(Type::F32, shape)
    }

    fn add_into(&mut self, op: &'static str, result: Tensor, sources: &[Tensor]) -> Tensor {
        for producer in sources.iter().filter_map(|source| source.producer) {
            let readers = &mut self.nodes[producer as usize].readers;
            *readers = Some(readers.unwrap_or(0) + 1);
        }
        let result = Tensor { producer: Some(self.nodes.len() as u32), ..result };
        self.nodes.push(node(op, result, sources));
        result
    }

    fn add(&mut self, op: &'static str, shape: [u64; 4], sources: &[Tensor]) -> Tensor {
        let result = self.floats(shape);
        self.add_into(op, result, sources)
    }

    /// With the shape of the first source.
    fn map(&mut self, op: &'static str, sources: &[Tensor]) -> Tensor {
        self.add(op, sources[0].shape, sources)
    }

    /// With a new row of weights for its second source.
    fn with_row(&mut self, op: &'static str, x: Tensor) -> Tensor {
        let row = self.floats([x.shape[0], 1, 1, 1]);
        self.map(op, &[x, row])
    }

    fn matmul(&mut self, kind: Type, rows: u64, x: Tensor) -> Tensor {
        let weights = self.leaf(kind, [x.shape[0], rows, 1, 1]);
        self.add("MUL_MAT", [rows, x.shape[1], x.shape[2], x.shape[3]], &[weights, x])
    }

    /// Sets a word of the last node's parameters.
    fn set_word(&mut self, index: usize, word: u32) {
        self.nodes.last_mut().unwrap().parameters[index] = word;
    }

    /// One more node follows the others, since the sources of a graph's last node never fuse away.
    fn calls_on(&self, device: DeviceProfile, ring: Option<&Range<Location>>) -> Vec<Call> {
        let mut graph = self.clone();
        graph.add_into("SQR", row(15), &[row(15)]);
        let steps = schedule(&mut graph.nodes.clone(), &[], &SETTINGS, device, &mut Imagined, ring).unwrap();
        let mut memory = Imagined;
        let mut binder = Binder::new(&mut memory, device);
        steps.iter().for_each(|step| step.bind(&mut binder).unwrap());
        let mut calls = binder.into_calls();
        calls.pop();
        calls
    }

    fn kernels(&self, ring: Option<&Range<Location>>) -> Vec<Kernel> {
        self.calls_on(B580, ring).iter().map(|call| call.variant.kernel).collect()
    }
}
