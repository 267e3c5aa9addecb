// Runs one quantized matmul on SYCL0 many times: first on zeros, which prove nothing, and then on random values. The
// graph doubles its input in place, so it cannot simply run again. Prints a hash of the last result's bits, or "failed"
// if a graph fails.
//
// usage: proofs ZERO_RUNS RANDOM_RUNS [COLUMNS]
#include "check.h"

#include <math.h>

enum { K = 256, ROWS = 96, MAX_COLUMNS = 32 };

static void check_result(const float *result, const float *weights, const float *input) {
    for (int row = 0; row < ROWS; row++) {
        float expected = 0;
        for (int i = 0; i < K; i++) expected += weights[row * K + i] * 2 * input[i];
        // Results are about 10, and quantizing the input moves them by about 0.04.
        CHECK(fabsf(result[row] - expected) < 0.25f);
    }
}

int main(int argc, char **argv) {
    CHECK(argc == 3 || argc == 4);
    const int columns = argc == 4 ? atoi(argv[3]) : 1;
    CHECK(columns >= 1 && columns <= MAX_COLUMNS);
    const int zero_runs = atoi(argv[1]), runs = zero_runs + atoi(argv[2]);
    ggml_backend_load_all();
    ggml_backend_t backend = ggml_backend_init_by_name("SYCL0", NULL);
    CHECK(backend);
    struct ggml_context *context = new_context();
    struct ggml_cgraph *graph = ggml_new_graph(context);
    struct ggml_tensor *weights = ggml_new_tensor_2d(context, GGML_TYPE_Q8_0, K, ROWS);
    struct ggml_tensor *input = ggml_new_tensor_2d(context, GGML_TYPE_F32, K, columns);
    struct ggml_tensor *result = ggml_mul_mat(context, weights, ggml_scale_inplace(context, input, 2));
    ggml_build_forward_expand(graph, result);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(context, backend);

    static float weight_values[ROWS * K], input_values[MAX_COLUMNS * K], result_values[MAX_COLUMNS * ROWS];
    char *blocks = random_contents(weights, 1);
    ggml_backend_tensor_set(weights, blocks, 0, ggml_nbytes(weights));
    ggml_get_type_traits(weights->type)->to_float(blocks, weight_values, ROWS * K);
    free(blocks);

    bool has_failed = false;
    for (int run = 0; run < runs; run++) {
        if (run >= zero_runs) fill_randomly(input_values, columns * K);
        ggml_backend_tensor_set(input, input_values, 0, ggml_nbytes(input));
        has_failed = ggml_backend_graph_compute(backend, graph) != GGML_STATUS_SUCCESS;
        if (has_failed) break;
        ggml_backend_tensor_get(result, result_values, 0, ggml_nbytes(result));
        for (int i = 0; i < columns; i++) check_result(result_values + i * ROWS, weight_values, input_values + i * K);
    }
    uint32_t hash = 0;
    for (size_t i = 0; i < ggml_nbytes(result); i++) hash = hash * 31 + ((const uint8_t *)result_values)[i];
    if (has_failed) puts("failed");
    else printf("%08x\n", hash);

    ggml_backend_buffer_free(buffer);
    ggml_backend_free(backend);
    ggml_free(context);
}
