//! Each rule fires, on the smallest graph that has it.

use super::*;
use crate::kernels::Kernel::*;

const Q8_0: Type = Type(8);
const Q6_K: Type = Type(14);
const ONE: u32 = 1f32.to_bits();

/// Each launch as its kernel and then its steps, such as `norm MUL ADD`.
fn launches_on(device: DeviceProfile, graph: &Builder) -> Vec<String> {
    let describe = |call: &Call| {
        let settings = call.variant.settings(|constant| constant.name.starts_with("STEP_"));
        let functions = settings.iter().map(|step| step.split([':', '(']).nth(1).unwrap());
        [call.variant.kernel.name()].into_iter().chain(functions).collect::<Vec<_>>().join(" ")
    };
    graph.calls_on(device, None).iter().map(describe).collect()
}

fn launches(graph: &Builder) -> Vec<String> {
    launches_on(B580, graph)
}

#[test]
fn maps_chain_through_a_reshape_a_second_use_and_a_cast() {
    let mut graph = Builder::default();
    let x = graph.with_row("ADD", in_slot(1, [64, 4, 1, 1])).with_shape([32, 8, 1, 1]);
    let gate = graph.map("SIGMOID", &[x]);
    let product = graph.map("MUL", &[x, gate]);
    let halves = graph.leaf(Type::F16, product.shape);
    graph.add_into("CPY", halves, &[product]);
    assert_eq!(launches(&graph), ["map_chain ADD SIGMOID MUL"]);
}

#[test]
fn a_chain_stops_at_a_result_that_is_rounded_and_where_it_is_full() {
    let mut graph = Builder::default();
    let halves = graph.leaf(Type::F16, [64, 1, 1, 1]);
    let rounded = graph.add_into("CPY", halves, &[row(1)]);
    let mut x = graph.add("CPY", rounded.shape, &[rounded]);
    for _ in 0..10 {
        x = graph.map("SIN", &[x]);
    }
    assert_eq!(launches(&graph), ["cpy", "map_chain SIN SIN SIN SIN SIN SIN SIN SIN", "map_chain SIN SIN"]);
}

#[test]
fn every_matmul_kernel_takes_a_chain_for_its_epilogue() {
    for (device, kind, columns, expected) in [
        (B580, Q4_0, 1, &["quantize_q8_1", "mul_mat_vec_q ADD GELU"][..]),
        (B580, Q4_0, 64, &["quantize_q8_1", "mul_mat_q ADD GELU"]),
        (B580, Type::BF16, 1, &["mul_mat_vec_f ADD GELU"]),
        (B580, Type::F32, 64, &["mul_mat_vec_f ADD GELU"]),
        (B580, Type::F32, 256, &["mul_mat_f ADD GELU"]),
        (DeviceProfile::XE2, Q4_0, 16, &["quantize_q8_1", "mul_mat_vec_xmx ADD GELU"]),
        (DeviceProfile::XE2, Type::F16, 64, &["src1_to_f16", "mul_mat_xmx ADD GELU"]),
    ] {
        let mut graph = Builder::default();
        let product = graph.matmul(kind, 64, in_slot(1, [64, columns, 1, 1]));
        let biased = graph.with_row("ADD", product);
        graph.map("GELU", &[biased]);
        assert_eq!(launches_on(device, &graph), expected);
    }
}

#[test]
fn in_prefill_a_norm_or_a_chain_before_a_matmul_takes_no_launch_to_convert() {
    let mut graph = Builder::default();
    let norm = graph.map("RMS_NORM", &[in_slot(1, [64, 64, 1, 1])]);
    let [gate, up] = [(); 2].map(|()| graph.matmul(Type::F16, 64, norm));
    let glu = graph.map("SWIGLU", &[gate, up]);
    graph.matmul(Type::F16, 64, glu);
    let expected = ["norm_resident", "mul_mat_xmx_f_merged", "src1_to_f16 SWIGLU", "mul_mat_xmx"];
    assert_eq!(launches_on(DeviceProfile::XE2, &graph), expected);
}

