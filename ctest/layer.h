// One transformer layer with random weights, in the forms that llama.cpp builds, on one backend.
#pragma once
#include "check.h"

#include <math.h>

enum { HEAD = 64, HEADS = 8, KV_HEADS = 2, WIDTH = HEAD * HEADS, KV_WIDTH = HEAD * KV_HEADS, EXPERTS = 8, USED = 3 };

typedef struct {
    enum ggml_type type, v_type;
    int tokens, keys;
    bool biases, head_norms, split_rotation, transposed_v, experts, unnormalized;
    enum ggml_type qk_type; // if it is not `type`
} Form;

typedef struct {
    ggml_backend_t backend;
    Form form;
    struct ggml_context *kept, *work; // weights, caches and inputs; the graph
    ggml_backend_buffer_t buffer;
    ggml_gallocr_t allocator;
    struct ggml_cgraph *graph;
    struct ggml_tensor *input, *positions, *k_ids, *v_ids, *mask, *k_cache, *v_cache, *last_norm, *output;
} Layer;

static inline struct ggml_tensor *weight(Layer *layer, enum ggml_type type, int width, int rows, int count) {
    return ggml_set_name(ggml_new_tensor_3d(layer->kept, type, width, rows, count), "weight");
}

static inline struct ggml_tensor *normed(Layer *layer, struct ggml_tensor *x) {
    layer->last_norm = ggml_rms_norm(layer->work, x, 1e-5f);
    return ggml_mul(layer->work, layer->last_norm, weight(layer, GGML_TYPE_F32, x->ne[0], 1, 1));
}

static inline struct ggml_tensor *linear(Layer *layer, enum ggml_type type, struct ggml_tensor *x, int rows) {
    x = ggml_mul_mat(layer->work, weight(layer, type, x->ne[0], rows, 1), x);
    return layer->form.biases ? ggml_add(layer->work, x, weight(layer, GGML_TYPE_F32, rows, 1, 1)) : x;
}

static inline struct ggml_tensor *rotated_heads(Layer *layer, struct ggml_tensor *x, int heads) {
    const enum ggml_type type = layer->form.qk_type ? layer->form.qk_type : layer->form.type;
    x = ggml_reshape_3d(layer->work, linear(layer, type, x, HEAD * heads), HEAD, heads, layer->form.tokens);
    if (layer->form.head_norms) x = normed(layer, x);
    const bool split = layer->form.split_rotation;
    return ggml_rope(layer->work, x, layer->positions, split ? HEAD / 2 : HEAD, split ? GGML_ROPE_TYPE_NEOX : 0);
}

static inline struct ggml_tensor *attention(Layer *layer, struct ggml_tensor *x) {
    struct ggml_context *c = layer->work;
    const Form form = layer->form;
    struct ggml_tensor *q = rotated_heads(layer, x, HEADS), *v = linear(layer, form.v_type, x, KV_WIDTH);
    struct ggml_tensor *k = ggml_reshape_2d(c, rotated_heads(layer, x, KV_HEADS), KV_WIDTH, form.tokens);
    struct ggml_tensor *v_cache = layer->v_cache, *order[] = {q, v, k};
    for (size_t i = 0; i < COUNT(order); i++) ggml_build_forward_expand(layer->graph, order[i]);
    if (form.transposed_v) {
        v = ggml_reshape_2d(c, v, 1, ggml_nelements(v));
        v_cache = ggml_reshape_2d(c, v_cache, 1, ggml_nelements(v_cache));
    }
    ggml_build_forward_expand(layer->graph, ggml_set_rows(c, layer->k_cache, k, layer->k_ids));
    ggml_build_forward_expand(layer->graph, ggml_set_rows(c, v_cache, v, layer->v_ids));

    q = ggml_permute(c, q, 0, 2, 1, 3);
    k = ggml_permute(c, ggml_reshape_3d(c, layer->k_cache, HEAD, KV_HEADS, form.keys), 0, 2, 1, 3);
    if (!form.transposed_v) {
        v = ggml_permute(c, ggml_reshape_3d(c, layer->v_cache, HEAD, KV_HEADS, form.keys), 0, 2, 1, 3);
        return ggml_reshape_2d(c, ggml_flash_attn_ext(c, q, k, v, layer->mask, 0.125f, 0, 0), WIDTH, form.tokens);
    }
    x = ggml_soft_max_ext(c, ggml_mul_mat(c, k, q), layer->mask, 0.125f, 0);
    x = ggml_mul_mat(c, ggml_reshape_3d(c, layer->v_cache, form.keys, HEAD, KV_HEADS), x);
    return ggml_cont_2d(c, ggml_permute(c, x, 0, 2, 1, 3), WIDTH, form.tokens);
}

