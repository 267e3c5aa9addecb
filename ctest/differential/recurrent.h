// Recurrent layers, which read their states from a cache and write them back as llama.cpp's do.
#pragma once
#include "matmuls.h"

enum { TAPS = 4, STATE_SIZE = 32, STATE_HEADS = NARROW / STATE_SIZE, ROLLBACK_SNAPSHOTS = 3 };

// A cache has `cells` rows for each snapshot. The sequences' new states go to the cells from `head` on.
typedef struct {
    int tokens, sequences; // the tokens are those of one sequence
    int cells, head, snapshots;
    // The rows that the old states come from, so sequences may swap states, share one, or roll back. After those may
    // come one that is only moved to another cell.
    Tensor ids;
    int zeroed_cell; // or -1
    // Whether each snapshot of a convolution has a CPY of its own, rather than all one SET_ROWS.
    bool copies_snapshots;
} Batch;

static Batch random_batch(Graph *g, int snapshots) {
    // A piece on its own must show its fusions, and a state that only moves prevents some.
    const int sequences = g->recipe->sequences, cells = sequences + 2, moved = g->recipe->count > 1 && one_in(5);
    Batch batch = {.tokens = g->recipe->tokens / sequences, .sequences = sequences, .cells = cells, .snapshots = snapshots};
    batch.head = below(3 - moved);
    batch.ids = random_ids(g, cells * snapshots, sequences + moved, 1);
    batch.zeroed_cell = one_in(4) ? (int)below(cells) : -1;
    return batch;
}

// llama.cpp builds the nodes that zero and move states in any case, and mostly they are empty.
static Tensor cache_of(Graph *g, const Batch *batch, int length) {
    Tensor cache = state(g, GGML_TYPE_F32, length, batch->cells * batch->snapshots);
    const bool zeroes = batch->zeroed_cell >= 0;
    emit(g, ggml_fill_inplace(g->c, ggml_view_1d(g->c, cache, zeroes * length, zeroes * batch->zeroed_cell * cache->nb[1]), 0));
    return cache;
}

static Tensor rows_of(Graph *g, Tensor matrix, int first, int count) {
    return ggml_view_2d(g->c, matrix, matrix->ne[0], count, matrix->nb[1], first * matrix->nb[1]);
}

// The last rows of `gathered` are the states that only move.
static void move_states(Graph *g, const Batch *batch, Tensor gathered, Tensor cache) {
    const int moved = batch->ids->ne[0] - batch->sequences;
    Tensor cells = rows_of(g, cache, batch->head + batch->sequences, moved);
    emit(g, ggml_cpy(g->c, rows_of(g, gathered, gathered->ne[1] - moved, moved), cells));
}

static Tensor old_states(Graph *g, const Batch *batch, Tensor cache) {
    Tensor gathered = ggml_get_rows(g->c, ggml_reshape(g->c, cache, cache), batch->ids);
    Tensor states = emit(g, rows_of(g, gathered, 0, batch->sequences));
    move_states(g, batch, gathered, cache);
    return states;
}

static int written_snapshots(const Batch *batch) { return batch->tokens < batch->snapshots ? batch->tokens : batch->snapshots; }

// `both` is a recurrence's outputs and then its snapshots. Gives the outputs.
static Tensor write_states(Graph *g, const Batch *batch, Tensor both, Tensor cache) {
    const size_t row = cache->nb[1], output_bytes = NARROW * g->recipe->tokens * sizeof(float);
    const int length = cache->ne[0], sequences = batch->sequences, count = written_snapshots(batch);
    Tensor snapshots = ggml_view_3d(g->c, both, length, sequences, count, row, sequences * row, output_bytes);
    emit(g, ggml_cpy(g->c, snapshots, ggml_view_3d(g->c, cache, length, sequences, count, row, batch->cells * row, batch->head * row)));
    return ggml_view_2d(g->c, both, NARROW, g->recipe->tokens, NARROW * sizeof(float), 0);
}

