// Has SYCL0 run the kernels that a batch takes, at an 8B model's sizes and on zeros. Nothing is checked.
//
// usage: model_kernels COLUMNS TYPE...
#include "layer.h"

enum { LARGE_WIDTH = 4096, LARGE_HIDDEN = 14336, LARGE_HEAD = 128, LARGE_KV_HEADS = 8 };

static void run(ggml_backend_t backend, struct ggml_context *context, struct ggml_tensor *result) {
    struct ggml_cgraph *graph = ggml_new_graph(context);
    ggml_build_forward_expand(graph, ggml_sqr(context, result));
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(context, backend);
    CHECK(buffer);
    ggml_backend_buffer_clear(buffer, 0);
    CHECK(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS);
    ggml_backend_buffer_free(buffer);
    ggml_free(context);
}

static void large_feed_forward(ggml_backend_t backend, enum ggml_type type, int columns) {
    struct ggml_context *c = new_context();
    struct ggml_tensor *residual = ggml_new_tensor_2d(c, GGML_TYPE_F32, LARGE_WIDTH, columns);
    struct ggml_tensor *x = ggml_rms_norm(c, residual, 1e-5f);
    struct ggml_tensor *gate = ggml_mul_mat(c, ggml_new_tensor_2d(c, type, LARGE_WIDTH, LARGE_HIDDEN), x);
    x = ggml_swiglu_split(c, gate, ggml_mul_mat(c, ggml_new_tensor_2d(c, type, LARGE_WIDTH, LARGE_HIDDEN), x));
    run(backend, c, ggml_add(c, ggml_mul_mat(c, ggml_new_tensor_2d(c, type, LARGE_HIDDEN, LARGE_WIDTH), x), residual));
}

// Q and V, which share a launch. Beside Q4_K and Q5_K, V is in Q6_K, as in the models of those names.
static void large_projections(ggml_backend_t backend, enum ggml_type type, int columns) {
    struct ggml_context *c = new_context();
    struct ggml_tensor *x = ggml_new_tensor_2d(c, GGML_TYPE_F32, LARGE_WIDTH, columns);
    struct ggml_tensor *q = ggml_mul_mat(c, ggml_new_tensor_2d(c, type, LARGE_WIDTH, LARGE_WIDTH), x);
    const enum ggml_type v_type = type == GGML_TYPE_Q4_K || type == GGML_TYPE_Q5_K ? GGML_TYPE_Q6_K : type;
    struct ggml_tensor *v = ggml_new_tensor_2d(c, v_type, LARGE_WIDTH, LARGE_HEAD * LARGE_KV_HEADS);
    run(backend, c, ggml_concat(c, q, ggml_mul_mat(c, v, x), 0));
}

int main(int argc, char **argv) {
    CHECK(argc > 2);
    ggml_backend_load_all();
    ggml_backend_t backend = ggml_backend_init_by_name("SYCL0", NULL);
    CHECK(backend);
    const int columns = atoi(argv[1]);
    // A small layer reaches the kernels that run between the matmuls.
    Layer layer = new_layer(backend, (Form){GGML_TYPE_F16, GGML_TYPE_F16, columns, columns > 256 ? columns : 256, .head_norms = true, .transposed_v = true, .experts = true});
    allocate_layer(&layer);
    set_tokens(&layer);
    CHECK(ggml_backend_graph_compute(backend, layer.graph) == GGML_STATUS_SUCCESS);
    free_layer(&layer);

    for (int argument = 2; argument < argc; argument++) {
        const enum ggml_type type = type_named(argv[argument]);
        large_feed_forward(backend, type, columns);
        large_projections(backend, type, columns);
    }
    ggml_backend_free(backend);
}
