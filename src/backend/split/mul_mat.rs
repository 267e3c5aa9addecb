//! A matmul with split weights: each device multiplies its own rows in the ordinary way, and the main device gathers.

use super::{ADDRESSES, Part, parts_in};
use crate::backend::{DeviceBuffer, OpenDevice, copy};
use crate::error::{Error, Result};
use crate::ggml::{Location, Node, Tensor, Type};
use std::collections::HashMap;
use std::sync::Arc;

/// A larger input or result is worked on in halves.
const LARGEST_PIECE: u64 = 32 << 20;

/// One backend's buffer on each device, for the inputs and results that move between devices.
#[derive(Default)]
pub struct Workspaces(HashMap<usize, DeviceBuffer>);

impl Workspaces {
    fn on(&mut self, device: &Arc<OpenDevice>, size: u64) -> Result<Location> {
        // A buffer that is too small is freed before its replacement is allocated.
        let large_enough = self.0.remove(&device.index).filter(|buffer| buffer.size() >= size);
        let buffer = match large_enough {
            Some(buffer) => buffer,
            None => DeviceBuffer::scratch(device, size.next_power_of_two())?,
        };
        Ok(self.0.entry(device.index).or_insert(buffer).base())
    }
}

/// Whether a node could run with its first source split.
pub fn supports_split_weights(node: &Node) -> bool {
    let is_matrix =
        |weights: Tensor| weights.is_persistent_leaf && weights.is_contiguous() && weights.shape[2..] == [1, 1];
    node.op == "MUL_MAT" && node.sources.len() == 2 && node.source(0).is_some_and(is_matrix)
}

pub fn is_split_mul_mat(node: &Node) -> bool {
    node.source(0).is_some_and(|weights| ADDRESSES.contains(&weights.location)) && supports_split_weights(node)
}

/// Runs the nodes between the split matmuls as graphs of their own.
pub fn compute(main: &Arc<OpenDevice>, graph: &[Node], workspaces: &mut Workspaces, announce: &dyn Fn()) -> Result<()> {
    let mut multiplier = Multiplier { main, workspaces, announce };
    for nodes in graph.split_inclusive(is_split_mul_mat) {
        let mul_mat = nodes.last().filter(|last| is_split_mul_mat(last));
        let before = &nodes[..nodes.len() - usize::from(mul_mat.is_some())];
        if !before.is_empty() {
            main.compute(before.into(), announce)?;
        }
        if let Some(node) = mul_mat {
            multiplier.multiply(node)?;
        }
    }
    Ok(())
}

struct Multiplier<'a> {
    main: &'a Arc<OpenDevice>,
    workspaces: &'a mut Workspaces,
    announce: &'a dyn Fn(),
}

fn bytes(tensor: &Tensor) -> u64 {
    tensor.range().end - tensor.location
}

/// A node whose result is neither fused away nor moved.
fn node(op: &'static str, parameters: [u32; 16], sources: &[Tensor], result: Tensor) -> Node {
    let sources = sources.iter().copied().map(Some).collect();
    Node { op, parameters, result, sources, readers: None, is_movable: false }
}

fn halves(tensor: Tensor, dimension: usize) -> [Tensor; 2] {
    let (mut halves, first) = ([tensor; 2], tensor.shape[dimension] / 2);
    halves[0].shape[dimension] = first;
    halves[1].shape[dimension] -= first;
    halves[1].location += first * tensor.strides[dimension];
    halves
}

impl Multiplier<'_> {
    fn multiply(&mut self, mul_mat: &Node) -> Result<()> {
        let invalid = |reason: &str| Error::Invalid(format!("cannot compute {mul_mat}: {reason}"));
        crate::ops::supports(mul_mat, &crate::exec::settings()).map_err(|reason| invalid(&reason.to_string()))?;
        let [weights, input] = [0, 1].map(|index| mul_mat.source(index).expect("a matmul has two sources"));
        let parts = parts_in(&weights.range());
        let are_whole_rows = |part: &Arc<Part>| part.buffer.size().is_multiple_of(weights.row_bytes());
        if parts.iter().map(|part| part.buffer.size()).sum::<u64>() != bytes(&weights)
            || !parts.iter().all(are_whole_rows)
        {
            return Err(invalid("the matrix is not one that was placed in a split buffer"));
        }
        self.in_pieces(mul_mat.parameters, (weights, &parts), input, mul_mat.result)
    }

    fn in_pieces(
        &mut self,
        parameters: [u32; 16],
        (weights, parts): (Tensor, &[Arc<Part>]),
        input: Tensor,
        result: Tensor,
    ) -> Result<()> {
        let outermost = (1..4).rev().find(|&dimension| result.shape[dimension] > 1);
        if let Some(dimension) = outermost.filter(|_| bytes(&input).max(bytes(&result)) > LARGEST_PIECE) {
            let mut pieces = halves(input, dimension).into_iter().zip(halves(result, dimension));
            return pieces.try_for_each(|(input, result)| self.in_pieces(parameters, (weights, parts), input, result));
        }

        // The devices' results are gathered one after another. With one column, that is already the result's layout.
        // With more, they are gathered in the workspace, and then scattered into the result's columns.
        let landing =
            if outermost.is_none() { result.location } else { self.workspaces.on(self.main, bytes(&result))? };
        let (mut remote, mut local, mut scattering) = (Vec::new(), Vec::new(), Vec::new());
        for Part { start, buffer } in parts.iter().map(|part| &**part) {
            let (first_row, rows) =
                ((start - weights.location) / weights.row_bytes(), buffer.size() / weights.row_bytes());
            let matrix = Tensor::contiguous(weights.kind, [weights.shape[0], rows, 1, 1], buffer.base());
            let matrix = Tensor { is_persistent_leaf: true, ..matrix };
            let shape = [rows, result.shape[1], result.shape[2], result.shape[3]];
            let landed = Tensor::contiguous(Type::F32, shape, landing + 4 * first_row * result.rows());
            let in_result = Tensor { shape, location: result.location + 4 * first_row, ..result };
            if outermost.is_some() {
                scattering.push(node("DUP", [0; 16], &[landed], in_result));
            }

            let device = &buffer.device;
            if Arc::ptr_eq(device, self.main) {
                local.push(node("MUL_MAT", parameters, &[matrix, input], landed));
                continue;
            }
            let input_room = bytes(&input).next_multiple_of(128);
            let room = self.workspaces.on(device, input_room + bytes(&landed))?;
            let (its_input, its_result) =
                (Tensor { location: room, ..input }, Tensor { location: room + input_room, ..landed });
            copy(device, room, self.main, input.range())?;
            device.compute([node("MUL_MAT", parameters, &[matrix, its_input], its_result)].into(), self.announce)?;
            remote.push((device, its_result, landed));
        }
        // The main device starts last, since handing out the input waits for all that it has queued.
        self.main.compute(local.into(), self.announce)?;
        for (device, from, to) in remote {
            copy(self.main, to.location, device, from.range())?;
        }
        self.main.compute(scattering.into(), self.announce)
    }
}