#[test]
fn a_group_norm_takes_the_weights_of_its_channels_and_its_activation() {
    let mut graph = Builder::default();
    let mut x = graph.map("GROUP_NORM", &[in_slot(1, [8, 8, 64, 2])]);
    graph.set_word(0, 32);
    for op in ["MUL", "ADD"] {
        let of_channels = graph.floats([1, 1, 64, 1]);
        x = graph.add_into(op, x, &[x, of_channels]);
    }
    graph.add_into("SILU", x, &[x]);
    assert_eq!(launches(&graph), ["norm MUL ADD SILU"]);
}

#[test]
fn two_norms_fuse_with_the_residual_between_them_which_is_still_stored() {
    let mut graph = Builder::default();
    let first = graph.map("RMS_NORM", &[row(1)]);
    let weighted = graph.with_row("MUL", first);
    let residual = graph.map("ADD", &[weighted, row(2)]);
    let second = graph.map("RMS_NORM", &[residual]);
    graph.with_row("MUL", second);
    graph.map("CUMSUM", &[residual]);
    assert_eq!(launches(&graph), ["norm_resident MUL ADD MUL", "cumsum"]);
    assert_eq!(graph.calls_on(B580, None)[0].written_spans().count(), 2);
}

#[test]
fn matmuls_of_one_source_merge_whatever_their_formats() {
    for (kinds, expected) in [
        ([Q6_K, Q4_0, Q8_0, Q6_K], &["quantize_q8_1", "mul_mat_vec_q_merged SIGMOID"][..]),
        ([Type::BF16, Type::F16, Type::F32, Type::F16], &["mul_mat_vec_f_merged SIGMOID"]),
    ] {
        let mut graph = Builder::default();
        let products = kinds.map(|kind| graph.matmul(kind, 48, in_slot(1, [256, 2, 1, 1])));
        graph.map("SIGMOID", &[products[2]]);
        assert_eq!(launches(&graph), expected);
    }
}

#[test]
fn gate_and_up_merge_from_two_formats_from_floats_and_from_one_matrix() {
    let x = in_slot(1, [256, 1, 1, 1]);
    for (kinds, expected) in [([Q6_K, Q4_0], "mul_mat_vec_q_glu SWIGLU"), ([Type::BF16; 2], "mul_mat_vec_f SWIGLU")] {
        let mut graph = Builder::default();
        let products = kinds.map(|kind| graph.matmul(kind, 64, x));
        graph.map("SWIGLU", &products);
        assert_eq!(launches(&graph).last().unwrap(), expected);
    }
    let mut graph = Builder::default();
    let both = graph.matmul(Q4_0, 128, x);
    let biased = graph.with_row("ADD", both);
    graph.add("SWIGLU", [64, 1, 1, 1], &[biased]);
    assert_eq!(launches(&graph), ["quantize_q8_1", "mul_mat_vec_q_glu ADD ADD SWIGLU"]);
}

#[test]
fn a_norm_takes_a_router_and_a_gate() {
    let mut graph = Builder::default();
    let norm = graph.map("RMS_NORM", &[row(1)]);
    let logits = graph.matmul(Type::F32, 256, norm);
    graph.with_row("ADD", logits);
    let gate = graph.matmul(Type::F32, 1, norm);
    graph.map("SIGMOID", &[gate]);
    assert_eq!(launches(&graph), ["norm_resident ADD SIGMOID"]);
}

/// The ids of the best `count` in each row, and the values that `source` has for them.
fn best(graph: &mut Builder, scores: Tensor, source: Tensor, count: u64) -> (Tensor, Tensor) {
    let sorted = graph.leaf(Type::I32, scores.shape);
    let ids = graph.add_into("ARGSORT", sorted, &[scores]).part(0, 0, count);
    graph.set_word(0, 1);
    let [n_values, a, b, _] = source.shape;
    (ids, graph.add("GET_ROWS", [1, count, a, b], &[source.with_shape([1, n_values, a, b]), ids]))
}

