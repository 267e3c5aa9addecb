// A small graph on SYCL0 that needs several kernels, for the tests of signals, forks and exits.
#pragma once
#include "check.h"

enum { LENGTH = 256 };

typedef struct {
    ggml_backend_t backend;
    struct ggml_context *context;
    ggml_backend_buffer_t buffer;
    struct ggml_cgraph *graph;
    struct ggml_tensor *weights, *in, *out;
} SmallGraph;

static inline SmallGraph new_small_graph(int rows) {
    SmallGraph small = {.backend = ggml_backend_init_by_name("SYCL0", NULL), .context = new_context()};
    struct ggml_context *c = small.context;
    small.weights = ggml_new_tensor_2d(c, GGML_TYPE_F32, LENGTH, rows);
    small.in = ggml_new_tensor_1d(c, GGML_TYPE_F32, LENGTH);
    small.out = ggml_sqr(c, ggml_mul_mat(c, small.weights, small.in));
    ggml_build_forward_expand(small.graph = ggml_new_graph(c), small.out);
    CHECK(small.backend && (small.buffer = ggml_backend_alloc_ctx_tensors(c, small.backend)));
    return small;
}

static inline void set_all(struct ggml_tensor *tensor, float value) {
    float *values = malloc(ggml_nbytes(tensor));
    for (int64_t i = 0; i < ggml_nelements(tensor); i++) values[i] = value;
    ggml_backend_tensor_set(tensor, values, 0, ggml_nbytes(tensor));
    free(values);
}

static inline float first_result(const SmallGraph *small) {
    float value = 0;
    ggml_backend_tensor_get(small->out, &value, 0, sizeof value);
    return value;
}

static inline bool computes_rightly(const SmallGraph *small, float input) {
    set_all(small->weights, 1.0f / LENGTH);
    set_all(small->in, input);
    CHECK(ggml_backend_graph_compute(small->backend, small->graph) == GGML_STATUS_SUCCESS);
    return first_result(small) == input * input;
}

static inline void free_small_graph(const SmallGraph *small) {
    ggml_backend_synchronize(small->backend);
    ggml_backend_buffer_free(small->buffer);
    ggml_backend_free(small->backend);
    ggml_free(small->context);
}
