//! Whole graphs from `ctest/differential.c`, compared with the CPU: each piece alone, to show which fusions ran, and
//! random graphs of several.

use harness::{DEBIAN, Log, Outcome, Run, Variant, c_program, is_long, on};

fn differential(place: &str, arguments: &[&str], pieces: &[&str]) -> Outcome {
    let program = c_program("differential", DEBIAN, &["-O2"]);
    let outcome = on(place, DEBIAN).with(["GGML_SYCL_DEBUG=1", &program]).with(arguments).with(pieces).succeeds();
    print!("{place}: {}", outcome.stdout);
    assert!(outcome.stdout.contains(" graphs passed and 0 failed;"));
    outcome
}

/// A piece with its tokens and sequences, and what its launches must be. Each word is a kernel, with any number of
/// conditions after `+`: `CONSTANT=VALUE`, or a part of a step or an operand. `!` before it says that none may be so.
type Expectation = (&'static str, &'static str);

const WITH_MATRIX_UNITS: &[Expectation] = &[
    ("long_chain 1x1", "map_chain+step6"),
    ("diamond 12x1", "map_chain+SIGMOID !elementwise"),
    ("reshaped_chain 12x1", "map_chain+column"),
    ("permuted_chain 12x1", "map_chain !cpy"),
    ("sliced_chain 12x1", "map_chain+SWIGLU"),
    ("cast_chain 12x1", "map_chain+f16_row !cpy"),
    ("repeated_chain 12x1", "map_chain+column !elementwise"),
    ("table_chain 1x1", "map_chain+[id] !add_id !get_rows"),
    ("stored_chain 12x1", "map_chain !cpy"),
    // Norms and convolutions.
    ("norm 12x1", "norm+0:"),
    ("norm_of_heads 12x1", "norm+SCALE !cpy"),
    ("sum_and_norm 12x1", "norm_resident+0:ADD+1:MUL"),
    ("two_norms 1x1", "norm_resident+HAS_EARLIER_NORM=1+0:ADD !norm"),
    ("two_long_norms 1x1", "norm_resident+HAS_EARLIER_NORM=1+GROUP_SIZE=512"),
    ("group_norm 12x1", "norm+HAS_CHANNELS=1+SILU"),
    ("convolution 12x1", "conv+ADD"),
    ("f16_convolution 1x1", "mul_mat_xmx_patches+ADD"),
    ("transposed_convolution 12x1", "conv+TRANSPOSED=1+ADD"),
    // Matmuls.
    ("quantized_matmul 1x1", "mul_mat_vec_q+0:"),
    ("quantized_matmul 12x1", "mul_mat_vec_xmx+0:"),
    ("quantized_matmul 40x1", "mul_mat_xmx+0:"),
    ("float_matmul 1x1", "mul_mat_vec_f+0:"),
    ("f32_matmul 12x1", "mul_mat_vec_f+0:"),
    ("f32_matmul 40x1", "mul_mat_f split_k_reduce+0:"),
    ("short_f32_matmul 40x1", "mul_mat_f+0:"),
    ("long_matmul 40x1", "split_k_reduce+0:"),
    ("matmul_of_chain 40x1", "src1_to_f16+0:"),
    ("matmul_of_short_rows 40x1", "norm_resident+MATRIX_LANES=16 !src1_to_f16"),
    ("merged_matmuls 1x1", "mul_mat_vec_q_merged+1:"),
    ("merged_matmuls 12x1", "mul_mat_vec_xmx_merged+1:"),
    ("merged_matmuls 40x1", "mul_mat_xmx_q_merged+1:"),
    ("merged_float_matmuls 1x1", "mul_mat_vec_f_merged+1:"),
    ("merged_long_matmuls 40x1", "mul_mat_xmx_f_merged split_k_reduce_merged+1:"),
    ("hadamard 12x1", "hadamard+0:"),
    ("feed_forward 1x1", "mul_mat_vec_q_glu !quantize_q8_1"),
    ("feed_forward 12x1", "mul_mat_vec_xmx_glu !quantize_q8_1"),
    ("mixed_feed_forward 1x1", "mul_mat_vec_q_glu"),
    ("mixed_feed_forward 12x1", "mul_mat_vec_xmx_glu"),
    ("float_feed_forward 1x1", "mul_mat_vec_f+HAS_UP=1"),
    ("feed_forward_of_one_matrix 1x1", "mul_mat_vec_q_glu"),
    ("feed_forward_of_slices 1x1", "mul_mat_vec_q !mul_mat_vec_q_glu"),
    ("classifier 12x1", "norm_resident+HAS_ROUTERS=1"),
    // Attention.
    ("rope 12x1", "qkv_norm_rope+3:"),
    ("rope_of_long_heads 1x1", "qkv_norm_rope+MUL !qkv_norm_rope+GROUP_SIZE=64"),
    ("gated_attention 1x1", "qkv_norm_rope+MUL flash_attn_vec+SIGMOID !set_rows"),
    ("attention_by_matmuls 12x1", "qkv_norm_rope !set_rows"),
    ("attention_with_quantized_cache 1x1", "qkv_norm_rope+FIRST_QUANTIZED_TYPE=q8_0 hadamard !set_rows"),
    ("attention_with_quantized_cache 12x1", "qkv_norm_rope+FIRST_QUANTIZED_TYPE=q8_0 hadamard !mul_mat_f"),
    ("attention_of_many_keys 1x1", "flash_attn_combine+0:"),
    ("latent_attention 1x1", "qkv_norm_rope+HEAD_SIZE=32 qkv_norm_rope+HEAD_SIZE=64+MUL !rearrange+HAS_BASE=1"),
    // Experts.
    ("soft_max_routing 12x1", "topk_moe+SOFT_MAX_FIRST=1+NORMALIZES=1 moe_reduce+[id]"),
    ("sigmoid_routing 12x1", "topk_moe+SIGMOID+1:ADD+2:SCALE"),
    ("routing_before_soft_max 12x1", "topk_moe+SOFT_MAX_LAST=1"),
    ("routing_by_logits 12x1", "topk_moe+1:COPY"),
    ("routing_by_groups 12x1", "topk_moe+HAS_GROUPS=1 !argsort"),
    ("routing_of_1024 1x1", "topk_moe+ITEM_EXPERTS=4"),
    ("incomplete_sum 12x1", "topk_moe !moe_reduce"),
    ("experts 1x1", "mul_mat_vec_q_glu mul_mat_vec_q_moe_down+0:MUL+1:ADD"),
    ("float_experts 1x1", "mul_mat_vec_f+HAS_UP=1 moe_reduce"),
    ("experts_with_biases 1x1", "mul_mat_vec_q_glu+[id] mul_mat_vec_q_moe_down+[id] !add_id"),
    ("experts_with_biases 12x1", "src1_to_f16+[id] moe_reduce+[id] !add_id"),
    ("experts_with_scales 1x1", "mul_mat_vec_q_glu+[id] mul_mat_vec_q_moe_down+[id] !get_rows"),
    ("experts_of_one_matrix 1x1", "mul_mat_vec_q_glu"),
    ("experts_with_a_shared_one 12x1", "norm_resident+3:SIGMOID moe_reduce+1:MUL"),
    (
        "experts_beside_a_shared_one 1x1",
        "mul_mat_vec_q_shared_glu+1:GEGLU mul_mat_vec_q_shared_down+in1 !mul_mat_vec_q_glu !quantize_q8_1",
    ),
    // Recurrent layers. The one CPY with snapshots is the cast of their order.
    ("short_convolution 1x1", "ssm_conv_state+0: !get_rows !cpy"),
    ("lagging_convolution 12x1", "ssm_conv+0: !ssm_conv_state"),
    ("delta_net 1x1", "ssm_conv_state+SILU recurrence+NORMALIZES_QK=1 !get_rows !cpy"),
    ("delta_net 4x3", "ssm_conv_state copy_displaced_states recurrence !cpy"),
    (
        "delta_net_with_snapshots 12x1",
        "ssm_conv_state recurrence+SIGMOID+SOFTPLUS !get_rows !set_rows !cpy+DST_TYPE=f32",
    ),
    ("delta_net_with_snapshots 4x3", "ssm_conv_state copy_displaced_states !set_rows !cpy+DST_TYPE=f32"),
    ("delta_net_read_twice 1x1", "recurrence cpy+DST_TYPE=f32"),
    (
        "delta_net_of_wide_heads 20x2",
        "copy_displaced_states delta_net_xmx_coefficients+NORMALIZES_QK=1+SOFTPLUS delta_net_xmx !recurrence",
    ),
    ("mamba 1x1", "ssm_conv_state+SILU recurrence+ADD !get_rows !cpy"),
    ("mamba2 4x3", "ssm_conv_state copy_displaced_states recurrence+ADD !cpy"),
    ("mamba2_with_snapshots 12x1", "ssm_conv_state recurrence !get_rows !set_rows !cpy+DST_TYPE=f32"),
    ("rwkv6 12x1", "recurrence !get_rows !cpy"),
    ("rwkv7 4x3", "copy_displaced_states recurrence !get_rows !cpy"),
    ("gated_linear_attention 1x1", "recurrence !get_rows !cpy"),
];

