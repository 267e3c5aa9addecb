// The pieces of random graphs, in the forms that llama.cpp and stable-diffusion.cpp build. Each reads some of the values
// before it, and offers new ones. Their sizes are few, since each new one has kernels compiled.
#pragma once
#include "graph.h"

enum { NARROW = 256, WIDE = 2048, HEAD = 64, CACHE_CELLS = 256, EXPERTS = 8, MOST_USED = 8, SLOTS = 3 };

static enum ggml_type weight_type(void) {
    return ONE_OF(GGML_TYPE_Q8_0, GGML_TYPE_Q8_0, GGML_TYPE_Q8_0, GGML_TYPE_Q4_K, GGML_TYPE_Q4_K, GGML_TYPE_F16);
}

// Only for a result that nothing else reads, as it may be overwritten in place.
static Tensor plus(Graph *g, Tensor fresh, Tensor other) {
    if (one_in(6)) return ggml_add_inplace(g->c, fresh, other);
    return ggml_are_same_shape(fresh, other) && one_in(2) ? ggml_add(g->c, other, fresh) : ggml_add(g->c, fresh, other);
}

static Tensor perhaps_plus_row(Graph *g, Tensor fresh) { return one_in(3) ? plus(g, fresh, row(g, fresh->ne[0])) : fresh; }

static Tensor perhaps_plus_value(Graph *g, Tensor fresh) { return one_in(2) ? plus(g, fresh, take(g, fresh->ne[0])) : fresh; }

static Tensor normed(Graph *g, Tensor x) {
    x = one_in(5) ? ggml_norm(g->c, x, 1e-2f) : ggml_rms_norm(g->c, x, 1e-2f);
    if (one_in(3)) return x;
    Tensor weights = row(g, x->ne[0]);
    x = one_in(6) ? ggml_mul_inplace(g->c, x, weights) : ggml_mul(g->c, x, weights);
    return one_in(5) ? plus(g, x, row(g, x->ne[0])) : x;
}

static Tensor linear(Graph *g, enum ggml_type type, Tensor x, int rows) {
    return perhaps_plus_row(g, ggml_mul_mat(g->c, matrix(g, type, x->ne[0], rows, 1), x));
}

// One side of every matrix is short, which keeps a graph to a few milliseconds.
static int other_width(Tensor x) {
    const int any = ONE_OF(NARROW, WIDE);
    return x->ne[0] > NARROW ? NARROW : any;
}

static Tensor activated(Graph *g, Tensor x) { return one_in(4) ? ggml_gelu_erf(g->c, x) : ggml_silu(g->c, x); }

static void norm(Graph *g) { offer(g, normed(g, take(g, 0))); }

static void matmul(Graph *g) {
    Tensor x = take(g, 0);
    if (one_in(2)) x = activated(g, x);
    const int rows = other_width(x);
    offer(g, perhaps_plus_value(g, linear(g, weight_type(), x, rows)));
}

// A few F32 rows, as a router or a classifier has.
static Tensor scores_of(Graph *g, Tensor x) {
    Tensor scores = linear(g, GGML_TYPE_F32, x, EXPERTS);
    if (!scores->view_src) ggml_set_output(scores);
    compare_later(g, scores);
    return scores;
}

static void head(Graph *g) { scores_of(g, take(g, 0)); }

static void pointwise(Graph *g) {
    Tensor x = take(g, 0), y = take(g, x->ne[0]);
    switch (below(4)) {
    case 0: x = ggml_add(g->c, x, y); break;
    case 1: x = ggml_mul(g->c, x, ggml_sigmoid(g->c, y)); break;
    case 2: x = ggml_scale_inplace(g->c, ggml_add(g->c, x, y), 0.5f); break;
    default: x = ggml_silu_inplace(g->c, ggml_add(g->c, x, y));
    }
    offer(g, x);
}

static void views(Graph *g) {
    Tensor x = take(g, 0);
    const int64_t width = x->ne[0], tokens = x->ne[1];
    if (width > NARROW && one_in(2)) {
        // Later pieces read a contiguous copy, since most ops on the CPU need one.
        Tensor slice = ggml_view_2d(g->c, x, NARROW, tokens, x->nb[1], below(width / NARROW) * NARROW * sizeof(float));
        offer(g, one_in(2) ? ggml_cont(g->c, slice) : ggml_add(g->c, take(g, NARROW), slice));
    } else if (one_in(2)) {
        Tensor heads = ggml_reshape_3d(g->c, x, HEAD, width / HEAD, tokens);
        offer(g, ggml_cont_2d(g->c, ggml_permute(g->c, heads, 1, 0, 2, 3), width, tokens));
    } else {
        offer(g, ggml_reshape_2d(g->c, normed(g, ggml_reshape_3d(g->c, x, HEAD, width / HEAD, tokens)), width, tokens));
    }
}

