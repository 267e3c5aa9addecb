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
} Product;

static inline Product new_product(int rows) {
    Product product = {.backend = ggml_backend_init_by_name("SYCL0", NULL), .context = new_context()};
    struct ggml_context *c = product.context;
    product.weights = ggml_new_tensor_2d(c, GGML_TYPE_F32, LENGTH, rows);
    product.in = ggml_new_tensor_1d(c, GGML_TYPE_F32, LENGTH);
    product.out = ggml_sqr(c, ggml_mul_mat(c, product.weights, product.in));
    ggml_build_forward_expand(product.graph = ggml_new_graph(c), product.out);
    CHECK(product.backend && (product.buffer = ggml_backend_alloc_ctx_tensors(c, product.backend)));
    return product;
}

static inline void set_all(struct ggml_tensor *tensor, float value) {
    float *values = malloc(ggml_nbytes(tensor));
    for (int64_t i = 0; i < ggml_nelements(tensor); i++) values[i] = value;
    ggml_backend_tensor_set(tensor, values, 0, ggml_nbytes(tensor));
    free(values);
}

static inline float first_result(const Product *product) {
    float value = 0;
    ggml_backend_tensor_get(product->out, &value, 0, sizeof value);
    return value;
}

static inline bool computes_rightly(const Product *product, float input) {
    set_all(product->weights, 1.0f / LENGTH);
    set_all(product->in, input);
    CHECK(ggml_backend_graph_compute(product->backend, product->graph) == GGML_STATUS_SUCCESS);
    return first_result(product) == input * input;
}

static inline void free_product(const Product *product) {
    ggml_backend_synchronize(product->backend);
    ggml_backend_buffer_free(product->buffer);
    ggml_backend_free(product->backend);
    ggml_free(product->context);
}
