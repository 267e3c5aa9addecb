// One build of a random graph: its values, inputs and weights. The same recipe is built once for each way to run it, and
// gets the same random numbers each time, so the builds have their tensors in the same order.
//
// Each new chain, format or size has a kernel compiled. So a piece takes those from its style, of which it has few, with
// `pick` and `PICK`. All that needs no new kernel comes from the piece's own seed, with `below` and `one_in`.
#pragma once
#include "../check.h"

#include <math.h>

enum { MOST_PIECES = 12, MOST_TENSORS = 2048, MOST_WEIGHTS = 2048, MOST_VALUES = 256, MOST_INPUTS = 256, MOST_TOKENS = 40 };
// The lengths of a value's columns.
enum { NARROW = 256, WIDE = 2048 };
enum { HEAD = 64, CACHE_CELLS = 256 };

// Each piece has a seed of its own, so leaving one out changes little in the others.
typedef struct {
    uint64_t seed;
    int tokens, sequences, count;
    // Whether fusions may join the end of one piece to the start of another.
    bool has_joins;
    struct {
        size_t kind;
        uint64_t seed, style;
        bool is_left_out, is_watched, is_reordered;
    } pieces[MOST_PIECES];
} Recipe;

typedef struct ggml_tensor *Tensor;

// What an input is filled with before each run.
typedef enum { NOISE, NEGATIVE_NOISE, ROUTED_NOISE, POSITIONS, CELLS, SCATTERED_CELLS, MASK, IDS } Content;

typedef struct {
    Tensor tensor;
    Content content;
    int id_limit;
} Input;

// Scores that decide between experts, with a row for each token. They depend on that token's column of one input alone.
typedef struct {
    Tensor scores;
    int used, input;
} Ranking;

typedef struct {
    ggml_backend_t backend;
    struct ggml_context *context;
    ggml_backend_buffer_t buffers[MOST_WEIGHTS];
    int count;
} Weights;

typedef struct {
    const Recipe *recipe;
    Weights *weights;
    struct ggml_context *kept, *c; // caches and some inputs; the nodes and the other inputs
    ggml_backend_buffer_t kept_buffer;
    struct ggml_cgraph *nodes;
    uint64_t style_state;
    // F32 matrices with a column for each token, which later pieces may read.
    Tensor values[MOST_VALUES];
    bool is_read[MOST_VALUES];
    Input inputs[MOST_INPUTS];
    Tensor outputs[MOST_VALUES];
    Ranking rankings[2 * MOST_PIECES];
    int value_count, input_count, output_count, ranking_count;
} Graph;

#define ONE_OF(...) ((const int[]){__VA_ARGS__})[below(COUNT(((const int[]){__VA_ARGS__})))]
#define PICK(g, ...) ((const int[]){__VA_ARGS__})[pick(g, COUNT(((const int[]){__VA_ARGS__})))]

static inline bool one_in(int count) { return !below(count); }

static inline float between(float low, float high) { return low + (high - low) * below(1001) / 1000; }

static inline int pick(Graph *g, int count) {
    const uint64_t state = random_state;
    random_state = g->style_state;
    const int picked = below(count);
    g->style_state = random_state;
    random_state = state;
    return picked;
}

// Neighbouring seeds would otherwise start with nearly the same numbers.
static inline uint64_t scrambled(uint64_t seed) {
    seed = (seed ^ seed >> 31) * 0x9e3779b97f4a7c15u;
    return (seed ^ seed >> 29) * 0xd6e8feb86659fd93u;
}

static inline void reseed(uint64_t seed) { random_state = scrambled(seed); }

static inline void set_noise(Tensor tensor, float scale) {
    char *bytes = random_contents(tensor, scale);
    ggml_backend_tensor_set(tensor, bytes, 0, ggml_nbytes(tensor));
    free(bytes);
}

// A weight depends only on its name, and all graphs share it, since quantizing takes longer than a graph does.
static inline Tensor weight_named(Weights *weights, const char *name, enum ggml_type type, const int64_t *sizes,
                                  void (*fill)(Tensor, float), float scale) {
    Tensor weight = ggml_get_tensor(weights->context, name);
    if (weight) return weight;
    weight = ggml_set_name(ggml_new_tensor(weights->context, type, 3, sizes), name);
    CHECK(weights->count < MOST_WEIGHTS);
    CHECK((weights->buffers[weights->count++] = ggml_backend_alloc_ctx_tensors(weights->context, weights->backend)));
    const uint64_t state = random_state;
    uint64_t hash = 0;
    while (*name) hash = 31 * hash + *name++;
    reseed(hash);
    fill(weight, scale);
    random_state = state;
    return weight;
}

