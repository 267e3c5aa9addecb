// Chains of element-wise ops, alone and for the other pieces to put before and after their anchors. No function here
// makes all values zero or magnifies an error much, so that any chain can be compared with the CPU's.
//
// A `fresh` tensor is a contiguous result that nothing else reads, and so may be overwritten in place.
#pragma once
#include "graph.h"

static Tensor plus(Graph *g, Tensor fresh, Tensor other) {
    return one_in(5) ? ggml_add_inplace(g->c, fresh, other) : ggml_add(g->c, fresh, other);
}

static Tensor times(Graph *g, Tensor fresh, Tensor other) {
    return one_in(5) ? ggml_mul_inplace(g->c, fresh, other) : ggml_mul(g->c, fresh, other);
}

static Tensor unary(Graph *g, Tensor fresh, enum ggml_unary_op op) {
    return one_in(5) ? ggml_unary_inplace(g->c, fresh, op) : ggml_unary(g->c, fresh, op);
}

// Weights that vary along one dimension of `x`, and are broadcast along the others.
static Tensor along(Graph *g, Tensor x, int dimension) {
    int sizes[3] = {1, 1, 1};
    sizes[dimension] = x->ne[dimension];
    return weight(g, GGML_TYPE_F32, sizes[0], sizes[1], sizes[2], 1);
}

// Another tensor of its shape.
static Tensor like(Graph *g, Tensor x) {
    const int tokens = g->recipe->tokens, width = ggml_nelements(x) / tokens;
    Tensor other = width == NARROW || width == WIDE ? take(g, width) : input(g, NOISE, GGML_TYPE_F32, width, tokens);
    return ggml_are_same_shape(other, x) ? other : ggml_reshape(g->c, other, x);
}

// A bias or a scale varies along `dimension`.
static Tensor mapped(Graph *g, Tensor fresh, int dimension) {
    struct ggml_context *c = g->c;
    switch (pick(g, 12)) {
    case 0:
    case 1: return plus(g, fresh, along(g, fresh, dimension));
    case 2: return times(g, fresh, along(g, fresh, dimension));
    case 3: return plus(g, fresh, like(g, fresh));
    case 4: return ggml_add(c, like(g, fresh), fresh);
    case 5: return times(g, fresh, ggml_sigmoid(c, like(g, fresh)));
    case 6: return ggml_sub(c, fresh, weight(g, GGML_TYPE_F32, 1, 1, 1, 0.3f));
    case 7: return unary(g, fresh, GGML_UNARY_OP_SILU);
    case 8: return unary(g, fresh, PICK(g, GGML_UNARY_OP_TANH, GGML_UNARY_OP_GELU_ERF, GGML_UNARY_OP_NEG));
    case 9: return ggml_clamp(c, fresh, between(-3, -1), between(1, 3));
    case 10: return ggml_leaky_relu(c, fresh, between(0.3f, 0.7f), one_in(5));
    default: {
        const float factor = between(0.6f, 1.4f), bias = between(-0.2f, 0.2f);
        return one_in(5) ? ggml_scale_bias_inplace(c, fresh, factor, bias) : ggml_scale_bias(c, fresh, factor, bias);
    }
    }
}

static Tensor chain_of(Graph *g, Tensor fresh, int steps, int dimension) {
    while (steps--) fresh = mapped(g, fresh, dimension);
    return fresh;
}

static Tensor epilogue(Graph *g, Tensor fresh) { return chain_of(g, fresh, PICK(g, 1, 2, 2, 3), 0); }

static Tensor perhaps_epilogue(Graph *g, Tensor fresh) { return chain_of(g, fresh, PICK(g, 0, 0, 1), 0); }

// A fresh result of any `x` with contiguous rows.
static Tensor first_map(Graph *g, Tensor x) {
    return pick(g, 2) ? ggml_add(g->c, x, row(g, x->ne[0])) : ggml_mul(g->c, x, row(g, x->ne[0]));
}

// Some have more steps, operands or parameters than a launch has room for.
static void long_chain(Graph *g) { offer(g, chain_of(g, first_map(g, take_any(g)), PICK(g, 4, 7, 11), 0)); }

static void diamond(Graph *g) {
    Tensor top = first_map(g, take_any(g));
    Tensor left = ggml_sigmoid(g->c, top), right = perhaps_epilogue(g, first_map(g, top));
    offer(g, ggml_add(g->c, ggml_mul(g->c, left, right), top));
}

// Each map broadcasts over another shape.
static void reshaped_chain(Graph *g) {
    Tensor x = in_heads(g, first_map(g, take_any(g)), HEAD);
    x = plus(g, x, along(g, x, 1));
    x = times(g, x, along(g, x, pick(g, 3)));
    // Strides cannot describe the repeats of this operand, nor rows of 2 be read as vectors.
    if (!pick(g, 3)) x = plus(g, x, row(g, HEAD / 2));
    offer(g, epilogue(g, in_heads(g, x, PICK(g, 2, HEAD / 2, NARROW))));
}

static Tensor permuted_copy(Graph *g, Tensor heads) {
    return ggml_cont(g->c, pick(g, 2) ? ggml_permute(g->c, heads, 1, 0, 2, 3) : ggml_permute(g->c, heads, 0, 2, 1, 3));
}

