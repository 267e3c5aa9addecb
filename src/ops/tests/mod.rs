//! Selection and binding, without a device.

mod attention;
mod cost;
mod invalid_nodes;
mod op_names;
mod prefill;

use super::*;
use crate::driver::{DeviceProfile, DeviceSpan};
use crate::ggml::{Generation, Type};
use crate::kernels::{Constants, Kernel};
use crate::memory::{Addresses, RowGains, Scratch, Weights};
use std::ops::Range;

const DISPLACEMENT: u64 = 1 << 33;

pub const Q4_0: Type = Type(2);
pub const B580: DeviceProfile = DeviceProfile::XE2.without_matrix_units();
pub const SETTINGS: Settings =
    Settings { flash_attention: true, fusion: true, generation: Generation::BatchedCopies, ggml_version: "1.0.0" };

/// Memory in which everything is plain, and every location exists. A tensor's address on the device differs from its
/// location, as it may, so that code which confuses the two fails.
pub struct Imagined;

impl Addresses for Imagined {
    fn plain(&mut self, tensor: &Tensor) -> Result<DeviceSpan> {
        let Range { start, end } = tensor.range();
        Ok(DeviceSpan::imagined(start + DISPLACEMENT..end + DISPLACEMENT))
    }

    fn weights(&mut self, tensor: &Tensor) -> Result<Weights> {
        Ok(Weights::plain(*tensor, self.plain(tensor)?))
    }

    fn weights_for_matmul(&mut self, tensor: &Tensor) -> Result<Weights> {
        self.weights(tensor)
    }

    fn kept_gains(&mut self, _: &Tensor) -> Result<Option<RowGains>> {
        Ok(None)
    }

    fn scratch(&mut self, area: Scratch, size: u64) -> Result<DeviceSpan> {
        let start = (area as u64 + 1) << 40;
        Ok(DeviceSpan::imagined(start..start + size))
    }
}

pub fn node(op: &'static str, result: Tensor, sources: &[Tensor]) -> Node {
    Node {
        op,
        parameters: [0; 16],
        result,
        sources: sources.iter().copied().map(Some).collect(),
        readers: None,
        is_movable: true,
    }
}

pub fn matmul(weights: Tensor, input: Tensor) -> Node {
    let [_, columns, inner, outer] = input.shape;
    node(
        "MUL_MAT",
        Tensor::contiguous(Type::F32, [weights.shape[1], columns, inner, outer], 3 << 30),
        &[weights, input],
    )
}

fn calls(nodes: &[Node]) -> Vec<Call> {
    calls_on(B580, nodes)
}

pub fn calls_on(device: DeviceProfile, nodes: &[Node]) -> Vec<Call> {
    let mut memory = Imagined;
    let mut binder = Binder::new(&mut memory, device);
    nodes.iter().for_each(|node| select(node, &SETTINGS).unwrap().bind(&mut binder).unwrap());
    binder.into_calls()
}

fn kernels(nodes: &[Node]) -> Vec<Kernel> {
    calls(nodes).iter().map(|call| call.variant.kernel).collect()
}

#[test]
fn every_matmul_finds_a_kernel_that_takes_its_strides() {
    for kind in [Type::F32, Type::F16, Q4_0] {
        for columns in [1, 8, 9] {
            for order in [[0, 1, 2, 3], [0, 2, 1, 3], [0, 3, 2, 1], [1, 0, 2, 3]] {
                let shape = [64, columns, 2, 3];
                let input = Tensor::contiguous(Type::F32, order.map(|d| shape[d]), 2 << 30).permuted(order);
                let calls = calls(&[matmul(Tensor::contiguous(kind, [64, 256, 1, 1], 1 << 30), input)]);
                let expected = match (kind == Q4_0, columns <= 8) {
                    (true, true) => Kernel::MulMatVecQ,
                    (true, false) => Kernel::MulMatQ,
                    (false, true) => Kernel::MulMatVecF,
                    (false, false) => Kernel::MulMatF,
                };
                let last = calls.last().unwrap();
                assert_eq!((last.variant.kernel, last.groups[2]), (expected, 6), "{input:?}");

                // The first launch is the one that reads the input.
                let reader = &calls[0].variant;
                let is_vectorized = match expected {
                    Kernel::MulMatVecF => kernel::MulMatVecFConsts::of(reader).unwrap().src1_vectorized,
                    Kernel::MulMatF => kernel::MulMatFConsts::of(reader).unwrap().src1_vectorized,
                    _ => kernel::QuantizeQ8_1Consts::of(reader).unwrap().vectorized,
                };
                assert_eq!(is_vectorized, input.strides[0] == 4, "{input:?}");
            }
        }
    }
}