/// Something that reads the ids, as the experts' matmuls do.
fn use_ids(graph: &mut Builder, ids: Tensor) {
    let [results, biases] = [[64, ids.shape[0], ids.shape[1], 1], [64, 1024, 1, 1]].map(|shape| graph.floats(shape));
    graph.map("ADD_ID", &[results, biases, ids]);
}

#[test]
fn routing_takes_a_soft_max_before_or_after_and_a_scale() {
    for is_soft_max_first in [true, false] {
        let (mut graph, mut scores) = (Builder::default(), in_slot(1, [1024, 3, 1, 1]));
        if is_soft_max_first {
            scores = graph.map("SOFT_MAX", &[scores]);
            graph.set_word(0, ONE);
        }
        let (ids, weights) = best(&mut graph, scores, scores, 4);
        let mut weights = weights.with_shape(ids.shape);
        if is_soft_max_first {
            let sum = graph.add("SUM_ROWS", [1, 3, 1, 1], &[weights]);
            let clamped = graph.map("CLAMP", &[sum]);
            weights = graph.map("DIV", &[weights, clamped]);
        } else {
            weights = graph.map("SOFT_MAX", &[weights]);
            graph.set_word(0, ONE);
        }
        graph.map("SCALE", &[weights]);
        use_ids(&mut graph, ids);
        assert_eq!(graph.kernels(None), [TopkMoe, AddId]);
    }
}

#[test]
fn routing_takes_a_sigmoid_a_bias_and_groups() {
    let mut graph = Builder::default();
    let probabilities = graph.map("SIGMOID", &[in_slot(1, [64, 3, 1, 1])]);
    let grouped = graph.with_row("ADD", probabilities).with_shape([8, 8, 3, 1]);
    let (_, two_best) = best(&mut graph, grouped, grouped, 2);
    let sums = graph.add("SUM_ROWS", [1, 8, 3, 1], &[two_best.with_shape([2, 8, 3, 1])]).with_shape([8, 3, 1, 1]);
    let sorted = graph.leaf(Type::I32, sums.shape);
    let groups = graph.add_into("ARGSORT", sorted, &[sums]).part(0, 0, 4);
    graph.set_word(0, 1);
    let kept = graph.add("GET_ROWS", [8, 4, 3, 1], &[grouped, groups]);
    let canvas = graph.map("FILL", &[grouped]);
    graph.set_word(0, f32::NEG_INFINITY.to_bits());
    let masked = graph.add_into("SET_ROWS", canvas, &[kept, groups, canvas]).with_shape(probabilities.shape);
    let (ids, _) = best(&mut graph, masked, probabilities, 6);
    use_ids(&mut graph, ids);
    assert_eq!(launches(&graph), ["topk_moe SIGMOID SIGMOID ADD", "add_id"]);
}

#[test]
fn the_sum_of_the_experts_takes_their_biases_their_weights_and_a_residual() {
    let mut graph = Builder::default();
    let (ids, biases) = (graph.leaf(Type::I32, [3, 5, 1, 1]), graph.floats([64, 8, 1, 1]));
    let biased = graph.map("ADD_ID", &[in_slot(1, [64, 3, 5, 1]), biases, ids]);
    let terms = graph.map("MUL", &[biased, in_slot(2, [1, 3, 5, 1])]);
    let term = |index| terms.part(1, index, 1).permuted([0, 2, 1, 3]);
    let mut sum = term(0);
    for added in [term(1), term(2), in_slot(3, [64, 5, 1, 1])] {
        sum = graph.map("ADD", &[sum, added]);
    }
    assert_eq!(launches(&graph), ["moe_reduce ADD MUL ADD"]);
}

