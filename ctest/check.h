// What the C tests share: checks, seeded random data, and comparison with the CPU.
#pragma once

#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

#define CHECK(condition)                                                                                               \
    do {                                                                                                               \
        if (!(condition)) {                                                                                            \
            fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition);                                    \
            exit(1);                                                                                                   \
        }                                                                                                              \
    } while (0)

static uint64_t random_state;

static inline uint32_t below(uint32_t limit) {
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (random_state >> 32) * limit >> 32;
}

static inline void fill_randomly(float *values, size_t count) {
    for (size_t i = 0; i < count; i++) values[i] = below(2001) / 1000.0f - 1;
}

static inline struct ggml_context *new_context(void) {
    const size_t size = 512 * ggml_tensor_overhead() + ggml_graph_overhead();
    return ggml_init((struct ggml_init_params){.mem_size = size, .no_alloc = true});
}

static inline enum ggml_type type_named(const char *name) {
    enum ggml_type type = 0;
    while (!ggml_blck_size(type) || strcasecmp(ggml_type_name(type), name)) CHECK(++type < GGML_TYPE_COUNT);
    return type;
}

// A type that needs an importance matrix gets one of all ones.
static inline void quantize_on_host(const struct ggml_tensor *tensor, const float *values, void *bytes) {
    float *importance = ggml_quantize_requires_imatrix(tensor->type) ? malloc(tensor->ne[0] * sizeof(float)) : NULL;
    for (int64_t i = 0; importance && i < tensor->ne[0]; i++) importance[i] = 1;
    ggml_quantize_chunk(tensor->type, values, bytes, 0, ggml_nrows(tensor), tensor->ne[0], importance);
    free(importance);
}

// The types that a model file's weights may have: those that the host can read as floats.
static inline bool is_weight_type(enum ggml_type type) {
    return type == GGML_TYPE_F32 || ggml_get_type_traits(type)->to_float;
}

// Some formats take microseconds to quantize a value. With this set, a large tensor draws its blocks from a small pool.
static bool pools_blocks;

// Random values up to `scale`, of any type, as a model file would hold them. The caller frees them.
static inline char *random_contents(const struct ggml_tensor *tensor, float scale) {
    char *bytes = malloc(ggml_nbytes(tensor));
    enum { POOL_VALUES = 16384 };
    if (pools_blocks && ggml_is_quantized(tensor->type) && ggml_nelements(tensor) > POOL_VALUES) {
        const size_t block = ggml_type_size(tensor->type), blocks = POOL_VALUES / ggml_blck_size(tensor->type);
        const struct ggml_tensor row = {.type = tensor->type, .ne = {POOL_VALUES, 1, 1, 1}, .nb = {block}};
        char *pool = random_contents(&row, scale);
        for (size_t at = 0; at < ggml_nbytes(tensor); at += block) memcpy(bytes + at, pool + below(blocks) * block, block);
        free(pool);
        return bytes;
    }
    float *values = malloc(ggml_nelements(tensor) * sizeof(float));
    fill_randomly(values, ggml_nelements(tensor));
    for (int64_t i = 0; i < ggml_nelements(tensor); i++) values[i] *= scale;
    quantize_on_host(tensor, values, bytes);
    free(values);
    return bytes;
}

// Whether two F32 tensors agree within a normalized mean squared error, as test-backend-ops measures it.
static inline bool agree(const struct ggml_tensor *ours, const struct ggml_tensor *reference, double tolerance) {
    float *a = malloc(ggml_nbytes(ours)), *b = malloc(ggml_nbytes(reference));
    ggml_backend_tensor_get(ours, a, 0, ggml_nbytes(ours));
    ggml_backend_tensor_get(reference, b, 0, ggml_nbytes(reference));
    double error = 0, size = 0;
    for (int64_t i = 0; i < ggml_nelements(ours); i++) {
        error += (a[i] - b[i]) * (double)(a[i] - b[i]);
        size += b[i] * (double)b[i];
    }
    free(a);
    free(b);
    if (!(error <= tolerance * size)) fprintf(stderr, "%s is off by %g\n", ggml_op_desc(ours), error / size);
    return error <= tolerance * size;
}