// Stores the TAPS - 1 columns from `first` on, or those after each of the last tokens, the newest in snapshot 0.
static void write_windows(Graph *g, const Batch *batch, Tensor columns, int first, Tensor cache) {
    struct ggml_context *c = g->c;
    const int channels = columns->ne[1], count = written_snapshots(batch), snapshots = batch->snapshots;
    if (snapshots == 1 || batch->copies_snapshots) {
        for (int age = 0; age < count; age++) {
            Tensor cells = rows_of(g, cache, age * batch->cells + batch->head, batch->sequences);
            emit(g, ggml_cpy(c, slice(g, columns, first - age, TAPS - 1), cells));
        }
        return;
    }
    Tensor order = ggml_cast(c, ggml_scale_bias(c, ggml_arange(c, 0, snapshots, 1), -1, snapshots - 1), GGML_TYPE_I32);
    Tensor windows = ggml_view_4d(c, columns, TAPS - 1, 1, channels, batch->sequences, sizeof(float), columns->nb[1],
                                  columns->nb[2], (first - count + 1) * sizeof(float));
    // The windows overlap, and ggml 0.27 refuses to make a view of more elements than its tensor has.
    windows->ne[1] = count;
    Tensor slots = ggml_view_4d(c, cache, TAPS - 1, snapshots, channels, batch->sequences, batch->cells * cache->nb[1],
                                (TAPS - 1) * sizeof(float), cache->nb[1], batch->head * cache->nb[1]);
    emit(g, ggml_set_rows(c, slots, windows, slice(g, order, snapshots - count, count)));
}

// `x` is (channels, tokens, sequences). The state ends `lag` tokens before the last, which only for 0 is a layer's way.
static Tensor convolved(Graph *g, const Batch *batch, Tensor x, int lag) {
    const int channels = x->ne[0];
    Tensor cache = cache_of(g, batch, (TAPS - 1) * channels);
    Tensor past = ggml_reshape_3d(g->c, old_states(g, batch, cache), TAPS - 1, channels, batch->sequences);
    Tensor columns = ggml_concat(g->c, past, ggml_transpose(g->c, x), 0);
    write_windows(g, batch, columns, batch->tokens - lag, cache);
    return ggml_ssm_conv(g->c, columns, weight(g, GGML_TYPE_F32, TAPS, channels, 1, 1));
}

static Tensor by_sequence(Graph *g, const Batch *batch, Tensor x) {
    return ggml_reshape_3d(g->c, x, x->ne[0], batch->tokens, batch->sequences);
}

// A part of (channels, tokens, sequences), as (value, head, token, sequence).
static Tensor heads_from(Graph *g, Tensor x, int first, int head_size, int heads) {
    return ggml_view_4d(g->c, x, head_size, heads, x->ne[1], x->ne[2], head_size * sizeof(float), x->nb[1], x->nb[2],
                        first * sizeof(float));
}

static void short_convolution(Graph *g) {
    const Batch batch = random_batch(g, 1);
    offer(g, epilogue(g, convolved(g, &batch, by_sequence(g, &batch, take_any(g)), 0)));
}

static void convolution_with_copied_snapshots(Graph *g) {
    Batch batch = random_batch(g, ROLLBACK_SNAPSHOTS);
    batch.copies_snapshots = true;
    offer(g, ggml_silu(g->c, convolved(g, &batch, by_sequence(g, &batch, take(g, NARROW)), 0)));
}

static void lagging_convolution(Graph *g) {
    const Batch batch = random_batch(g, 1);
    offer(g, epilogue(g, convolved(g, &batch, by_sequence(g, &batch, take(g, NARROW)), 1)));
}

static void awkward_convolution(Graph *g) {
    const Batch batch = random_batch(g, 1);
    awkward_end(g, convolved(g, &batch, by_sequence(g, &batch, take(g, NARROW)), 0));
}