// One of three of its kind, so that a kernel which confuses two weights mostly gives another result.
static inline Tensor weight(Graph *g, enum ggml_type type, int length, int rows, int count, float scale) {
    char name[GGML_MAX_NAME];
    snprintf(name, sizeof name, "%s %dx%dx%d %.2f #%d", ggml_type_name(type), length, rows, count, scale, below(3));
    return weight_named(g->weights, name, type, (int64_t[]){length, rows, count}, set_noise, scale);
}

// Keeps the size of the values that it multiplies.
static inline Tensor matrix(Graph *g, enum ggml_type type, int length, int rows, int count) {
    return weight(g, length % ggml_blck_size(type) ? GGML_TYPE_Q8_0 : type, length, rows, count, sqrtf(3.0f / length));
}

static inline Tensor row(Graph *g, int length) { return weight(g, GGML_TYPE_F32, length, 1, 1, 1); }

static inline Tensor input_in(Graph *g, struct ggml_context *c, Content content, enum ggml_type type, int length, int rows) {
    CHECK(g->input_count < MOST_INPUTS);
    Tensor made = ggml_new_tensor_2d(c, type, length, rows);
    g->inputs[g->input_count++] = (Input){.tensor = made, .content = content};
    return made;
}

// Half of them lie in the compute buffer, whose allocator gives their memory to a result once they have been read.
static inline Tensor input(Graph *g, Content content, enum ggml_type type, int length, int rows) {
    const bool is_kept = one_in(2);
    Tensor made = input_in(g, is_kept ? g->kept : g->c, content, type, length, rows);
    if (!is_kept) ggml_set_input(made);
    return made;
}

// Each is below the limit, and they may repeat.
static inline Tensor random_ids(Graph *g, int limit, int length, int rows) {
    Tensor made = input(g, IDS, GGML_TYPE_I32, length, rows);
    g->inputs[g->input_count - 1].id_limit = limit;
    return made;
}

static inline void compare_later(Graph *g, Tensor tensor) {
    CHECK(g->output_count < MOST_VALUES);
    g->outputs[g->output_count++] = tensor;
}

// A cache or a recurrent state, which the graph changes.
static inline Tensor state(Graph *g, enum ggml_type type, int length, int rows) {
    Tensor made = input_in(g, g->kept, NOISE, type, length, rows);
    compare_later(g, made);
    return made;
}

// Puts a node, and all that it needs, into the graph now rather than just before its first reader.
static inline Tensor emit(Graph *g, Tensor node) {
    ggml_build_forward_expand(g->nodes, node);
    return node;
}

// Takes any contiguous result that has NARROW or WIDE values for each token.
static inline void offer(Graph *g, Tensor value) {
    const int tokens = g->recipe->tokens;
    CHECK(g->value_count < MOST_VALUES);
    const bool is_matrix = ggml_is_matrix(value) && value->ne[1] == tokens;
    g->values[g->value_count++] = is_matrix ? value : ggml_reshape_2d(g->c, value, ggml_nelements(value) / tokens, tokens);
}

// A copy that takes part in no fusion.
static inline Tensor fenced(Graph *g, Tensor x) { return ggml_roll(g->c, x, x->ne[0] > 1, 0, 0, 0); }

// Mostly one of the latest values of this width, and sometimes a new input. Nearly every fusion that joins two pieces
// needs a kernel of its own, so most recipes have a fence between them.
static inline Tensor take(Graph *g, int width) {
    const bool wants_input = one_in(10);
    int skipped = one_in(2) ? 0 : below(4), found = -1;
    for (int i = g->value_count - 1; i >= 0 && skipped >= 0; i--) {
        if (g->values[i]->ne[0] == width) found = i, skipped--;
    }
    const uint64_t state = random_state;
    if (found < 0 || wants_input) {
        found = g->value_count;
        offer(g, input(g, NOISE, GGML_TYPE_F32, width, g->recipe->tokens));
    }
    random_state = state;
    g->is_read[found] = true;
    return g->recipe->has_joins ? g->values[found] : fenced(g, g->values[found]);
}

static inline Tensor take_any(Graph *g) { return take(g, PICK(g, NARROW, NARROW, WIDE)); }

// The columns from `first` on, of each row.
static inline Tensor slice(Graph *g, Tensor x, int first, int length) {
    return ggml_view_4d(g->c, x, length, x->ne[1], x->ne[2], x->ne[3], x->nb[1], x->nb[2], x->nb[3], first * x->nb[0]);
}

// (value, head, token).
static inline Tensor in_heads(Graph *g, Tensor x, int head_size) {
    const int tokens = g->recipe->tokens;
    return ggml_reshape_3d(g->c, x, head_size, ggml_nelements(x) / tokens / head_size, tokens);
}