const WITHOUT_MATRIX_UNITS: &[Expectation] = &[
    ("quantized_matmul 12x1", "mul_mat_q+0:"),
    ("attention_of_few_keys 1x1", "flash_attn_vec+0:"),
    ("attention_of_few_keys 12x1", "flash_attn_tile !flash_attn_vec"),
    ("experts_with_biases 12x1", "mul_mat_q+SORTED_BY_EXPERT=1+[id]"),
    (
        "delta_net_of_wide_heads 20x2",
        "copy_displaced_states delta_net_coefficients+NORMALIZES_QK=1+SOFTPLUS delta_net_chunks !recurrence",
    ),
];

fn is_like(variant: &Variant, description: &str) -> bool {
    let mut parts = description.split('+');
    let is_kernel = variant.is(parts.next().unwrap());
    is_kernel
        && parts.all(|part| match part.split_once('=') {
            Some((constant, value)) => variant.has(constant, value),
            None => variant.chains_have(part),
        })
}

fn assert_launches(outcome: &Outcome, expectations: &[Expectation]) {
    let mut unmet = Vec::new();
    for (piece, words) in expectations {
        let heading = format!("{piece}\n");
        let Some(text) = outcome.stderr.split("\npiece ").find(|text| text.starts_with(&heading)) else {
            panic!("there is no piece {piece}")
        };
        let launches = Log::new(text).launches();
        for word in words.split(' ') {
            let has_run = launches.iter().any(|launch| is_like(&launch.variant, word.trim_start_matches('!')));
            if has_run == word.starts_with('!') {
                unmet.push(format!("{piece}: {word}"));
            }
        }
    }
    assert!(unmet.is_empty(), "{unmet:#?}");
}