static Tensor qk_normed(Graph *g, Tensor x, bool is_by_rms) {
    if (is_by_rms) return ggml_scale(g->c, ggml_rms_norm(g->c, x, random_eps() / 4), between(0.8f, 1) / sqrtf(x->ne[0]));
    return l2_normed(g, x);
}

static void delta_net_layer(Graph *g, int head_size, int snapshots, bool reads_new_state) {
    enum { QK_WIDTH = NARROW / 2 };
    const int heads = NARROW / head_size;
    struct ggml_context *c = g->c;
    const Batch batch = random_batch(g, snapshots);
    Tensor residual = take(g, NARROW), x = rms_normed(g, residual);
    Tensor mixed = by_sequence(g, &batch, product(g, GGML_TYPE_Q8_0, x, 2 * QK_WIDTH + NARROW));
    Tensor z = in_heads(g, product(g, GGML_TYPE_Q8_0, x, NARROW), head_size);
    const enum ggml_type gate_type = PICK(g, GGML_TYPE_F32, GGML_TYPE_Q8_0);
    // The gates have a matmul each, which takes their maps, or are slices of one, and then the recurrence does.
    Tensor gates = snapshots > 1 ? product(g, gate_type, x, 2 * heads) : NULL;
    Tensor rate = ggml_sigmoid(c, gates ? slice(g, gates, 0, heads) : product(g, gate_type, x, heads));
    Tensor decay = gates ? slice(g, gates, heads, heads) : product(g, gate_type, x, heads);
    decay = ggml_softplus(c, ggml_add(c, decay, row(g, heads)));
    decay = ggml_mul(c, decay, input(g, NEGATIVE_NOISE, GGML_TYPE_F32, heads, 1));
    rate = ggml_reshape_4d(c, rate, 1, heads, batch.tokens, batch.sequences);

    mixed = ggml_silu(c, convolved(g, &batch, mixed, 0));
    Tensor cache = cache_of(g, &batch, head_size * NARROW);
    Tensor old = ggml_reshape_4d(c, old_states(g, &batch, cache), head_size, head_size, heads, batch.sequences);
    const bool is_by_rms = pick(g, 2);
    Tensor q = qk_normed(g, heads_from(g, mixed, 0, head_size, heads / 2), is_by_rms);
    Tensor k = qk_normed(g, heads_from(g, mixed, QK_WIDTH, head_size, heads / 2), is_by_rms);
    Tensor v = heads_from(g, mixed, 2 * QK_WIDTH, head_size, heads);
    Tensor both = ggml_gated_delta_net(c, q, k, v, ggml_reshape(c, decay, rate), rate, old, snapshots);

    x = in_heads(g, write_states(g, &batch, both, cache), head_size);
    x = ggml_mul(c, rms_normed(g, x), ggml_silu(c, z));
    if (reads_new_state) x = ggml_add(c, x, ggml_view_1d(c, both, head_size, ggml_nbytes(x)));
    offer(g, plus(g, product(g, GGML_TYPE_Q8_0, ggml_reshape(c, x, residual), NARROW), residual));
}

static void delta_net(Graph *g) { delta_net_layer(g, STATE_SIZE, 1, false); }

static void delta_net_with_snapshots(Graph *g) { delta_net_layer(g, STATE_SIZE, ROLLBACK_SNAPSHOTS, false); }

// Heads of this size take a prompt in chunks.
static void delta_net_of_wide_heads(Graph *g) { delta_net_layer(g, 128, ROLLBACK_SNAPSHOTS, false); }

// The new state must then be stored where ggml has it, too.
static void delta_net_read_twice(Graph *g) { delta_net_layer(g, STATE_SIZE, 1, true); }