static void feed_forward(Graph *g) {
    Tensor x = take(g, 0), residual = x;
    if (one_in(2)) x = normed(g, x);
    const enum ggml_type type = weight_type();
    const int hidden = other_width(x);
    Tensor up = linear(g, type, x, hidden);
    if (one_in(4)) {
        x = activated(g, up);
    } else {
        Tensor gate = linear(g, type, x, hidden);
        x = one_in(4) ? ggml_mul(g->c, ggml_silu(g->c, gate), up) : ggml_swiglu_split(g->c, gate, up);
    }
    x = linear(g, type, x, residual->ne[0]);
    offer(g, one_in(3) ? x : plus(g, x, residual));
}

static Tensor rotated_heads(Graph *g, enum ggml_type type, Tensor x, int heads, Tensor positions, bool has_norm) {
    x = ggml_reshape_3d(g->c, linear(g, type, x, HEAD * heads), HEAD, heads, x->ne[1]);
    if (has_norm) x = normed(g, x);
    return one_in(8) && has_norm ? ggml_rope_inplace(g->c, x, positions, HEAD, 0) : ggml_rope(g->c, x, positions, HEAD, 0);
}

static void attention(Graph *g) {
    enum { HEADS = NARROW / HEAD, KV_HEADS = 2, KV_WIDTH = HEAD * KV_HEADS };
    struct ggml_context *c = g->c;
    Tensor residual = take(g, 0), x = normed(g, residual);
    const int tokens = x->ne[1];
    const bool is_flash = !one_in(3), has_norms = one_in(2), is_mixed = one_in(2);
    const enum ggml_type type = weight_type(), cache_type = one_in(3) && is_flash ? GGML_TYPE_Q8_0 : GGML_TYPE_F16;

    Tensor positions = input(g, POSITIONS, GGML_TYPE_I32, tokens, 1);
    Tensor q = rotated_heads(g, type, x, HEADS, positions, has_norms);
    Tensor k = rotated_heads(g, type, x, KV_HEADS, positions, has_norms);
    Tensor v = linear(g, type == GGML_TYPE_Q4_K && is_mixed ? GGML_TYPE_Q6_K : type, x, KV_WIDTH);
    if (!one_in(4)) emit(g, q), emit(g, v), emit(g, k);

    Tensor k_cache = state(g, cache_type, KV_WIDTH, CACHE_CELLS), v_cache = state(g, cache_type, KV_WIDTH, CACHE_CELLS);
    Tensor cells = input(g, CELLS, GGML_TYPE_I64, tokens, 1);
    emit(g, ggml_set_rows(c, k_cache, ggml_reshape_2d(c, k, KV_WIDTH, tokens), cells));
    if (is_flash) {
        emit(g, ggml_set_rows(c, v_cache, v, cells));
    } else {
        Tensor places = input(g, SCATTERED_CELLS, GGML_TYPE_I64, tokens * KV_WIDTH, 1);
        Tensor singles = ggml_reshape_2d(c, v_cache, 1, KV_WIDTH * CACHE_CELLS);
        emit(g, ggml_set_rows(c, singles, ggml_reshape_2d(c, v, 1, KV_WIDTH * tokens), places));
    }

    Tensor mask = input(g, MASK, GGML_TYPE_F16, CACHE_CELLS, tokens);
    q = ggml_permute(c, q, 0, 2, 1, 3);
    k = ggml_permute(c, ggml_reshape_3d(c, k_cache, HEAD, KV_HEADS, CACHE_CELLS), 0, 2, 1, 3);
    if (is_flash) {
        v = ggml_permute(c, ggml_reshape_3d(c, v_cache, HEAD, KV_HEADS, CACHE_CELLS), 0, 2, 1, 3);
        x = ggml_flash_attn_ext(c, q, k, v, mask, 0.125f, 0, 0);
        if (one_in(3)) ggml_flash_attn_ext_add_sinks(x, row(g, HEADS));
        x = ggml_reshape_2d(c, x, NARROW, tokens);
    } else {
        x = ggml_soft_max_ext(c, ggml_mul_mat(c, k, q), mask, 0.125f, 0);
        x = ggml_mul_mat(c, ggml_reshape_3d(c, v_cache, CACHE_CELLS, HEAD, KV_HEADS), x);
        x = ggml_cont_2d(c, ggml_permute(c, x, 0, 2, 1, 3), NARROW, tokens);
    }
    x = linear(g, type, x, residual->ne[0]);
    offer(g, one_in(3) ? x : plus(g, x, residual));
}

