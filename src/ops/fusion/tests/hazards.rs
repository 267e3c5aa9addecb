//! When steps may not be fused.

use super::*;
use crate::kernels::Kernel::*;
use crate::ops::fusion::hazards::MAX_MEMBER_DISTANCE;

#[test]
fn a_result_with_a_reader_in_another_split_is_stored() {
    for (readers, expected) in [(Some(1), &[Norm][..]), (Some(2), &[Norm, Elementwise]), (None, &[Norm, Elementwise])] {
        let mut graph = Builder::default();
        let norm = graph.map("RMS_NORM", &[row(1)]);
        graph.with_row("MUL", norm);
        graph.nodes[0].readers = readers;
        assert_eq!(graph.kernels(None), expected);
    }
}

#[test]
fn members_fuse_across_a_node_at_whichever_end_has_no_hazard() {
    let (source, weights) = (row(1), row(9));
    for (overwritten, expected) in [
        (&[row(5)][..], &[Elementwise, Norm][..]),
        (&[source], &[Norm, Elementwise]),
        (&[source, weights], &[Norm, Elementwise, Elementwise, Elementwise]),
    ] {
        let mut graph = Builder::default();
        let norm = graph.map("RMS_NORM", &[source]);
        for tensor in overwritten {
            graph.add_into("SQR", *tensor, &[row(6)]);
        }
        graph.map("MUL", &[norm, weights]);
        assert_eq!(graph.kernels(None), expected);
    }
}

#[test]
fn matmuls_that_share_an_address_fuse_once_their_results_have_moved() {
    let mut graph = Builder::default();
    for _ in 0..2 {
        let weights = graph.leaf(Q4_0, [64, 64, 1, 1]);
        let product = graph.add_into("MUL_MAT", row(2), &[weights, row(1)]);
        graph.map("CUMSUM", &[product]);
    }
    assert_eq!(graph.kernels(None), [QuantizeQ8_1, MulMatVecQ, Cumsum, MulMatVecQ, Cumsum]);
    assert_eq!(graph.kernels(Some(&RING)), [QuantizeQ8_1, MulMatVecQMerged, Cumsum, Cumsum]);
}

#[test]
fn a_kernel_may_overwrite_a_source_only_element_by_element() {
    let matrix = |slot| in_slot(slot, [8, 8, 1, 1]);
    let transposed = matrix(2).permuted([1, 0, 2, 3]);
    for (operand, expected) in [(matrix(2), &[MapChain][..]), (transposed, &[Elementwise, Elementwise])] {
        let mut graph = Builder::default();
        let sum = graph.map("ADD", &[matrix(1), operand]);
        graph.add_into("SQR", matrix(2), &[sum]);
        assert_eq!(graph.kernels(None), expected);
    }
}

#[test]
fn a_matmul_may_overwrite_its_input_only_if_an_earlier_launch_has_converted_that() {
    for (kind, expected) in [(Q4_0, [QuantizeQ8_1, MulMatVecQ]), (Type::F16, [MulMatVecF, Elementwise])] {
        let mut graph = Builder::default();
        let product = graph.matmul(kind, 64, row(1));
        graph.add_into("SQR", row(1), &[product]);
        assert_eq!(graph.kernels(None), expected);
    }
}

#[test]
fn a_result_that_a_chain_also_reads_in_another_order_is_stored() {
    let mut graph = Builder::default();
    let norm = graph.map("RMS_NORM", &[in_slot(1, [8, 8, 1, 1])]);
    graph.map("MUL", &[norm, norm.permuted([1, 0, 2, 3])]);
    assert_eq!(graph.kernels(None), [Norm, Elementwise]);
}

#[test]
fn a_value_that_an_optimizer_changes_is_not_kept_in_registers() {
    let mut graph = Builder::default();
    let moment = graph.map("SQR", &[row(1)]);
    let settings = graph.floats([7, 1, 1, 1]);
    graph.add_into("OPT_STEP_ADAMW", row(2), &[row(2), row(3), moment, row(4), settings]);
    graph.map("RMS_NORM", &[moment]);
    assert_eq!(graph.kernels(None), [Elementwise, OptStep, Norm]);
}

#[test]
fn the_sources_of_the_last_node_stay_where_the_app_can_read_them() {
    let mut graph = Builder::default();
    let first = graph.add_into("SQR", row(2), &[row(1)]);
    let second = graph.add_into("SQR", row(3), &[first]);
    graph.add_into("SQR", row(4), &[second]);
    Flow::of(&graph.nodes).move_results_to_ring(&mut graph.nodes, &RING);
    let locations: Vec<_> = graph.nodes.iter().map(|node| node.result.location).collect();
    assert_eq!(locations, [RING.start, row(3).location, row(4).location]);
}

#[test]
fn a_result_moves_only_if_the_ring_does_not_come_round_before_it_is_read() {
    for (between, moves) in [(30, true), (50, false)] {
        let mut graph = Builder::default();
        let kept = graph.map("SQR", &[row(1)]);
        let mut large = in_slot(2, [64 << 10, 1, 1, 1]);
        for _ in 0..between {
            large = graph.map("CUMSUM", &[large]);
        }
        graph.map("ADD", &[large, kept]);
        graph.map("SQR", &[row(1)]);
        Flow::of(&graph.nodes).move_results_to_ring(&mut graph.nodes, &RING);
        assert_eq!(RING.contains(&graph.nodes[0].result.location), moves);
    }
}

#[test]
fn members_that_lie_far_apart_do_not_fuse() {
    for (between, expected) in [(MAX_MEMBER_DISTANCE - 1, 0), (MAX_MEMBER_DISTANCE, 1)] {
        let mut graph = Builder::default();
        let norm = graph.map("RMS_NORM", &[row(1)]);
        for _ in 0..between {
            graph.add_into("SQR", row(5), &[row(6)]);
        }
        graph.with_row("MUL", norm);
        assert_eq!(graph.kernels(None).len(), between + 1 + expected);
    }
}

#[test]
fn a_step_that_writes_what_it_has_not_declared_fails() {
    let nodes = [node("SQR", row(2), &[row(1)]), node("SQR", row(4), &[row(1)])];
    let mut steps = schedule(&mut nodes.to_vec(), &[], &SETTINGS, B580, &mut Imagined, None).unwrap();
    steps[0].footprint = steps[1].footprint.take();
    let error = steps[0].bind(&mut Binder::new(&mut Imagined, B580)).unwrap_err();
    assert!(error.to_string().contains("0x8000000..0x8000100, which it has not declared"), "{error}");
}
