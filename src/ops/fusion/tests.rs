//! When steps may not be fused. `ctest/fusion.c` checks the results of those that are.

use super::*;
use crate::ggml::Type;
use crate::kernels::Kernel::{self, Elementwise, MulMatVecQ, Norm, QuantizeQ8_1};
use crate::ops::tests::{B580, Imagined, Q4_0, SETTINGS, node};

const RING: Range<Location> = 1 << 36..(1 << 36) + RING_BYTES;

/// Rows in different slots do not overlap.
fn row(slot: u64) -> Tensor {
    Tensor::contiguous(Type::F32, [64, 1, 1, 1], slot << 20)
}

fn read_once(op: &'static str, result: Tensor, sources: &[Tensor]) -> Node {
    Node { readers: Some(1), ..node(op, result, sources) }
}

fn matmul(result: Tensor, input: Tensor) -> Node {
    read_once("MUL_MAT", result, &[Tensor::contiguous(Q4_0, [64, 64, 1, 1], 1 << 30), input])
}

/// The kernels for these nodes. One more node follows them, since the sources of a graph's last node never fuse away.
fn kernels(nodes: &[Node], ring: Option<&Range<Location>>) -> Vec<Kernel> {
    let graph = [nodes, &[node("SQR", row(100), &[row(100)])]].concat();
    let mut memory = Imagined;
    let mut binder = Binder::new(&mut memory, B580);
    schedule(&graph, &SETTINGS, ring).unwrap().iter().for_each(|step| step.bind(&mut binder).unwrap());
    let calls = binder.into_calls();
    calls[..calls.len() - 1].iter().map(|call| call.variant.kernel).collect()
}

#[test]
fn a_result_with_a_reader_in_another_split_is_stored() {
    let weighting = node("MUL", row(3), &[row(2), row(9)]);
    for (readers, expected) in [(Some(1), &[Norm][..]), (Some(2), &[Norm, Elementwise]), (None, &[Norm, Elementwise])] {
        let norm = Node { readers, ..node("RMS_NORM", row(2), &[row(1)]) };
        assert_eq!(kernels(&[norm, weighting.clone()], None), expected);
    }
}

#[test]
fn members_fuse_across_a_node_unless_it_overwrites_what_they_read() {
    for (overwritten, expected) in [(5, &[Elementwise, Norm][..]), (1, &[Norm, Elementwise, Elementwise])] {
        let between = node("SQR", row(overwritten), &[row(6)]);
        let nodes = [read_once("RMS_NORM", row(2), &[row(1)]), between, node("MUL", row(3), &[row(2), row(9)])];
        assert_eq!(kernels(&nodes, None), expected);
    }
}

#[test]
fn matmuls_that_share_an_address_fuse_once_their_results_have_moved() {
    let reader = |result| node("SQR", row(result), &[row(2)]);
    let nodes = [matmul(row(2), row(1)), reader(3), matmul(row(2), row(1)), reader(4)];
    assert_eq!(kernels(&nodes, None), [QuantizeQ8_1, MulMatVecQ, Elementwise, MulMatVecQ, Elementwise]);
    assert_eq!(kernels(&nodes, Some(&RING)), [QuantizeQ8_1, Kernel::MulMatVecQQkv, Elementwise, Elementwise]);
}

#[test]
fn the_sources_of_the_last_node_stay_where_the_app_can_read_them() {
    let mut graph =
        vec![read_once("SQR", row(2), &[row(1)]), read_once("SQR", row(3), &[row(2)]), matmul(row(4), row(3))];
    Flow::of(&graph).move_results_to_ring(&mut graph, &RING);
    assert_eq!(graph.iter().map(|node| node.result.location).collect::<Vec<_>>(), [RING.start, 3 << 20, 4 << 20]);
}

