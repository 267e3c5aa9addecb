// MoE layers, in the forms of llama.cpp's `build_moe_ffn`.
#pragma once
#include "matmuls.h"

enum { EXPERTS = 8 };

typedef enum { SOFT_MAX_FIRST, SCALED_SOFT_MAX_FIRST, SIGMOID, ROOT_OF_SOFTPLUS, SOFT_MAX_LAST } Gating;

typedef struct {
    int experts, used, groups;
    Gating gating;
    bool has_router_bias, has_score_bias, ranks_by_logits, normalizes, scales;
} Routing;

typedef struct {
    Tensor x; // what the router multiplied
    Tensor ids, shares;
} Routed;

static Tensor best_of(Graph *g, Tensor scores, int used, int input) {
    CHECK(g->ranking_count < (int)COUNT(g->rankings));
    g->rankings[g->ranking_count++] = (Ranking){.scores = scores, .used = used, .input = input};
    return ggml_argsort_top_k(g->c, scores, used);
}

// Keeps the better half of the groups, each of which is as good as its two best scores.
static Tensor masked_by_groups(Graph *g, Tensor scores, int groups, int input) {
    struct ggml_context *c = g->c;
    const int each = scores->ne[0] / groups, tokens = scores->ne[1];
    Tensor grouped = ggml_reshape_3d(c, scores, each, groups, tokens);
    Tensor best = ggml_get_rows(c, ggml_reshape_4d(c, grouped, 1, each, groups, tokens), ggml_argsort_top_k(c, grouped, 2));
    Tensor sums = ggml_reshape_2d(c, ggml_sum_rows(c, ggml_reshape_3d(c, best, 2, groups, tokens)), groups, tokens);
    Tensor kept = best_of(g, sums, groups / 2, input);
    return ggml_reshape(c, ggml_set_rows(c, ggml_fill(c, grouped, -INFINITY), ggml_get_rows(c, grouped, kept), kept), scores);
}

static Tensor probabilities_of(Graph *g, Tensor logits, Gating gating) {
    switch (gating) {
    case SOFT_MAX_FIRST: return ggml_soft_max(g->c, logits);
    case SCALED_SOFT_MAX_FIRST: return ggml_soft_max_ext(g->c, logits, NULL, between(0.4f, 0.6f), 0);
    case SIGMOID: return ggml_sigmoid(g->c, logits);
    case ROOT_OF_SOFTPLUS: return ggml_sqrt(g->c, ggml_softplus(g->c, logits));
    default: return logits;
    }
}

// The router reads an input of its own, since the rounding in earlier pieces would send tokens to other experts.
static Routed routed(Graph *g, Routing routing) {
    struct ggml_context *c = g->c;
    const int tokens = g->recipe->tokens, number = g->input_count;
    Tensor x = input(g, ROUTED_NOISE, GGML_TYPE_F32, NARROW, tokens);
    x = rms_normed(g, pick(g, 2) ? x : ggml_add(c, x, row(g, NARROW)));
    Tensor logits = product(g, GGML_TYPE_F32, x, routing.experts);
    if (routing.has_router_bias) logits = plus(g, logits, row(g, routing.experts));
    Tensor all = probabilities_of(g, logits, routing.gating), scores = routing.ranks_by_logits ? logits : all;
    if (routing.has_score_bias) scores = ggml_add(c, scores, weight(g, GGML_TYPE_F32, routing.experts, 1, 1, 0.3f));
    if (routing.groups) scores = masked_by_groups(g, scores, routing.groups, number);

    Tensor ids = best_of(g, scores, routing.used, number);
    Tensor shares = ggml_get_rows(c, ggml_reshape_3d(c, all, 1, routing.experts, tokens), ids);
    shares = ggml_reshape_2d(c, shares, routing.used, tokens);
    if (routing.gating == SOFT_MAX_LAST) shares = ggml_soft_max(c, shares);
    if (routing.normalizes) {
        Tensor sum = ggml_sum_rows(c, shares);
        // The bounds are large, so that a kernel which ignored them would be found out.
        sum = pick(g, 2) ? ggml_clamp(c, sum, between(0.1f, 1), INFINITY) : ggml_scale_bias(c, sum, 1, between(0.1f, 1));
        shares = ggml_div(c, shares, sum);
    }
    shares = ggml_reshape_3d(c, shares, 1, routing.used, tokens);
    if (routing.scales) shares = ggml_scale(c, shares, between(1.3f, 2));
    if (!one_in(4)) emit(g, shares);
    return (Routed){.x = x, .ids = ids, .shares = shares};
}

static Tensor term(Graph *g, Tensor terms, int slot) {
    return ggml_view_2d(g->c, terms, terms->ne[0], terms->ne[2], terms->nb[2], slot * terms->nb[1]);
}

