// Attention layers, with the writes to their caches.
#pragma once
#include "matmuls.h"

enum { HEADS = NARROW / HEAD, KV_HEADS = 2, KV_WIDTH = HEAD * KV_HEADS };

typedef struct {
    enum ggml_type k_type, v_type;
    bool is_flash, has_norms, has_hadamard, has_gate;
} Attention;

static Tensor rotated(Graph *g, Tensor fresh, Tensor positions, int dimensions, int mode) {
    return one_in(6) ? ggml_rope_inplace(g->c, fresh, positions, dimensions, mode)
                     : ggml_rope(g->c, fresh, positions, dimensions, mode);
}

static Tensor random_positions(Graph *g) { return input(g, POSITIONS, GGML_TYPE_I32, g->recipe->tokens, 1); }

static int rope_mode(Graph *g) { return PICK(g, GGML_ROPE_TYPE_NORMAL, GGML_ROPE_TYPE_NEOX); }

static Tensor any_rope(Graph *g) {
    Tensor heads = ggml_cont(g->c, in_heads(g, take(g, NARROW), HEAD));
    return rotated(g, heads, random_positions(g), ONE_OF(HEAD / 2, HEAD), rope_mode(g));
}

static void rope(Graph *g) { offer(g, epilogue(g, any_rope(g))); }

// In decode each pair has an item of its own.
static void rope_of_long_heads(Graph *g) {
    const int head = PICK(g, 256, 512);
    offer(g, rotated(g, rms_normed(g, in_heads(g, take(g, WIDE), head)), random_positions(g), head, rope_mode(g)));
}

static void awkward_rope(Graph *g) { awkward_end(g, any_rope(g)); }

// Without flash attention, the cache of V is transposed.
static void write_v(Graph *g, Tensor cache, Tensor v, Tensor cells, bool is_flash) {
    struct ggml_context *c = g->c;
    const int tokens = g->recipe->tokens;
    if (is_flash) {
        emit(g, ggml_set_rows(c, cache, ggml_reshape_2d(c, v, KV_WIDTH, tokens), cells));
        return;
    }
    Tensor places = input(g, SCATTERED_CELLS, GGML_TYPE_I64, tokens * KV_WIDTH, 1);
    Tensor singles = ggml_reshape_2d(c, cache, 1, KV_WIDTH * CACHE_CELLS);
    emit(g, ggml_set_rows(c, singles, ggml_reshape_2d(c, v, 1, KV_WIDTH * tokens), places));
}

static Tensor heads_in_cache(Graph *g, Tensor cache) {
    return ggml_permute(g->c, ggml_reshape_3d(g->c, cache, HEAD, KV_HEADS, CACHE_CELLS), 0, 2, 1, 3);
}

static Tensor attended(Graph *g, Tensor q, Tensor k_cache, Tensor v_cache, bool is_flash) {
    struct ggml_context *c = g->c;
    const int tokens = g->recipe->tokens;
    Tensor mask = input(g, MASK, GGML_TYPE_F16, CACHE_CELLS, tokens), k = heads_in_cache(g, k_cache);
    q = ggml_permute(c, q, 0, 2, 1, 3);
    if (is_flash) {
        Tensor x = ggml_flash_attn_ext(c, one_in(4) ? ggml_cont(c, q) : q, k, heads_in_cache(g, v_cache), mask, 0.125f, 0, 0);
        if (one_in(3)) ggml_flash_attn_ext_add_sinks(x, row(g, HEADS));
        return ggml_reshape_2d(c, x, NARROW, tokens);
    }
    Tensor x = ggml_soft_max_ext(c, ggml_mul_mat(c, k, q), mask, 0.125f, 0);
    x = ggml_mul_mat(c, ggml_reshape_3d(c, v_cache, CACHE_CELLS, HEAD, KV_HEADS), x);
    return ggml_cont_2d(c, ggml_permute(c, x, 0, 2, 1, 3), NARROW, tokens);
}

static void attention_layer(Graph *g, Attention layer) {
    struct ggml_context *c = g->c;
    Tensor residual = take(g, NARROW), x = rms_normed(g, residual), positions = random_positions(g), qkv[3];
    const int mode = rope_mode(g), rotated_values = ONE_OF(HEAD / 2, HEAD);
    const bool has_biases = !pick(g, 3);
    for (int i = 0; i < 3; i++) {
        Tensor heads = product(g, i == 2 ? GGML_TYPE_Q4_K : GGML_TYPE_Q8_0, x, i ? KV_WIDTH : NARROW);
        heads = in_heads(g, has_biases ? plus(g, heads, row(g, heads->ne[0])) : heads, HEAD);
        if (i < 2 && layer.has_norms) heads = rms_normed(g, heads);
        // Sometimes Q and K have different angles, and so cannot share a launch.
        if (i < 2) heads = rotated(g, heads, positions, one_in(8) ? HEAD / 4 : rotated_values, mode);
        qkv[i] = layer.has_hadamard ? hadamard_of(g, heads, i < 2 ? HEAD : PICK(g, HEAD / 2, HEAD)) : heads;
    }
    if (!one_in(4)) emit(g, qkv[0]), emit(g, qkv[2]), emit(g, qkv[1]);

    Tensor k_cache = state(g, layer.k_type, KV_WIDTH, CACHE_CELLS), v_cache = state(g, layer.v_type, KV_WIDTH, CACHE_CELLS);
    Tensor cells = input(g, CELLS, GGML_TYPE_I64, x->ne[1], 1);
    emit(g, ggml_set_rows(c, k_cache, ggml_reshape_2d(c, qkv[1], KV_WIDTH, x->ne[1]), cells));
    write_v(g, v_cache, qkv[2], cells, layer.is_flash);

    x = attended(g, qkv[0], k_cache, v_cache, layer.is_flash);
    if (layer.has_hadamard) x = hadamard_of(g, x, HEAD);
    if (layer.has_gate) x = perhaps_epilogue(g, times(g, x, ggml_sigmoid(c, like(g, x))));
    offer(g, plus(g, product(g, GGML_TYPE_Q8_0, x, NARROW), residual));
}