static inline struct ggml_tensor *mixture(Layer *layer, struct ggml_tensor *x) {
    struct ggml_context *c = layer->work;
    const int tokens = layer->form.tokens;
    struct ggml_tensor *all = ggml_soft_max(c, linear(layer, GGML_TYPE_F32, x, EXPERTS));
    struct ggml_tensor *ids = ggml_argsort_top_k(c, all, USED);
    struct ggml_tensor *shares = ggml_get_rows(c, ggml_reshape_3d(c, all, 1, EXPERTS, tokens), ids);
    if (!layer->form.unnormalized) {
        shares = ggml_reshape_2d(c, shares, USED, tokens);
        shares = ggml_div(c, shares, ggml_clamp(c, ggml_sum_rows(c, shares), 1e-4f, INFINITY));
        shares = ggml_reshape_3d(c, shares, 1, USED, tokens);
    }
    ggml_build_forward_expand(layer->graph, shares);

    x = ggml_reshape_3d(c, x, WIDTH, 1, tokens);
    struct ggml_tensor *up = ggml_mul_mat_id(c, weight(layer, layer->form.type, WIDTH, 256, EXPERTS), x, ids);
    x = ggml_swiglu_split(c, ggml_mul_mat_id(c, weight(layer, layer->form.type, WIDTH, 256, EXPERTS), x, ids), up);
    x = ggml_mul(c, ggml_mul_mat_id(c, weight(layer, layer->form.type, 256, WIDTH, EXPERTS), x, ids), shares);
    struct ggml_tensor *sum = ggml_view_2d(c, x, WIDTH, tokens, x->nb[2], 0);
    for (int i = 1; i < USED; i++) sum = ggml_add(c, sum, ggml_view_2d(c, x, WIDTH, tokens, x->nb[2], i * x->nb[1]));
    return sum;
}

static inline struct ggml_tensor *feed_forward(Layer *layer, struct ggml_tensor *x) {
    struct ggml_tensor *up = linear(layer, layer->form.type, x, 768);
    return linear(layer, layer->form.type, ggml_swiglu_split(layer->work, linear(layer, layer->form.type, x, 768), up), WIDTH);
}

// Builds the graph, but allocates nothing yet.
static inline Layer new_layer(ggml_backend_t backend, Form form) {
    Layer made = {.backend = backend, .form = form, .kept = new_context(), .work = new_context()}, *layer = &made;
    layer->graph = ggml_new_graph(layer->work);
    layer->input = ggml_new_tensor_2d(layer->kept, GGML_TYPE_F32, WIDTH, form.tokens);
    layer->positions = ggml_new_tensor_1d(layer->kept, GGML_TYPE_I32, form.tokens);
    layer->k_ids = ggml_new_tensor_1d(layer->kept, GGML_TYPE_I64, form.tokens);
    layer->v_ids = ggml_new_tensor_1d(layer->kept, GGML_TYPE_I64, form.tokens * (form.transposed_v ? KV_WIDTH : 1));
    layer->mask = ggml_new_tensor_2d(layer->kept, GGML_TYPE_F16, form.keys, form.tokens);
    layer->k_cache = weight(layer, GGML_TYPE_F16, KV_WIDTH, form.keys, 1);
    layer->v_cache = weight(layer, GGML_TYPE_F16, KV_WIDTH, form.keys, 1);

    struct ggml_tensor *x = linear(layer, form.type, attention(layer, normed(layer, layer->input)), WIDTH);
    x = ggml_add(layer->work, x, layer->input);
    // The router reads the layer's exact input, so that rounding cannot send a token to other experts.
    struct ggml_tensor *change = form.experts ? mixture(layer, normed(layer, layer->input)) : feed_forward(layer, normed(layer, x));
    x = ggml_add(layer->work, change, x);
    layer->output = normed(layer, x);
    ggml_set_output(layer->output);
    ggml_build_forward_expand(layer->graph, layer->output);
    return made;
}

// Small weights keep the attention scores in a range where rounding is not magnified.
static inline void randomize(struct ggml_tensor *tensor, float scale) {
    char *bytes = random_contents(tensor, scale);
    ggml_backend_tensor_set(tensor, bytes, 0, ggml_nbytes(tensor));
    free(bytes);
}

static inline void allocate_layer(Layer *layer) {
    CHECK((layer->buffer = ggml_backend_alloc_ctx_tensors(layer->kept, layer->backend)));
    layer->allocator = ggml_gallocr_new(ggml_backend_get_default_buffer_type(layer->backend));
    CHECK(ggml_gallocr_alloc_graph(layer->allocator, layer->graph));
    for (struct ggml_tensor *t = ggml_get_first_tensor(layer->kept); t; t = ggml_get_next_tensor(layer->kept, t)) {
        if (strcmp(t->name, "weight") == 0) randomize(t, t->ne[1] == 1 ? 1 : 0.1f);
    }
}

// New random tokens at a random position in the cache. Each attends to all cells before it.
static inline void set_tokens(Layer *layer) {
    const Form form = layer->form;
    const int first = below(form.keys - form.tokens + 1);
    randomize(layer->input, 1);
    for (int token = 0; token < form.tokens; token++) {
        const int64_t place = first + token;
        int64_t scattered[KV_WIDTH];
        ggml_fp16_t mask[form.keys];
        for (int i = 0; i < KV_WIDTH; i++) scattered[i] = i * form.keys + place;
        for (int key = 0; key < form.keys; key++) mask[key] = ggml_fp32_to_fp16(key <= place ? 0 : -INFINITY);
        const size_t v_bytes = form.transposed_v ? sizeof scattered : sizeof place;
        ggml_backend_tensor_set(layer->positions, &(int32_t){place}, token * 4, 4);
        ggml_backend_tensor_set(layer->k_ids, &place, token * sizeof place, sizeof place);
        ggml_backend_tensor_set(layer->v_ids, scattered, token * v_bytes, v_bytes);
        ggml_backend_tensor_set(layer->mask, mask, token * sizeof mask, sizeof mask);
    }
}

static inline void free_layer(Layer *layer) {
    ggml_gallocr_free(layer->allocator);
    ggml_backend_buffer_free(layer->buffer);
    ggml_free(layer->kept);
    ggml_free(layer->work);
}