// Rounding must not send a token to other experts. So each token's first values get a large hint, and those are what
// the router mostly looks at.
static Tensor router_weights(Graph *g, int width) {
    const uint64_t state = random_state;
    char name[GGML_MAX_NAME];
    bool is_new;
    snprintf(name, sizeof name, "router %d", width);
    Tensor router = weight_named(g->weights, name, GGML_TYPE_F32, (int64_t[]){width, EXPERTS, 1}, &is_new);
    if (is_new) set_noise(router, 0.01f / sqrtf(width));
    for (int expert = 0; is_new && expert < EXPERTS; expert++) {
        ggml_backend_tensor_set(router, &(float){4 / sqrtf(width)}, (expert * width + expert) * sizeof(float), sizeof(float));
    }
    random_state = state;
    return router;
}

static void experts(Graph *g) {
    struct ggml_context *c = g->c;
    Tensor residual = take(g, 0);
    const int width = residual->ne[0], tokens = residual->ne[1], hidden = width > NARROW ? 32 : NARROW;
    const int used = tokens <= 8 && one_in(2) ? MOST_USED : 2;
    Tensor hinted = ggml_add(c, ggml_tanh(c, residual), input(g, EXPERT_HINTS, GGML_TYPE_F32, width, tokens));
    Tensor x = ggml_rms_norm(c, hinted, 1e-2f);
    Tensor all = ggml_soft_max(c, ggml_mul_mat(c, router_weights(g, width), x));
    Tensor ids = ggml_argsort_top_k(c, all, used);
    Tensor shares = ggml_get_rows(c, ggml_reshape_3d(c, all, 1, EXPERTS, tokens), ids);
    if (!one_in(3)) {
        shares = ggml_reshape_2d(c, shares, used, tokens);
        shares = ggml_div(c, shares, ggml_clamp(c, ggml_sum_rows(c, shares), 1e-4f, INFINITY));
        shares = ggml_reshape_3d(c, shares, 1, used, tokens);
    }
    if (!one_in(4)) emit(g, shares);

    const enum ggml_type type = weight_type();
    x = ggml_reshape_3d(c, one_in(2) ? x : residual, width, 1, tokens);
    Tensor up = ggml_mul_mat_id(c, matrix(g, type, width, hidden, EXPERTS), x, ids);
    x = ggml_swiglu_split(c, ggml_mul_mat_id(c, matrix(g, type, width, hidden, EXPERTS), x, ids), up);
    x = ggml_mul(c, ggml_mul_mat_id(c, matrix(g, type, hidden, width, EXPERTS), x, ids), shares);
    Tensor sum = ggml_view_2d(c, x, width, tokens, x->nb[2], 0);
    for (int i = 1; i < used; i++) sum = ggml_add(c, sum, ggml_view_2d(c, x, width, tokens, x->nb[2], i * x->nb[1]));
    offer(g, one_in(3) ? sum : plus(g, sum, residual));
}

// Reads one sequence's state from its slot.
static Tensor recalled(Graph *g, Tensor states) {
    return ggml_get_rows(g->c, states, input(g, SLOT, GGML_TYPE_I32, 1, 1));
}

static void remember(Graph *g, Tensor new_state, Tensor states) {
    emit(g, ggml_cpy(g->c, new_state, ggml_view_1d(g->c, states, states->ne[0], below(SLOTS) * states->nb[1])));
}

static void short_convolution(Graph *g) {
    enum { TAPS = 4 };
    struct ggml_context *c = g->c;
    Tensor x = take(g, 0);
    const int width = x->ne[0], tokens = x->ne[1];
    Tensor states = state(g, GGML_TYPE_F32, (TAPS - 1) * width, SLOTS);
    x = ggml_concat(c, ggml_reshape_2d(c, recalled(g, states), TAPS - 1, width), ggml_transpose(c, x), 0);
    remember(g, ggml_view_2d(c, x, TAPS - 1, width, x->nb[1], tokens * sizeof(float)), states);
    x = perhaps_plus_row(g, ggml_ssm_conv(c, x, weight(g, GGML_TYPE_F32, TAPS, width, 1, 1)));
    offer(g, one_in(4) ? x : ggml_silu(c, x));
}