static void attention(Graph *g) {
    attention_layer(g, (Attention){GGML_TYPE_F16, GGML_TYPE_F16, .is_flash = true, .has_norms = pick(g, 2)});
}

static void gated_attention(Graph *g) {
    attention_layer(g, (Attention){GGML_TYPE_F16, GGML_TYPE_F16, .is_flash = true, .has_norms = true, .has_gate = true});
}

static void attention_by_matmuls(Graph *g) {
    attention_layer(g, (Attention){GGML_TYPE_F16, GGML_TYPE_F16, .has_norms = pick(g, 2), .has_gate = pick(g, 2)});
}

// With four bits, a value that rounds the other way than on the CPU would alone exceed the tolerance.
static void attention_with_quantized_cache(Graph *g) {
    Attention layer = {GGML_TYPE_Q8_0, PICK(g, GGML_TYPE_Q8_0, GGML_TYPE_Q5_1), .is_flash = true, .has_hadamard = true};
    layer.has_norms = pick(g, 2);
    layer.has_gate = pick(g, 2);
    attention_layer(g, layer);
}

static void attention_without_cache(Graph *g, int keys) {
    Tensor q = ggml_permute(g->c, ggml_tanh(g->c, in_heads(g, take(g, NARROW), HEAD)), 0, 2, 1, 3);
    Tensor k = weight(g, GGML_TYPE_F16, HEAD, keys, KV_HEADS, 2), v = weight(g, GGML_TYPE_F16, HEAD, keys, KV_HEADS, 8);
    offer(g, epilogue(g, ggml_flash_attn_ext(g->c, q, k, v, NULL, 0.25f, 0, 0)));
}

static void attention_of_few_keys(Graph *g) { attention_without_cache(g, 32); }

// The keys are split among groups, and the launch that combines those has the epilogue.
static void attention_of_many_keys(Graph *g) { attention_without_cache(g, 1024); }

// Each head of Q, and the one of K, is a latent part and a rotated one. V is the start of K.
static void latent_attention(Graph *g) {
    enum { ROTATED = 32, LATENT_HEAD = HEAD + ROTATED };
    struct ggml_context *c = g->c;
    const int tokens = g->recipe->tokens, mode = rope_mode(g);
    Tensor x = rms_normed(g, take(g, NARROW)), positions = random_positions(g);
    Tensor q = in_heads(g, product(g, GGML_TYPE_Q8_0, x, HEADS * LATENT_HEAD), LATENT_HEAD);
    Tensor q_rotated = ggml_rope(c, slice(g, q, HEAD, ROTATED), positions, ROTATED, mode);
    q = ggml_concat(c, ggml_tanh(c, ggml_cont(c, slice(g, q, 0, HEAD))), q_rotated, 0);

    Tensor k = product(g, GGML_TYPE_Q8_0, x, LATENT_HEAD);
    Tensor k_rotated = ggml_rope(c, slice(g, in_heads(g, k, LATENT_HEAD), HEAD, ROTATED), positions, ROTATED, mode);
    k = ggml_concat(c, in_heads(g, rms_normed(g, slice(g, k, 0, HEAD)), HEAD), k_rotated, 0);
    if (one_in(4)) compare_later(g, emit(g, fenced(g, k)));

    Tensor cache = state(g, PICK(g, GGML_TYPE_F16, GGML_TYPE_Q8_0), LATENT_HEAD, CACHE_CELLS);
    emit(g, q);
    emit(g, ggml_set_rows(c, cache, ggml_reshape_2d(c, k, LATENT_HEAD, tokens), input(g, CELLS, GGML_TYPE_I64, tokens, 1)));
    Tensor v = ggml_view_2d(c, cache, HEAD, CACHE_CELLS, cache->nb[1], 0);
    Tensor mask = input(g, MASK, GGML_TYPE_F16, CACHE_CELLS, tokens);
    offer(g, ggml_flash_attn_ext(c, ggml_permute(c, q, 0, 2, 1, 3), cache, v, mask, 0.125f, 0, 0));
}
