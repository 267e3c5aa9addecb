// Norms, and the convolutions that diffusion models have between theirs.
#pragma once
#include "maps.h"

static float random_eps(void) { return between(0.01f, 0.3f); }

static Tensor rms_normed(Graph *g, Tensor x) { return times(g, ggml_rms_norm(g->c, x, random_eps()), row(g, x->ne[0])); }

// It divides by at least about half of a usual head's length, and so does not magnify the errors of a small head.
static Tensor l2_normed(Graph *g, Tensor x) { return ggml_l2_norm(g->c, x, between(0.3f, 0.8f) * sqrtf(x->ne[0])); }

static Tensor bare_norm(Graph *g, Tensor x) {
    return pick(g, 3) ? ggml_rms_norm(g->c, x, random_eps()) : ggml_norm(g->c, x, random_eps());
}

static void norm(Graph *g) { offer(g, epilogue(g, bare_norm(g, take_any(g)))); }

static void awkward_norm(Graph *g) { awkward_end(g, bare_norm(g, take_any(g))); }

static void norm_of_heads(Graph *g) {
    Tensor heads = ggml_cont(g->c, ggml_permute(g->c, in_heads(g, take_any(g), HEAD), 0, 2, 1, 3));
    heads = ggml_scale(g->c, l2_normed(g, heads), sqrtf(HEAD));
    offer(g, chain_of(g, heads, 1, pick(g, 2)));
}

// Later pieces may read the residual too.
static void norm_of_residual(Graph *g, Tensor residual) {
    offer(g, residual);
    g->is_read[g->value_count - 1] = true;
    if (one_in(3)) offer(g, fenced(g, residual));
    offer(g, times(g, bare_norm(g, residual), row(g, residual->ne[0])));
}

static void sum_and_norm(Graph *g) {
    Tensor x = first_map(g, take_any(g));
    norm_of_residual(g, plus(g, x, like(g, x)));
}

static void norms_around_residual(Graph *g, Tensor x) {
    x = times(g, bare_norm(g, x), row(g, x->ne[0]));
    norm_of_residual(g, plus(g, x, like(g, x)));
}

static void two_norms(Graph *g) { norms_around_residual(g, take_any(g)); }

// Rows of these lengths get a group with more sub-groups than a sub-group has lanes. No later piece takes them.
static void two_long_norms(Graph *g) { norms_around_residual(g, take(g, PICK(g, 3840, 5120))); }

// The norm's epilogue reads what its prologue would compute.
static void norm_plus_its_source(Graph *g) {
    Tensor x = first_map(g, take_any(g));
    offer(g, ggml_add(g->c, ggml_rms_norm(g->c, x, random_eps()), x));
}

// (x, y, channel, image), with an image for each token.
static Tensor images(Graph *g, int side) {
    return ggml_reshape_4d(g->c, take(g, WIDE), side, side, WIDE / side / side, g->recipe->tokens);
}

// As stable-diffusion.cpp writes it.
static Tensor group_normed(Graph *g, Tensor x, int groups) {
    x = ggml_group_norm(g->c, x, groups, random_eps());
    x = ggml_add_inplace(g->c, ggml_mul_inplace(g->c, x, along(g, x, 2)), along(g, x, 2));
    return ggml_silu_inplace(g->c, x);
}

// An image of one pixel has no vectors.
static void group_norm(Graph *g) { offer(g, group_normed(g, images(g, PICK(g, 1, 4, 8)), PICK(g, 2, 8))); }

static void uneven_group_norm(Graph *g) { offer(g, group_normed(g, images(g, 8), 3)); }

static Tensor filters(Graph *g, enum ggml_type type, int side, int channels, int count) {
    return ggml_reshape_4d(g->c, matrix(g, type, side * side * channels, count, 1), side, side, channels, count);
}

static void convolution_in(Graph *g, enum ggml_type type) {
    Tensor x = images(g, 8);
    x = ggml_conv_2d_direct(g->c, filters(g, type, 3, x->ne[2], x->ne[2]), x, 1, 1, 1, 1, 1, 1);
    offer(g, chain_of(g, plus(g, x, along(g, x, 2)), pick(g, 3), 2));
}

static void convolution(Graph *g) { convolution_in(g, GGML_TYPE_F32); }

static void f16_convolution(Graph *g) { convolution_in(g, GGML_TYPE_F16); }

static void transposed_convolution(Graph *g) {
    // The CPU computes only a first image, so the tokens follow each other down that.
    Tensor x = ggml_reshape_3d(g->c, take(g, NARROW), 4, 4 * g->recipe->tokens, 16);
    x = ggml_conv_transpose_2d_p0(g->c, filters(g, GGML_TYPE_F16, 2, 4, 16), x, 2);
    offer(g, chain_of(g, plus(g, x, along(g, x, 2)), pick(g, 2), 2));
}