#[test]
fn each_piece_fuses_and_matches_the_cpu_with_matrix_units() {
    assert_launches(&differential("emu:bmg", &["each"], &[]), WITH_MATRIX_UNITS);
}

#[test]
fn each_piece_fuses_and_matches_the_cpu_without_matrix_units() {
    let mut named: Vec<_> = WITHOUT_MATRIX_UNITS.iter().map(|(piece, _)| piece.split(' ').next().unwrap()).collect();
    named.dedup();
    assert_launches(&differential("emu:mtl", &["each"], if is_long() { &[] } else { &named }), WITHOUT_MATRIX_UNITS);
}

/// Each piece needs some dozens of kernels, so without `--long` a place has only a few pieces. Each place starts at
/// another seed, where the pieces have other styles.
fn random_graphs(place: &str, first_seed: &str, pieces: &[&str], kernels: &[&str]) {
    let (count, pieces) = if is_long() { ("200", &[][..]) } else { ("30", pieces) };
    let outcome = differential(place, &[first_seed, count], pieces);
    assert!(outcome.stdout.starts_with(&format!("{count} graphs passed")));
    let launches = outcome.log().launches();
    for kernel in kernels {
        assert!(launches.iter().any(|launch| launch.variant.is(kernel)), "{kernel} was not launched");
    }
}

#[test]
fn random_graphs_match_the_cpu_through_opencl() {
    let pieces = ["awkward_chain", "two_norms", "sigmoid_routing", "experts_with_a_shared_one"];
    random_graphs("cpu", "0", &pieces, &["map_chain", "topk_moe", "moe_reduce", "mul_mat_vec_q_moe_down"]);
}

#[test]
fn random_graphs_match_the_cpu_with_matrix_units() {
    let pieces = ["sum_and_norm", "parallel_branches", "gated_attention"];
    random_graphs("sim:bmg", "10000", &pieces, &["norm_resident", "qkv_norm_rope", "mul_mat_xmx", "flash_attn_xmx"]);
}

#[test]
fn random_graphs_match_the_cpu_without_matrix_units() {
    let pieces = ["awkward_norm", "feed_forward", "delta_net_with_snapshots"];
    random_graphs("sim:mtl", "20000", &pieces, &["mul_mat_q", "mul_mat_vec_q_glu", "ssm_conv_state", "recurrence"]);
}