#[test]
fn a_matmul_that_asks_for_precision_keeps_its_input_in_floats() {
    let mut node =
        matmul(Tensor::contiguous(Q4_0, [64, 16, 1, 1], 1 << 30), Tensor::contiguous(Type::F32, [64, 1, 1, 1], 0));
    node.parameters[3] = 10;
    assert_eq!(kernels(&[node]), [Kernel::MulMatVecF]);
}

#[test]
fn an_input_is_quantized_again_only_after_it_has_changed() {
    use Kernel::{Elementwise, MulMatVecQ, QuantizeQ8_1};
    let input = Tensor::contiguous(Type::F32, [64, 1, 1, 1], 2 << 30);
    let matmul = matmul(Tensor::contiguous(Q4_0, [64, 16, 1, 1], 1 << 30), input);
    let nodes = [matmul.clone(), matmul.clone(), node("SQR", input, &[input]), matmul];
    assert_eq!(kernels(&nodes), [QuantizeQ8_1, MulMatVecQ, MulMatVecQ, Elementwise, QuantizeQ8_1, MulMatVecQ]);
}

#[test]
fn padding_nothing_gives_zeros() {
    let [nothing, row] = [0, 1].map(|rows| Tensor::contiguous(Type::F32, [64, rows, 1, 1], rows << 30));
    let (padding, zeros) = (calls(&[node("PAD", row, &[nothing])]), calls(&[node("FILL", row, &[row])]));
    assert!(padding.len() == 1 && padding[0].variant == zeros[0].variant && padding[0].arguments == zeros[0].arguments);
}

#[test]
fn what_a_newer_ggml_might_add_is_declined() {
    let x = Tensor::contiguous(Type::F32, [64, 1, 1, 1], 0);
    let mut with_parameter = node("RMS_NORM", x, &[x]);
    with_parameter.parameters[1] = 1;
    for (node, reason) in [
        (node("TELEPORT", x, &[x]), "the op has no kernel"),
        (node("SQR", x, &[Tensor { kind: Type(200), ..x }]), "a type is unknown"),
        (node("RMS_NORM", x, &[x, x]), "a source is unknown"),
        (with_parameter, "a parameter is unknown"),
    ] {
        assert_eq!(supports(&node, &SETTINGS), Err(Declined(reason)));
    }
}

#[test]
fn the_settings_decide_what_is_declined() {
    let x = Tensor::contiguous(Type::F32, [64, 4, 1, 1], 0);
    let sum = node("SUM", Tensor::contiguous(Type::F32, [1; 4], 1 << 20), &[x.permuted([1, 0, 2, 3])]);
    let attention = node("FLASH_ATTN_EXT", Tensor::contiguous(Type::F32, [64, 1, 4, 1], 1 << 20), &[x, x, x]);
    let [vector, gate, state, result] =
        [[8, 1, 1, 1], [1; 4], [64, 1, 1, 1], [8, 9, 1, 1]].map(|shape| Tensor::contiguous(Type::F32, shape, 0));
    let delta_net = node("GATED_DELTA_NET", result, &[vector, vector, vector, gate, gate, state]);
    for (node, settings, reason) in [
        (sum, Settings { generation: Generation::BatchedAllocation, ..SETTINGS }, "the rows are not contiguous"),
        (attention, Settings { flash_attention: false, ..SETTINGS }, "GGML_SYCL_ENABLE_FLASH_ATTN is off"),
        (delta_net, Settings { ggml_version: "0.9.7", ..SETTINGS }, "the op's meaning is unsettled in ggml 0.9.7"),
    ] {
        assert_eq!((supports(&node, &SETTINGS), supports(&node, &settings)), (Ok(()), Err(Declined(reason))));
    }
}
