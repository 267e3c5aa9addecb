// The pieces of random graphs, in the forms that llama.cpp and stable-diffusion.cpp build. Each reads some of the values
// before it, and offers new ones. Those called awkward are near misses, which a fusion must refuse or take with care.
#pragma once
#include "attention.h"
#include "experts.h"
#include "recurrent.h"

#define PIECE(function) {.name = #function, .build = function}
// Its kernels for prompts begin only above 12 tokens.
#define PROMPT_PIECE(function) {.name = #function, .build = function, .needs_long_prompt = true}
#define RECURRENT_PIECE(function) {.name = #function, .build = function, .has_sequences = true}

static const struct {
    const char *name;
    void (*build)(Graph *);
    bool has_sequences, needs_long_prompt;
} PIECES[] = {
    PIECE(long_chain),
    PIECE(diamond),
    PIECE(reshaped_chain),
    PIECE(permuted_chain),
    PIECE(sliced_chain),
    PIECE(cast_chain),
    PIECE(repeated_chain),
    PIECE(table_chain),
    PIECE(stored_chain),
    PIECE(awkward_chain),

    PIECE(norm),
    PIECE(awkward_norm),
    PIECE(norm_of_heads),
    PIECE(sum_and_norm),
    PIECE(two_norms),
    PIECE(two_long_norms),
    PIECE(norm_plus_its_source),
    PIECE(group_norm),
    PIECE(uneven_group_norm),
    PIECE(convolution),
    PIECE(f16_convolution),
    PIECE(transposed_convolution),

    PROMPT_PIECE(quantized_matmul),
    PIECE(float_matmul),
    PROMPT_PIECE(f32_matmul),
    PROMPT_PIECE(long_matmul),
    PIECE(awkward_matmul),
    PROMPT_PIECE(matmul_of_chain),
    PROMPT_PIECE(matmul_of_short_rows),
    PIECE(matmul_by_head),
    PROMPT_PIECE(merged_matmuls),
    PIECE(merged_float_matmuls),
    PROMPT_PIECE(merged_long_matmuls),
    PIECE(hadamard),
    PIECE(awkward_hadamard),
    PIECE(feed_forward),
    PIECE(mixed_feed_forward),
    PIECE(float_feed_forward),
    PIECE(half_float_feed_forward),
    PIECE(feed_forward_of_one_matrix),
    PIECE(feed_forward_of_slices),
    PIECE(classifier),
    PIECE(parallel_branches),

    PIECE(rope),
    PIECE(rope_of_long_heads),
    PIECE(awkward_rope),
    PIECE(attention),
    PIECE(gated_attention),
    PIECE(attention_by_matmuls),
    PIECE(attention_with_quantized_cache),
    PIECE(attention_of_few_keys),
    PIECE(attention_of_many_keys),

    PIECE(soft_max_routing),
    PIECE(sigmoid_routing),
    PIECE(routing_before_soft_max),
    PIECE(routing_by_logits),
    PIECE(routing_by_groups),
    PIECE(routing_of_1024),
    PIECE(awkward_routing),
    PIECE(incomplete_sum),
    PIECE(experts),
    PIECE(float_experts),
    PIECE(experts_with_biases),
    PIECE(experts_with_scales),
    PIECE(experts_of_one_matrix),
    PIECE(experts_weighed_first),
    PIECE(experts_with_a_shared_one),

    RECURRENT_PIECE(short_convolution),
    RECURRENT_PIECE(convolution_with_copied_snapshots),
    RECURRENT_PIECE(lagging_convolution),
    RECURRENT_PIECE(awkward_convolution),
    RECURRENT_PIECE(delta_net),
    RECURRENT_PIECE(delta_net_with_snapshots),
    RECURRENT_PIECE(delta_net_read_twice),
    RECURRENT_PIECE(mamba),
    RECURRENT_PIECE(mamba2),
    RECURRENT_PIECE(mamba2_with_snapshots),
    RECURRENT_PIECE(rwkv6),
    RECURRENT_PIECE(rwkv7),
    RECURRENT_PIECE(gated_linear_attention),
    {.name = "delta_net_of_wide_heads", .build = delta_net_of_wide_heads, .has_sequences = true, .needs_long_prompt = true},
    PROMPT_PIECE(short_f32_matmul),
    PIECE(experts_beside_a_shared_one),
    PIECE(latent_attention),
};