static void recurrence(Graph *g) {
    enum { SIZE = 32, HEADS = NARROW / SIZE };
    struct ggml_context *c = g->c;
    const int tokens = g->recipe->tokens;
    Tensor states = state(g, GGML_TYPE_F32, SIZE * NARROW, SLOTS), old = recalled(g, states), heads[3], both;
    for (int i = 0; i < 3; i++) heads[i] = ggml_reshape_3d(c, take(g, NARROW), SIZE, HEADS, tokens);
    Tensor q = ggml_l2_norm(c, heads[0], 1e-2f), k = ggml_l2_norm(c, heads[1], 1e-2f);
    if (one_in(2)) {
        Tensor x = take(g, 0), gates[2];
        for (int i = 0; i < 2; i++) {
            gates[i] = ggml_reshape_3d(c, ggml_sigmoid(c, linear(g, GGML_TYPE_F32, x, HEADS)), 1, HEADS, tokens);
        }
        old = ggml_reshape_3d(c, old, SIZE, SIZE, HEADS);
        both = ggml_gated_delta_net(c, q, k, heads[2], ggml_scale(c, gates[0], -0.2f), gates[1], old, 1);
    } else {
        both = ggml_gated_linear_attn(c, k, heads[2], q, ggml_sigmoid(c, heads[0]), old, 1);
    }
    remember(g, ggml_view_1d(c, both, SIZE * NARROW, NARROW * tokens * sizeof(float)), states);
    offer(g, normed(g, ggml_view_2d(c, both, NARROW, tokens, NARROW * sizeof(float), 0)));
}

// A norm whose readers come only after another branch, as beside a shared expert. Fusing them moves work across that
// branch.
static void parallel_branches(Graph *g) {
    void (*const branches[])(Graph *) = {matmul, matmul, feed_forward, feed_forward, pointwise, short_convolution};
    Tensor x = emit(g, normed(g, take(g, 0)));
    const enum ggml_type type = weight_type();
    if (one_in(3)) offer(g, emit(g, linear(g, type, x, NARROW)));
    branches[below(COUNT(branches))](g);
    emit(g, g->values[g->value_count - 1]);
    if (one_in(4)) offer(g, emit(g, linear(g, type, x, NARROW)));
    else emit(g, scores_of(g, x));
}

static const struct {
    const char *name;
    void (*build)(Graph *);
    int share;
} PIECES[] = {
    {"norm", norm, 3},
    {"matmul", matmul, 3},
    {"head", head, 2},
    {"branches", parallel_branches, 4},
    {"pointwise", pointwise, 2},
    {"views", views, 1},
    {"feed-forward", feed_forward, 2},
    {"attention", attention, 2},
    {"experts", experts, 2},
    {"convolution", short_convolution, 1},
    {"recurrence", recurrence, 1},
};

static size_t random_piece(void) {
    int total = 0;
    for (size_t kind = 0; kind < COUNT(PIECES); kind++) total += PIECES[kind].share;
    size_t kind = 0;
    for (int ticket = below(total); (ticket -= PIECES[kind].share) >= 0;) kind++;
    return kind;
}

// All the inputs of one run agree on the first cell that its tokens take.
static void fill_input(Tensor tensor, Content content, int first_cell, int tokens) {
    void *bytes = malloc(ggml_nbytes(tensor));
    const int64_t length = tensor->ne[0];
    for (int64_t i = 0; content != NOISE && i < ggml_nelements(tensor); i++) {
        const int64_t across = i % length, down = i / length, cell_width = length / tokens;
        switch (content) {
        case POSITIONS: ((int32_t *)bytes)[i] = first_cell + i; break;
        case CELLS: ((int64_t *)bytes)[i] = first_cell + i; break;
        case SCATTERED_CELLS: ((int64_t *)bytes)[i] = i % cell_width * CACHE_CELLS + first_cell + i / cell_width; break;
        case MASK: ((ggml_fp16_t *)bytes)[i] = ggml_fp32_to_fp16(across <= first_cell + down ? 0 : -INFINITY); break;
        case EXPERT_HINTS: ((float *)bytes)[i] = across < EXPERTS ? 3 * ((3 * across + 5 * down + first_cell) % EXPERTS) - 10 : 0; break;
        default: ((int32_t *)bytes)[i] = first_cell % SLOTS;
        }
    }
    if (content == NOISE) set_noise(tensor, 1.7f);
    else ggml_backend_tensor_set(tensor, bytes, 0, ggml_nbytes(tensor));
    free(bytes);
}
