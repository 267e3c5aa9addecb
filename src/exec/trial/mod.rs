//! Trials of the hot kernels for the `ggml-sycl` command, which may have neither a model nor ggml, and so no proofs.
//!
//! A trial is a small graph. It is fused and bound as any other, and its outputs are compared with the CPU's. Unlike a
//! proof it covers every op of the graph, and replaces no kernel that is wrong.

pub mod cases;
mod formats;
mod graph;
mod nodes;
pub mod rates;

use super::binding::Binding;
use crate::config;
use crate::driver::{DeviceProfile, Gpu};
use crate::error::{Error, Result};
use crate::ggml::{Location, Node, Tensor, Type};
use crate::kernels::Call;
use crate::memory::{Addresses, Memory, Rows};
use cases::Case;
use ggml_sycl_diagnosis::Trial;
use graph::Graph;
use std::collections::BTreeSet;
use xxhash_rust::xxh3::xxh3_64;

/// Holds all tensors of any one case.
const BUFFER_BYTES: u64 = 8 << 20;
/// These bytes are NaN in every type of float.
const POISON: u8 = 0xff;

/// An open device, as trials and measurements need it.
pub struct Bench<'a> {
    pub gpu: &'a Gpu,
    pub memory: &'a mut Memory,
    pub device: DeviceProfile,
}

impl Bench<'_> {
    fn with_buffer<T>(&mut self, size: u64, work: impl FnOnce(&mut Self, Location) -> Result<T>) -> Result<T> {
        let buffer = self.memory.allocate(size)?;
        let outcome = work(self, buffer.start);
        self.memory.free(buffer);
        outcome
    }

    fn bind(&mut self, nodes: &[Node]) -> Result<Vec<Call>> {
        Ok(Binding::of(nodes, &[], self.memory, self.device)?.calls)
    }

    /// Gives the device the case's inputs, and binds its graph.
    fn prepare(&mut self, case: &Case, start: Location) -> Result<(Graph, Vec<Call>)> {
        // With inputs of its own, no case can pass on what an earlier one has left in scratch.
        let mut graph = Graph::new(start, xxh3_64(case.name.as_bytes()));
        (case.build)(&mut graph);
        let spare = Tensor::contiguous(Type::F32, [1; 4], graph.end);
        self.memory.fill(start..spare.range().end, POISON)?;
        for (location, bytes) in &graph.inputs {
            self.memory.write(Rows::single(*location, bytes.len() as u64), bytes)?;
        }
        // The sources of a graph's last node never fuse away, so one more follows, which is not launched.
        let last = lone_node("SQR", Tensor { producer: Some(graph.nodes.len() as u32), ..spare }, &[spare]);
        let mut calls = self.bind(&[&graph.nodes[..], &[last]].concat())?;
        calls.pop();
        Ok((graph, calls))
    }

    /// Builds the variants of all these cases on all cores, where each trial would build its few in turn. Gives each
    /// case's name and kernels.
    pub fn compile(&mut self, cases: &[Case]) -> Result<Vec<(String, Vec<String>)>> {
        let (mut all_calls, mut kernels) = (Vec::new(), Vec::new());
        for case in cases {
            let (_, calls) = self.with_buffer(BUFFER_BYTES, |bench, start| bench.prepare(case, start))?;
            kernels.push((case.name.clone(), kernels_in(&calls)));
            all_calls.extend(calls);
        }
        self.memory.kernels.build(all_calls.iter())?;
        Ok(kernels)
    }

    pub fn try_case(&mut self, case: &Case) -> Result<Trial> {
        self.with_buffer(BUFFER_BYTES, |bench, start| {
            let (graph, calls) = bench.prepare(case, start)?;
            if let Some(fault) = bench.find_plain_weights(&graph)? {
                return Ok(Trial { kernels: vec!["reorder".into()], uses_matrix_units: false, fault: Some(fault) });
            }
            let kernels = kernels_in(&calls);
            let uses_matrix_units = calls.iter().any(|call| call.variant.kernel.uses_matrix_units());
            let fault = match bench.memory.kernels.launches(calls) {
                Err(error @ Error::Build { .. }) => Some(error.to_string()),
                launches => {
                    launches?.iter().try_for_each(|launch| bench.gpu.launch(launch))?;
                    bench.find_wrong_output(&graph)?
                }
            };
            Ok(Trial { kernels, uses_matrix_units, fault })
        })
    }

    /// Reordering proves itself, and leaves the weights as they are if it fails.
    fn find_plain_weights(&mut self, graph: &Graph) -> Result<Option<String>> {
        let weights = graph.nodes.iter().filter(|node| node.op == "MUL_MAT").filter_map(|node| node.source(0));
        for weights in weights.filter(|weights| weights.kind.is_quantized() && config::get().reorder) {
            if !self.memory.weights(&weights)?.parts().any(|part| part.is_reordered) {
                return Ok(Some(format!("weights of {} do not survive reordering", weights.kind.name())));
            }
        }
        Ok(None)
    }

    fn find_wrong_output(&mut self, graph: &Graph) -> Result<Option<String>> {
        for Node { op, result, .. } in graph.outputs() {
            let mut bytes = vec![0; (result.range().end - result.location) as usize];
            self.memory.read(Rows::single(result.location, bytes.len() as u64), &mut bytes)?;
            let (computed, expected) = (formats::decode(result.kind, &bytes), graph.values_of(result));
            let typical = (expected.iter().map(|value| value * value).sum::<f32>() / expected.len() as f32).sqrt();
            for (index, (computed, expected)) in computed.into_iter().zip(expected).enumerate() {
                let is_close = (computed - expected).abs() <= graph.tolerance * (typical + expected.abs());
                if !is_close {
                    return Ok(Some(format!("{op} computed {computed:?} instead of {expected:?} at element {index}")));
                }
            }
        }
        Ok(None)
    }
}

fn kernels_in(calls: &[Call]) -> Vec<String> {
    let names: BTreeSet<_> = calls.iter().map(|call| call.variant.kernel.name()).collect();
    names.into_iter().map(Into::into).collect()
}

fn lone_node(op: &'static str, result: Tensor, sources: &[Tensor]) -> Node {
    let sources = sources.iter().copied().map(Some).collect();
    Node { op, parameters: [0; 16], result, sources, readers: None, is_movable: false }
}