#[test]
fn members_that_lie_far_apart_do_not_fuse() {
    for (between, expected) in [(MAX_MEMBER_DISTANCE - 1, 0), (MAX_MEMBER_DISTANCE, 1)] {
        let mut nodes = vec![read_once("RMS_NORM", row(2), &[row(1)])];
        nodes.extend(vec![node("SQR", row(5), &[row(6)]); between]);
        nodes.push(node("MUL", row(3), &[row(2), row(9)]));
        assert_eq!(kernels(&nodes, None).len(), between + 1 + expected);
    }
}

#[test]
fn many_readers_of_many_slices_take_linear_memory() {
    let slices = (0..1000).map(|index| read_once("SQR", Tensor { location: 256 * index, ..row(0) }, &[row(1)]));
    let sum = node("SUM", row(2), &[Tensor::contiguous(Type::F32, [64, 1000, 1, 1], 0)]);
    let graph: Vec<_> = slices.chain(vec![sum; 1000]).collect();
    let flow = Flow::of(&graph);
    assert!((0..graph.len()).map(|node| flow.readers(node).count()).sum::<usize>() <= graph.len());
    assert!((0..1000).all(|slice| !flow.is_private(slice)));
}

/// A norm, some nodes, and then a router of the norm's result whose logits lie in this slot.
fn around_a_router(between: &[Node], logits_slot: u64) -> Vec<Kernel> {
    let router = [Tensor::contiguous(Type::F32, [64, 8, 1, 1], 2 << 30), row(2)];
    let logits = node("MUL_MAT", Tensor { shape: [8, 1, 1, 1], strides: [4, 32, 32, 32], ..row(logits_slot) }, &router);
    kernels(&[&[read_once("RMS_NORM", row(2), &[row(1)])], between, &[logits]].concat(), None)
}

#[test]
fn a_router_does_not_move_past_an_activation_that_a_fallback_stores_in_its_bytes() {
    let columns = |slot: u64| Tensor::contiguous(Type::F32, [64, 16, 1, 1], slot << 20);
    let between = [read_once("SILU", columns(4), &[columns(3)]), matmul(columns(5), columns(4))];
    assert_eq!(around_a_router(&between, 6), [Norm, Elementwise, QuantizeQ8_1, Kernel::MulMatQ]);
    assert_eq!(around_a_router(&between, 4), [Norm, Elementwise, QuantizeQ8_1, Kernel::MulMatQ, Kernel::MulMatVecF]);
}

#[test]
fn a_router_does_not_move_past_experts_that_a_fallback_stores_in_its_bytes() {
    let both_experts = |slot: u64| Tensor::contiguous(Type::F32, [64, 2, 1, 1], slot << 20);
    let expert = |index: u64| Tensor { location: (5 << 20) + 256 * index, strides: [4, 512, 512, 512], ..row(0) };
    let (ids, weights) =
        (Tensor::contiguous(Type::I32, [2, 1, 1, 1], 7 << 20), Tensor::contiguous(Type::F32, [1, 2, 1, 1], 8 << 20));
    let between = [
        read_once(
            "MUL_MAT_ID",
            both_experts(4),
            &[Tensor::contiguous(Q4_0, [64, 64, 8, 1], 1 << 30), both_experts(3), ids],
        ),
        Node { readers: Some(2), ..node("MUL", both_experts(5), &[both_experts(4), weights]) },
        node("ADD", row(9), &[expert(0), expert(1)]),
    ];
    assert_eq!(around_a_router(&between, 6), [Norm, QuantizeQ8_1, MulMatVecQ, Kernel::MoeReduce]);
    assert_eq!(around_a_router(&between, 4), [Norm, QuantizeQ8_1, MulMatVecQ, Kernel::MoeReduce, Kernel::MulMatVecF]);
}

#[test]
fn a_step_that_writes_what_it_has_not_declared_fails() {
    let mut steps = schedule(&[node("SQR", row(2), &[row(1)])], &SETTINGS, None).unwrap();
    steps[0].writes[0].tensor = row(3);
    let error = steps[0].bind(&mut Binder::new(&mut Imagined, B580)).unwrap_err();
    assert!(error.to_string().contains("0x200000..0x200100, which it has not declared"), "{error}");
}