/// The down matmuls fuse only with reordered weights, so the random graphs show those.
#[test]
fn one_tokens_shared_expert_joins_the_gates_and_ups_of_the_others() {
    let launches_for = |tokens| {
        let mut graph = Builder::default();
        let (x, ids) = (in_slot(1, [256, tokens, 1, 1]), graph.leaf(Type::I32, [3, tokens, 1, 1]));
        let halves = [Q4_0; 2].map(|kind| {
            let weights = graph.leaf(kind, [256, 256, 8, 1]);
            graph.add("MUL_MAT_ID", [256, 3, tokens, 1], &[weights, x.with_shape([256, 1, tokens, 1]), ids])
        });
        graph.map("SWIGLU", &halves);
        let halves = [Q8_0, Q6_K].map(|kind| graph.matmul(kind, 512, x));
        graph.map("GEGLU", &halves);
        launches(&graph)
    };
    assert_eq!(launches_for(1), ["quantize_q8_1", "mul_mat_vec_q_shared_glu SWIGLU GEGLU"]);
    assert_eq!(launches_for(2), ["quantize_q8_1", "mul_mat_vec_q_glu SWIGLU", "mul_mat_vec_q_glu GEGLU"]);
}

#[test]
fn the_parts_of_latent_heads_go_straight_to_their_places() {
    let mut graph = Builder::default();
    let (positions, rows) = (graph.leaf(Type::I32, [2, 1, 1, 1]), graph.leaf(Type::I64, [2, 1, 1, 1]));
    let joined = |graph: &mut Builder, latent: Tensor| {
        let unrotated = graph.floats([64, latent.shape[1], 2, 1]);
        let rotated = graph.map("ROPE", &[unrotated, positions]);
        graph.set_word(1, 64);
        graph.add("CONCAT", [576, latent.shape[1], 2, 1], &[latent, rotated])
    };
    joined(&mut graph, in_slot(1, [512, 20, 2, 1]));
    let norm = graph.map("RMS_NORM", &[in_slot(2, [512, 2, 1, 1])]);
    let weighted = graph.with_row("MUL", norm);
    let (k, cache) = (joined(&mut graph, weighted.with_shape([512, 1, 2, 1])), graph.leaf(Q8_0, [576, 256, 1, 1]));
    graph.add_into("SET_ROWS", cache, &[k.with_shape([576, 2, 1, 1]), rows, cache]);
    assert_eq!(launches(&graph), ["qkv_norm_rope", "qkv_norm_rope MUL"]);
}

#[test]
fn attention_reads_q_before_its_copy_and_takes_a_gate() {
    let mut graph = Builder::default();
    let q = graph.map("CONT", &[in_slot(1, [64, 4, 2, 1]).permuted([0, 2, 1, 3])]);
    let cache = graph.leaf(Type::F16, [64, 256, 4, 1]);
    let attended = graph.add("FLASH_ATTN_EXT", [64, 4, 2, 1], &[q, cache, cache]);
    let gate = graph.add("CONT", [256, 2, 1, 1], &[in_slot(2, [128, 4, 2, 1]).part(0, 64, 64)]);
    let gate = graph.map("SIGMOID", &[gate]);
    graph.map("MUL", &[attended.with_shape(gate.shape), gate]);
    assert_eq!(launches(&graph), ["flash_attn_vec SIGMOID MUL"]);
}

fn hadamard(graph: &mut Builder, x: Tensor, length: u64) -> Tensor {
    let transformed = graph.matmul(Type::F32, length, x.with_shape([length, x.elements() / length, 1, 1]));
    graph.set_word(1, 1);
    transformed
}

