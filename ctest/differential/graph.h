// One build of a random graph: its values, inputs and weights. The same recipe is built once for each way to run it, and
// gets the same random numbers each time, so the builds have their tensors in the same order.
#pragma once
#include "../check.h"

#include <math.h>

enum { MOST_PIECES = 16, MOST_TENSORS = 1024, MOST_WEIGHTS = 1024, MOST_VALUES = 128 };

// Each piece has a seed of its own, so leaving one out changes little in the others.
typedef struct {
    uint64_t seed;
    int tokens, width, count;
    struct {
        uint64_t seed;
        bool is_left_out, is_watched, is_reordered;
    } pieces[MOST_PIECES];
} Recipe;

typedef struct ggml_tensor *Tensor;

// What an input is filled with before each run.
typedef enum { NOISE, POSITIONS, CELLS, SCATTERED_CELLS, MASK, EXPERT_HINTS, SLOT } Content;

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
    // F32 matrices with a column for each token, which later pieces may read.
    Tensor values[MOST_VALUES];
    bool is_read[MOST_VALUES];
    int value_count;
    Tensor inputs[MOST_TENSORS], outputs[MOST_TENSORS];
    Content contents[MOST_TENSORS];
    int input_count, output_count;
} Graph;

#define ONE_OF(...) ((const int[]){__VA_ARGS__})[below(COUNT(((const int[]){__VA_ARGS__})))]

static inline bool one_in(int count) { return !below(count); }

// Neighbouring seeds would otherwise start with nearly the same numbers.
static inline void reseed(uint64_t seed) {
    seed = (seed ^ seed >> 31) * 0x9e3779b97f4a7c15u;
    random_state = (seed ^ seed >> 29) * 0xd6e8feb86659fd93u;
}

static inline void set_noise(Tensor tensor, float scale) {
    char *bytes = random_contents(tensor, scale);
    ggml_backend_tensor_set(tensor, bytes, 0, ggml_nbytes(tensor));
    free(bytes);
}

// A weight depends only on its name, and all graphs share it, since quantizing takes longer than a graph does.
static inline Tensor weight_named(Weights *weights, const char *name, enum ggml_type type, const int64_t *sizes, bool *is_new) {
    Tensor weight = ggml_get_tensor(weights->context, name);
    if (!(*is_new = !weight)) return weight;
    weight = ggml_set_name(ggml_new_tensor(weights->context, type, 3, sizes), name);
    CHECK(weights->count < MOST_WEIGHTS);
    CHECK((weights->buffers[weights->count++] = ggml_backend_alloc_ctx_tensors(weights->context, weights->backend)));
    uint64_t hash = 0;
    while (*name) hash = 31 * hash + *name++;
    reseed(hash);
    return weight;
}

// The last of four copies is one that the host has changed, which then stays in ggml's layout beside reordered ones.
static inline Tensor weight(Graph *g, enum ggml_type type, int length, int rows, int count, float scale) {
    const int copy = one_in(6) ? 3 : below(3);
    const uint64_t state = random_state;
    char name[GGML_MAX_NAME];
    bool is_new;
    snprintf(name, sizeof name, "%s %dx%dx%d %.2f #%d", ggml_type_name(type), length, rows, count, scale, copy);
    Tensor made = weight_named(g->weights, name, type, (int64_t[]){length, rows, count}, &is_new);
    if (is_new) set_noise(made, scale);
    random_state = state;
    return made;
}

// Keeps the size of the values that it multiplies.
static inline Tensor matrix(Graph *g, enum ggml_type type, int length, int rows, int count) {
    return weight(g, length % ggml_blck_size(type) ? GGML_TYPE_Q8_0 : type, length, rows, count, sqrtf(3.0f / length));
}

static inline Tensor row(Graph *g, int length) { return weight(g, GGML_TYPE_F32, length, 1, 1, 1); }

static inline Tensor input_in(Graph *g, struct ggml_context *c, Content content, enum ggml_type type, int length, int rows) {
    g->contents[g->input_count] = content;
    return g->inputs[g->input_count++] = ggml_new_tensor_2d(c, type, length, rows);
}

// Half of them lie in the compute buffer, whose allocator gives their memory to a result once they have been read.
static inline Tensor input(Graph *g, Content content, enum ggml_type type, int length, int rows) {
    const bool is_kept = one_in(2);
    Tensor made = input_in(g, is_kept ? g->kept : g->c, content, type, length, rows);
    if (!is_kept) ggml_set_input(made);
    return made;
}

static inline void compare_later(Graph *g, Tensor tensor) { g->outputs[g->output_count++] = tensor; }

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

static inline void offer(Graph *g, Tensor value) { g->values[g->value_count++] = value; }

// Mostly one of the latest values of this width, or of any if that is zero. Sometimes a new input.
static inline Tensor take(Graph *g, int width) {
    const bool wants_input = one_in(10);
    int skipped = one_in(2) ? 0 : below(4), found = -1;
    for (int i = g->value_count - 1; i >= 0 && skipped >= 0; i--) {
        if (!width || g->values[i]->ne[0] == width) found = i, skipped--;
    }
    const uint64_t state = random_state;
    if (found < 0 || wants_input) {
        found = g->value_count;
        offer(g, input(g, NOISE, GGML_TYPE_F32, width ? width : g->recipe->width, g->recipe->tokens));
    }
    random_state = state;
    g->is_read[found] = true;
    return g->values[found];
}