static Tensor sum_of_terms(Graph *g, Tensor terms) {
    Tensor sum = term(g, terms, 0);
    for (int slot = 1; slot < terms->ne[1]; slot++) sum = ggml_add(g->c, sum, term(g, terms, slot));
    return sum;
}

// Each expert is only a row of a table, so that there can be many.
static Tensor terms_from_table(Graph *g, Routing routing) {
    const Routed route = routed(g, routing);
    Tensor x = ggml_repeat_4d(g->c, in_heads(g, take(g, NARROW), NARROW), NARROW, routing.used, g->recipe->tokens, 1);
    x = ggml_add_id(g->c, x, weight(g, GGML_TYPE_F32, NARROW, routing.experts, 1, 3), route.ids);
    return times(g, x, route.shares);
}

static void routing_alone(Graph *g, Routing routing) {
    routing.used = routing.groups ? ONE_OF(2, 3) : ONE_OF(2, 5, 8);
    offer(g, perhaps_epilogue(g, sum_of_terms(g, terms_from_table(g, routing))));
}

static int expert_count(Graph *g) { return PICK(g, 8, 72, 320); }

static void soft_max_routing(Graph *g) {
    routing_alone(g, (Routing){expert_count(g), .gating = SOFT_MAX_FIRST, .normalizes = true, .scales = pick(g, 2)});
}

static void sigmoid_routing(Graph *g) {
    routing_alone(g, (Routing){expert_count(g), .gating = SIGMOID, .has_score_bias = true, .normalizes = pick(g, 2), .scales = true});
}

static void routing_before_soft_max(Graph *g) {
    routing_alone(g, (Routing){expert_count(g), .gating = SOFT_MAX_LAST, .has_router_bias = true, .normalizes = pick(g, 2)});
}

static void routing_by_logits(Graph *g) {
    routing_alone(g, (Routing){expert_count(g), .gating = PICK(g, SIGMOID, ROOT_OF_SOFTPLUS), .ranks_by_logits = true});
}

static void routing_by_groups(Graph *g) {
    Routing routing = {expert_count(g), .groups = 4, .has_score_bias = true, .normalizes = true};
    routing.gating = PICK(g, SIGMOID, SOFT_MAX_FIRST);
    routing_alone(g, routing);
}

static void routing_of_1024(Graph *g) {
    Routing routing = {1024, .groups = PICK(g, 0, 8), .normalizes = true};
    routing.gating = PICK(g, SIGMOID, SOFT_MAX_FIRST);
    routing_alone(g, routing);
}

// The kernel takes neither a soft-max with a scale nor so many experts.
static void awkward_routing(Graph *g) {
    routing_alone(g, pick(g, 2) ? (Routing){1056, .gating = SOFT_MAX_FIRST, .normalizes = true}
                                : (Routing){EXPERTS, .gating = SCALED_SOFT_MAX_FIRST});
}

// It leaves out one term, and may take another twice.
static void incomplete_sum(Graph *g) {
    Tensor terms = terms_from_table(g, (Routing){EXPERTS, .used = 3, .gating = SIGMOID});
    Tensor sum = ggml_add(g->c, term(g, terms, 0), term(g, terms, 1));
    offer(g, one_in(2) ? sum : ggml_add(g->c, sum, term(g, terms, below(2))));
}

typedef struct {
    enum ggml_type type, up_type;
    bool has_biases, has_scales, is_one_matrix, weighs_first, has_shared_expert;
} Experts;

static Tensor expert_product(Graph *g, Experts layer, enum ggml_type type, Tensor x, int rows, Tensor ids) {
    struct ggml_context *c = g->c;
    x = ggml_mul_mat_id(c, matrix(g, type, x->ne[0], rows, EXPERTS), x, ids);
    if (layer.has_scales) {
        Tensor scales = ggml_repeat_4d(c, weight(g, GGML_TYPE_F32, 1, EXPERTS, 1, 1.5f), 1, EXPERTS, x->ne[2], 1);
        x = ggml_mul(c, x, ggml_get_rows(c, scales, ids));
    }
    return layer.has_biases ? ggml_add_id(c, x, weight(g, GGML_TYPE_F32, rows, EXPERTS, 1, 1), ids) : x;
}

static Tensor shared_expert(Graph *g, enum ggml_type type, Tensor x, int width) {
    Tensor hidden = ggml_swiglu_split(g->c, product(g, type, x, NARROW), product(g, type, x, NARROW));
    return ggml_mul(g->c, product(g, type, hidden, width), ggml_sigmoid(g->c, product(g, GGML_TYPE_F32, x, 1)));
}