#[test]
fn q_k_and_v_reach_a_quantized_cache_in_one_launch() {
    let mut graph = Builder::default();
    let (positions, rows) = (graph.leaf(Type::I32, [2, 1, 1, 1]), graph.leaf(Type::I64, [2, 1, 1, 1]));
    let [_, k] = [8, 2].map(|n_heads| {
        let heads = graph.floats([128, n_heads, 2, 1]);
        let norm = graph.map("RMS_NORM", &[heads]);
        let weighted = graph.with_row("MUL", norm);
        let rotated = graph.map("ROPE", &[weighted, positions]);
        graph.set_word(1, 128);
        hadamard(&mut graph, rotated, 128)
    });
    let v = hadamard(&mut graph, in_slot(1, [256, 2, 1, 1]), 64);
    for (values, kind) in [(k, Q8_0), (v, Q4_0)] {
        let cache = graph.leaf(kind, [256, 512, 1, 1]);
        graph.add_into("SET_ROWS", cache, &[values.with_shape([256, 2, 1, 1]), rows, cache]);
    }
    assert_eq!(launches(&graph), ["qkv_norm_rope MUL MUL"]);
}

#[test]
fn a_transform_quantizes_its_result_for_the_next_matmul() {
    let mut graph = Builder::default();
    let transformed = hadamard(&mut graph, in_slot(1, [256, 1, 1, 1]), 64);
    graph.matmul(Q4_0, 64, transformed.with_shape([256, 1, 1, 1]));
    assert_eq!(graph.kernels(None), [Hadamard, MulMatVecQ]);
}

/// A cache of four states, and the first of them for each sequence, as GET_ROWS gives them.
fn cached_states(graph: &mut Builder, size: u64, n_sequences: u64) -> (Tensor, Tensor) {
    let (cache, ids) = (graph.floats([size, 4, 1, 1]), graph.leaf(Type::I32, [n_sequences, 1, 1, 1]));
    (cache.part(1, 1, n_sequences), graph.add("GET_ROWS", [size, n_sequences, 1, 1], &[cache, ids]))
}

#[test]
fn a_convolution_takes_its_concat_and_updates_one_sequence_in_place() {
    for (n_sequences, expected) in [(1, &["ssm_conv_state SILU"][..]), (2, &["get_rows", "ssm_conv_state SILU"])] {
        let mut graph = Builder::default();
        let (slots, states) = cached_states(&mut graph, 3 * 64, n_sequences);
        let tokens = in_slot(1, [64, 5, n_sequences, 1]);
        let sources = [states.with_shape([3, 64, n_sequences, 1]), tokens.permuted([1, 0, 2, 3])];
        let columns = graph.add("CONCAT", [8, 64, n_sequences, 1], &sources);
        graph.add_into("CPY", slots, &[columns.part(0, 5, 3), slots]);
        let convolved = graph.add("SSM_CONV", tokens.shape, &[columns, in_slot(2, [4, 64, 1, 1])]);
        graph.map("SILU", &[convolved]);
        assert_eq!(launches(&graph), expected);
    }
}

#[test]
fn a_recurrence_takes_its_norms_and_gates_and_updates_its_states_in_place() {
    for (n_sequences, expected) in
        [(1, &["recurrence SIGMOID"][..]), (2, &["copy_displaced_states", "recurrence SIGMOID"])]
    {
        let mut graph = Builder::default();
        let (slots, states) = cached_states(&mut graph, 32 * 32 * 2, n_sequences);
        let (heads, gates) = ([32, 2, 1, n_sequences], [1, 2, 1, n_sequences]);
        let [q, k] = [1, 2].map(|slot| graph.map("L2_NORM", &[in_slot(slot, heads)]));
        let beta = graph.map("SIGMOID", &[in_slot(3, gates)]);
        let sources = [q, k, in_slot(4, heads), in_slot(5, gates), beta, states];
        let both = graph.add("GATED_DELTA_NET", [64, 33 * n_sequences, 1, 1], &sources);
        graph.add_into("CPY", slots, &[both.part(1, n_sequences, 32 * n_sequences), slots]);
        assert_eq!(launches(&graph), expected);
    }
}
