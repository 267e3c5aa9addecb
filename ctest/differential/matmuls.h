// Matmuls, alone and sharing their input.
#pragma once
#include "norms.h"

static enum ggml_type quantized_type(Graph *g) { return PICK(g, GGML_TYPE_Q8_0, GGML_TYPE_Q4_K); }

static enum ggml_type float_type(Graph *g) { return PICK(g, GGML_TYPE_F16, GGML_TYPE_BF16); }

static enum ggml_type rare_type(Graph *g) { return PICK(g, GGML_TYPE_Q6_K, GGML_TYPE_Q4_0, GGML_TYPE_IQ4_NL, GGML_TYPE_MXFP4); }

static Tensor product(Graph *g, enum ggml_type type, Tensor x, int rows) {
    return ggml_mul_mat(g->c, matrix(g, type, x->ne[0], rows, 1), x);
}

// One side of every matrix is short, which keeps a graph to a few milliseconds.
static int other_width(Graph *g, Tensor x) { return x->ne[0] > NARROW ? NARROW : PICK(g, NARROW, NARROW, WIDE); }

static Tensor any_product(Graph *g, enum ggml_type type, Tensor x) { return product(g, type, x, other_width(g, x)); }

static void matmul_in(Graph *g, enum ggml_type type) { offer(g, epilogue(g, any_product(g, type, take_any(g)))); }

static void quantized_matmul(Graph *g) { matmul_in(g, quantized_type(g)); }

static void float_matmul(Graph *g) { matmul_in(g, float_type(g)); }

static void f32_matmul(Graph *g) { matmul_in(g, GGML_TYPE_F32); }

// These rows are too short to be split, and end within a stage.
static void short_f32_matmul(Graph *g) {
    offer(g, epilogue(g, product(g, GGML_TYPE_F32, slice(g, take(g, NARROW), 0, 200), NARROW)));
}

// The matrix units split such long rows among groups.
static void long_matmul(Graph *g) { offer(g, epilogue(g, product(g, GGML_TYPE_Q8_0, take(g, WIDE), NARROW))); }

static void awkward_matmul(Graph *g) { awkward_end(g, product(g, PICK(g, GGML_TYPE_Q8_0, GGML_TYPE_F16), take(g, NARROW), NARROW)); }

static void matmul_of_chain(Graph *g) {
    Tensor x = epilogue(g, first_map(g, take_any(g)));
    offer(g, product(g, PICK(g, GGML_TYPE_Q8_0, GGML_TYPE_BF16), x, NARROW));
}

// The norm converts its result for the matmul, which must be padded with zeros where that reads past a short row.
static void matmul_of_short_rows(Graph *g) {
    Tensor x = rms_normed(g, slice(g, take(g, NARROW), 0, PICK(g, 32, 96, 160)));
    offer(g, product(g, PICK(g, GGML_TYPE_Q8_0, GGML_TYPE_F16), x, NARROW));
}

// A matrix for each head, as latent attention has.
static void matmul_by_head(Graph *g) {
    Tensor x = ggml_cont(g->c, ggml_permute(g->c, in_heads(g, take(g, NARROW), HEAD), 0, 2, 1, 3));
    x = ggml_mul_mat(g->c, matrix(g, PICK(g, GGML_TYPE_Q8_0, GGML_TYPE_F16), HEAD, HEAD, x->ne[2]), x);
    offer(g, epilogue(g, plus(g, x, along(g, x, 2))));
}

// Five are more than one launch takes.
static void merged_matmuls_in(Graph *g, int width, enum ggml_type first, enum ggml_type second) {
    Tensor x = take(g, width);
    const int count = PICK(g, 2, 3, 5);
    for (int i = 0; i < count; i++) {
        Tensor result = product(g, i % 2 ? second : first, x, i == 1 ? other_width(g, x) : NARROW);
        offer(g, emit(g, chain_of(g, result, i == 1 || i == 2, 0)));
    }
}

static void merged_matmuls(Graph *g) {
    const enum ggml_type first = quantized_type(g);
    merged_matmuls_in(g, NARROW, first, rare_type(g));
}

static void merged_float_matmuls(Graph *g) { merged_matmuls_in(g, NARROW, float_type(g), GGML_TYPE_F32); }

// The matrix units split these rows among groups.
static void merged_long_matmuls(Graph *g) {
    const enum ggml_type type = float_type(g);
    merged_matmuls_in(g, WIDE, type, type);
}

static void set_hadamard(Tensor matrix, float scale) {
    const int length = matrix->ne[0];
    float values[length];
    for (int down = 0; down < length; down++) {
        for (int across = 0; across < length; across++) values[across] = __builtin_parity(across & down) ? -scale : scale;
        ggml_backend_tensor_set(matrix, values, down * sizeof values, sizeof values);
    }
}