// Mamba-1 has heads of one row, each with a decay for each column. The scan reads the cache itself.
static void mamba_layer(Graph *g, int head_size, int snapshots) {
    enum { CHANNELS = NARROW + 2 * STATE_SIZE };
    struct ggml_context *c = g->c;
    const int heads = NARROW / head_size;
    const Batch batch = random_batch(g, snapshots);
    Tensor residual = take(g, NARROW);
    Tensor all = by_sequence(g, &batch, product(g, GGML_TYPE_Q8_0, rms_normed(g, residual), NARROW + CHANNELS + heads));
    Tensor mixed = ggml_silu(c, plus(g, convolved(g, &batch, slice(g, all, NARROW, CHANNELS), 0), row(g, CHANNELS)));
    Tensor x = heads_from(g, mixed, 0, head_size, heads);
    Tensor keys = heads_from(g, mixed, NARROW, STATE_SIZE, 1), queries = heads_from(g, mixed, NARROW + STATE_SIZE, STATE_SIZE, 1);
    Tensor rate = ggml_add(c, ggml_cont(c, slice(g, all, NARROW + CHANNELS, heads)), row(g, heads));
    Tensor decay = input(g, NEGATIVE_NOISE, GGML_TYPE_F32, head_size == 1 ? STATE_SIZE : 1, heads);

    Tensor cache = cache_of(g, &batch, STATE_SIZE * NARROW);
    Tensor gathered = ggml_get_rows(c, ggml_reshape(c, cache, cache), slice(g, batch.ids, 1, batch.ids->ne[0] - 1));
    Tensor states = ggml_reshape_4d(c, cache, STATE_SIZE, head_size, heads, cache->ne[1]);
    Tensor both = emit(g, ggml_ssm_scan(c, states, x, rate, decay, keys, queries, slice(g, batch.ids, 0, batch.sequences), snapshots));
    move_states(g, &batch, gathered, cache);

    Tensor y = ggml_reshape_4d(c, write_states(g, &batch, both, cache), head_size, heads, batch.tokens, batch.sequences);
    y = ggml_add(c, y, ggml_mul(c, x, along(g, x, 1)));
    y = ggml_swiglu_split(c, ggml_cont(c, heads_from(g, all, 0, head_size, heads)), y);
    offer(g, plus(g, product(g, GGML_TYPE_Q8_0, rms_normed(g, ggml_reshape(c, y, residual)), NARROW), residual));
}

static void mamba(Graph *g) { mamba_layer(g, 1, 1); }

static void mamba2(Graph *g) { mamba_layer(g, STATE_SIZE, 1); }

static void mamba2_with_snapshots(Graph *g) { mamba_layer(g, STATE_SIZE, ROLLBACK_SNAPSHOTS); }

static void linear_attention_layer(Graph *g, enum ggml_op op) {
    struct ggml_context *c = g->c;
    const Batch batch = random_batch(g, 1);
    Tensor cache = cache_of(g, &batch, HEAD * NARROW), old = old_states(g, &batch, cache), both;
    Tensor q = l2_normed(g, in_heads(g, take(g, NARROW), HEAD));
    Tensor k = l2_normed(g, in_heads(g, take(g, NARROW), HEAD));
    Tensor v = like(g, q), decay = ggml_sigmoid(c, like(g, q));
    if (op == GGML_OP_RWKV_WKV6) {
        both = ggml_rwkv_wkv6(c, k, v, q, weight(g, GGML_TYPE_F32, HEAD, NARROW / HEAD, 1, 1), decay, old);
    } else if (op == GGML_OP_RWKV_WKV7) {
        Tensor probe = l2_normed(g, like(g, q));
        both = ggml_rwkv_wkv7(c, q, decay, k, v, ggml_neg(c, probe), ggml_scale(c, probe, 0.5f), old);
    } else {
        both = ggml_gated_linear_attn(c, k, v, q, decay, old, between(0.5f, 1));
    }
    offer(g, rms_normed(g, write_states(g, &batch, both, cache)));
}

static void rwkv6(Graph *g) { linear_attention_layer(g, GGML_OP_RWKV_WKV6); }

static void rwkv7(Graph *g) { linear_attention_layer(g, GGML_OP_RWKV_WKV7); }

static void gated_linear_attention(Graph *g) { linear_attention_layer(g, GGML_OP_GATED_LINEAR_ATTN); }