static void expert_layer(Graph *g, Experts layer) {
    struct ggml_context *c = g->c;
    Tensor residual = take_any(g);
    const int width = residual->ne[0], hidden = width > NARROW ? 32 : NARROW, tokens = residual->ne[1];
    Routing routing = {EXPERTS, .used = tokens <= 8 ? PICK(g, 2, 3, EXPERTS) : 2, .gating = SOFT_MAX_FIRST};
    routing.normalizes = pick(g, 2);
    const Routed route = routed(g, routing);

    Tensor x = in_heads(g, width == NARROW && one_in(2) ? route.x : rms_normed(g, residual), width);
    if (layer.weighs_first) x = ggml_mul(c, ggml_repeat_4d(c, x, width, routing.used, tokens, 1), route.shares);
    if (layer.is_one_matrix) {
        x = gated_halves(g, expert_product(g, layer, layer.type, x, 2 * hidden, route.ids));
    } else {
        Tensor up = expert_product(g, layer, layer.up_type, x, hidden, route.ids);
        Tensor gate = expert_product(g, layer, layer.type, x, hidden, route.ids);
        x = layer.has_biases ? ggml_swiglu_oai(c, gate, up, 1.702f, between(1, 7)) : ggml_swiglu_split(c, gate, up);
    }
    x = expert_product(g, layer, layer.type, x, width, route.ids);
    x = sum_of_terms(g, layer.weighs_first ? x : times(g, x, route.shares));
    if (layer.has_shared_expert) x = ggml_add(c, x, shared_expert(g, layer.type, route.x, width));
    offer(g, plus(g, x, residual));
}

static void experts(Graph *g) {
    const enum ggml_type type = quantized_type(g);
    expert_layer(g, (Experts){.type = type, .up_type = rare_type(g)});
}

static void float_experts(Graph *g) { expert_layer(g, (Experts){GGML_TYPE_F16, GGML_TYPE_F16, .has_biases = pick(g, 2)}); }

static void experts_with_biases(Graph *g) { expert_layer(g, (Experts){GGML_TYPE_MXFP4, GGML_TYPE_MXFP4, .has_biases = true}); }

static void experts_with_scales(Graph *g) { expert_layer(g, (Experts){GGML_TYPE_Q8_0, GGML_TYPE_Q8_0, .has_scales = true}); }

static void experts_of_one_matrix(Graph *g) {
    expert_layer(g, (Experts){quantized_type(g), .is_one_matrix = true, .has_biases = pick(g, 2)});
}

static void experts_weighed_first(Graph *g) { expert_layer(g, (Experts){GGML_TYPE_Q8_0, GGML_TYPE_Q8_0, .weighs_first = true}); }

static void experts_with_a_shared_one(Graph *g) {
    expert_layer(g, (Experts){GGML_TYPE_Q8_0, GGML_TYPE_Q8_0, .has_shared_expert = true});
}

// The shared expert has the others' source, and its own formats and width.
static void experts_beside_a_shared_one(Graph *g) {
    struct ggml_context *c = g->c;
    const int tokens = g->recipe->tokens, shared_width = PICK(g, NARROW, 2 * NARROW, NARROW + 32);
    const Routed route = routed(g, (Routing){EXPERTS, .used = tokens <= 8 ? PICK(g, 2, 3) : 2, .gating = SIGMOID});
    const Experts layer = {.type = PICK(g, GGML_TYPE_Q4_K, GGML_TYPE_IQ3_S)};
    const enum ggml_type shared_type = PICK(g, layer.type, GGML_TYPE_Q8_0, GGML_TYPE_IQ3_XXS);
    Tensor residual = take(g, NARROW), x = rms_normed(g, residual), pairs = in_heads(g, x, NARROW);

    Tensor gates = expert_product(g, layer, layer.type, pairs, NARROW, route.ids);
    Tensor hidden = ggml_swiglu_split(c, gates, expert_product(g, layer, layer.type, pairs, NARROW, route.ids));
    Tensor sum = sum_of_terms(g, times(g, expert_product(g, layer, layer.type, hidden, NARROW, route.ids), route.shares));

    gates = product(g, shared_type, x, shared_width);
    hidden = ggml_geglu_split(c, gates, product(g, pick(g, 2) ? shared_type : rare_type(g), x, shared_width));
    Tensor shared = product(g, shared_type, hidden, NARROW);
    // A single logit may be near zero, so it is comparable only if its source has no rounding errors, as the router's.
    if (pick(g, 2)) shared = ggml_mul(c, shared, ggml_sigmoid(c, product(g, GGML_TYPE_F32, route.x, 1)));
    // At full size, a graph of many such layers would magnify its rounding errors up to the tolerance.
    offer(g, plus(g, ggml_scale(c, one_in(2) ? ggml_sub(c, sum, shared) : ggml_sub(c, shared, sum), 0.5f), residual));
}