static Tensor hadamard_of(Graph *g, Tensor x, int length) {
    char name[GGML_MAX_NAME];
    snprintf(name, sizeof name, "hadamard %d", length);
    Tensor rotation = weight_named(g->weights, name, GGML_TYPE_F32, (int64_t[]){length, length, 1}, set_hadamard, 1 / sqrtf(length));
    Tensor result = ggml_mul_mat(g->c, rotation, ggml_reshape_2d(g->c, x, length, ggml_nelements(x) / length));
    ggml_mul_mat_set_hint(result, GGML_HINT_SRC0_IS_HADAMARD);
    return ggml_reshape(g->c, result, x);
}

static void hadamard(Graph *g) {
    const int length = PICK(g, HEAD, NARROW);
    offer(g, epilogue(g, in_heads(g, hadamard_of(g, take_any(g), length), length)));
}

static void awkward_hadamard(Graph *g) { awkward_end(g, hadamard_of(g, take(g, NARROW), HEAD)); }

static Tensor gated(Graph *g, Tensor gate, Tensor up) {
    switch (pick(g, 4)) {
    case 0: return ggml_mul(g->c, ggml_silu(g->c, ggml_cont(g->c, gate)), up);
    case 1: return ggml_geglu_erf_split(g->c, gate, up);
    default: return ggml_swiglu_split(g->c, gate, up);
    }
}

static void feed_forward_end(Graph *g, enum ggml_type type, Tensor hidden, Tensor residual) {
    offer(g, plus(g, product(g, type, hidden, residual->ne[0]), residual));
}

static void feed_forward_in(Graph *g, enum ggml_type gate_type, enum ggml_type up_type) {
    Tensor residual = take_any(g), x = rms_normed(g, residual);
    const int hidden = other_width(g, x);
    Tensor up = product(g, up_type, x, hidden), gate = product(g, gate_type, x, hidden);
    if (!pick(g, 3)) up = plus(g, up, row(g, hidden)), gate = plus(g, gate, row(g, hidden));
    if (one_in(2)) emit(g, up);
    feed_forward_end(g, gate_type, gated(g, gate, up), residual);
}

static void feed_forward(Graph *g) {
    const enum ggml_type type = quantized_type(g);
    feed_forward_in(g, type, type);
}

static void mixed_feed_forward(Graph *g) {
    const enum ggml_type type = quantized_type(g);
    feed_forward_in(g, type, rare_type(g));
}

static void float_feed_forward(Graph *g) {
    const enum ggml_type type = float_type(g);
    feed_forward_in(g, type, type);
}

// No kernel takes these two together.
static void half_float_feed_forward(Graph *g) { feed_forward_in(g, GGML_TYPE_F16, PICK(g, GGML_TYPE_Q8_0, GGML_TYPE_BF16)); }

// Gate and up are the halves of one result, in either order.
static Tensor gated_halves(Graph *g, Tensor both) {
    const int half = both->ne[0] / 2, first = below(2) * half;
    if (one_in(2)) return first ? ggml_swiglu_swapped(g->c, both) : ggml_swiglu(g->c, both);
    return ggml_swiglu_split(g->c, slice(g, both, first, half), slice(g, both, half - first, half));
}

static void feed_forward_of_one_matrix(Graph *g) {
    const enum ggml_type type = PICK(g, GGML_TYPE_Q8_0, GGML_TYPE_Q4_K, GGML_TYPE_F16);
    Tensor residual = take_any(g);
    feed_forward_end(g, type, gated_halves(g, product(g, type, rms_normed(g, residual), 2 * NARROW)), residual);
}

// These slices are not the halves.
static void feed_forward_of_slices(Graph *g) {
    Tensor residual = take(g, NARROW), both = product(g, GGML_TYPE_Q8_0, rms_normed(g, residual), 2 * NARROW);
    Tensor gate = slice(g, both, ONE_OF(0, 64), NARROW), up = slice(g, both, ONE_OF(32, 128, NARROW - 4), NARROW);
    feed_forward_end(g, GGML_TYPE_Q8_0, ggml_swiglu_split(g->c, gate, up), residual);
}

// A few F32 rows, as a router or a classifier has.
static void classify(Graph *g, Tensor x) {
    Tensor scores = product(g, GGML_TYPE_F32, x, 16);
    if (pick(g, 2)) scores = plus(g, scores, row(g, 16));
    if (!scores->view_src) ggml_set_output(scores);
    compare_later(g, emit(g, scores));
}

static void classifier(Graph *g) { classify(g, rms_normed(g, take_any(g))); }

// A norm whose readers come only after another piece, as beside a shared expert. Fusing them moves work across that.
static void parallel_branches(Graph *g) {
    void (*const branches[])(Graph *) = {quantized_matmul, feed_forward, norm, diamond};
    Tensor x = emit(g, rms_normed(g, take_any(g)));
    if (one_in(3)) offer(g, emit(g, product(g, GGML_TYPE_Q8_0, x, NARROW)));
    branches[pick(g, COUNT(branches))](g);
    emit(g, g->values[g->value_count - 1]);
    if (one_in(4)) offer(g, emit(g, product(g, GGML_TYPE_Q8_0, x, NARROW)));
    else classify(g, x);
}