static void permuted_chain(Graph *g) {
    offer(g, epilogue(g, permuted_copy(g, in_heads(g, first_map(g, take_any(g)), HEAD))));
}

// Some of the slices are not aligned for vectors.
static void sliced_chain(Graph *g) {
    Tensor whole = perhaps_epilogue(g, first_map(g, take(g, WIDE)));
    const int misalignment = PICK(g, 0, 0, 1);
    Tensor x = slice(g, whole, 4 * below(NARROW) + misalignment, NARROW);
    if (pick(g, 2)) x = ggml_swiglu_split(g->c, x, slice(g, whole, WIDE - NARROW, NARROW));
    else x = ggml_cont(g->c, x);
    offer(g, epilogue(g, x));
}

static Tensor rounded(Graph *g, Tensor x) {
    return ggml_cast(g->c, ggml_cast(g->c, x, PICK(g, GGML_TYPE_F16, GGML_TYPE_BF16)), GGML_TYPE_F32);
}

static void cast_chain(Graph *g) {
    Tensor x = rounded(g, first_map(g, take_any(g)));
    x = plus(g, x, ggml_cast(g->c, weight(g, GGML_TYPE_F16, x->ne[0], 1, 1, 1), GGML_TYPE_F32));
    offer(g, perhaps_epilogue(g, x));
}

static void repeated_chain(Graph *g) {
    Tensor x = take(g, NARROW);
    if (pick(g, 2)) x = first_map(g, x);
    x = ggml_repeat_4d(g->c, in_heads(g, x, NARROW), NARROW, WIDE / NARROW, x->ne[1], 1);
    offer(g, epilogue(g, times(g, x, along(g, x, 1))));
}

// The two tables have the same ids, or ids of their own, which one launch cannot take.
static void table_chain(Graph *g) {
    enum { ENTRIES = 7, SLOTS = NARROW / HEAD };
    const int tokens = g->recipe->tokens;
    Tensor ids = random_ids(g, ENTRIES, SLOTS, tokens), x = in_heads(g, first_map(g, take(g, NARROW)), HEAD);
    x = ggml_add_id(g->c, x, weight(g, GGML_TYPE_F32, HEAD, ENTRIES, 1, 1), ids);
    if (!pick(g, 3)) ids = random_ids(g, ENTRIES, SLOTS, tokens);
    Tensor table = weight(g, PICK(g, GGML_TYPE_F32, GGML_TYPE_F16), HEAD, ENTRIES, 1, 1);
    Tensor rows = ggml_get_rows(g->c, table, ggml_reshape_1d(g->c, ids, SLOTS * tokens));
    offer(g, perhaps_epilogue(g, times(g, x, in_heads(g, rows, HEAD))));
}

// Copies a result into a part of a cache, with or without gaps, and aligned for vectors or not.
static void store(Graph *g, Tensor x) {
    const int tokens = g->recipe->tokens, width = ggml_nelements(x) / tokens, first = PICK(g, 0, 1, 4), gap = PICK(g, 0, 0, 8);
    Tensor cache = state(g, PICK(g, GGML_TYPE_F32, GGML_TYPE_F32, GGML_TYPE_F16), width + 8, tokens + 1);
    const size_t size = ggml_element_size(cache);
    emit(g, ggml_cpy(g->c, x, ggml_view_2d(g->c, cache, width, tokens, (width + gap) * size, first * size)));
}

static void stored_chain(Graph *g) { store(g, epilogue(g, first_map(g, take_any(g)))); }

// Ops in place change the halves of a result one after the other, and a map reads both.
static Tensor changed_by_halves(Graph *g, Tensor fresh) {
    const int half = fresh->ne[0] / 2;
    Tensor first = ggml_add_inplace(g->c, slice(g, fresh, 0, half), row(g, half)), second = slice(g, fresh, half, half);
    if (one_in(2)) second = ggml_mul_inplace(g->c, second, row(g, half));
    Tensor sum = one_in(2) ? ggml_add(g->c, first, second) : ggml_add(g->c, second, first);
    return ggml_repeat(g->c, sum, fresh);
}

// A map reads a result in two orders, so it cannot take that from registers.
static Tensor plus_own_transpose(Graph *g, Tensor x) {
    Tensor squares = ggml_reshape_3d(g->c, x, 16, 16, ggml_nelements(x) / 256);
    return ggml_add(g->c, squares, ggml_cont(g->c, ggml_transpose(g->c, squares)));
}

// A map that reads a result's first column for every column.
static Tensor plus_own_first_row(Graph *g, Tensor x) { return ggml_add(g->c, x, ggml_view_1d(g->c, x, x->ne[0], 0)); }

// Ends a piece in a way that an epilogue cannot simply take.
static void awkward_end(Graph *g, Tensor fresh) {
    switch (pick(g, 6)) {
    case 0: offer(g, changed_by_halves(g, fresh)); break;
    case 1: offer(g, plus_own_transpose(g, fresh)); break;
    case 2: offer(g, plus_own_first_row(g, fresh)); break;
    case 3: offer(g, perhaps_epilogue(g, permuted_copy(g, in_heads(g, fresh, HEAD)))); break;
    case 4: offer(g, perhaps_epilogue(g, rounded(g, fresh))); break;
    default: store(g, fresh);
    }
}

static void awkward_chain(Graph *g) { awkward_end(g, first_map(g, take_any(g))); }
