// Repeats one graph on SYCL0, and between repeats changes one thing that leaves the shapes, parameters and addresses
// of its nodes as they were.
#include "check.h"

enum { WIDTH = 256 };

static ggml_backend_t backend;
static struct ggml_cgraph *graph;

static void fill(struct ggml_tensor *tensor, float value) {
    float values[WIDTH];
    for (int i = 0; i < WIDTH; i++) values[i] = value;
    ggml_backend_tensor_set(tensor, values, 0, sizeof values);
}

static bool gives(struct ggml_tensor *tensor, float expected) {
    float value;
    for (int repeat = 0; repeat < 3; repeat++) {
        fill(tensor, 0);
        CHECK(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS);
    }
    ggml_backend_tensor_get(tensor, &value, 0, sizeof value);
    return value > expected - 0.01f && value < expected + 0.01f;
}

int main(void) {
    ggml_backend_load_all();
    CHECK((backend = ggml_backend_init_by_name("SYCL0", NULL)));
    struct ggml_context *leaves = new_context(), *work = new_context();
    struct ggml_tensor *input = ggml_new_tensor_1d(leaves, GGML_TYPE_F32, WIDTH);
    struct ggml_tensor *weight = ggml_dup_tensor(leaves, input), *other_weight = ggml_dup_tensor(leaves, input);
    struct ggml_tensor *normed = ggml_rms_norm(work, input, 0), *weighted = ggml_mul(work, normed, weight);
    struct ggml_tensor *result = ggml_abs(work, weighted), *reader = ggml_scale(work, normed, 2);
    ggml_backend_buffer_t kept = ggml_backend_alloc_ctx_tensors(leaves, backend);
    ggml_backend_buffer_t computed = ggml_backend_alloc_ctx_tensors(work, backend);
    ggml_backend_buffer_set_usage(computed, GGML_BACKEND_BUFFER_USAGE_COMPUTE);
    ggml_build_forward_expand(graph = ggml_new_graph(work), result);
    fill(input, 4), fill(weight, 2), fill(other_weight, 3);

    // The first two nodes fuse, so the first result is never written.
    CHECK(gives(result, 2) && gives(normed, 0));

    weight->data = other_weight->data;
    CHECK(gives(result, 3));

    ggml_set_output(normed);
    CHECK(gives(normed, 1));
    normed->flags &= ~GGML_TENSOR_FLAG_OUTPUT;
    CHECK(gives(normed, 0));

    // A reader in a later split shows only in the use counts. The graph's second word is its number of nodes.
    ggml_build_forward_expand(graph, reader);
    ((int *)graph)[1]--;
    CHECK(gives(normed, 1));

    // A buffer's size is not in its tensors. ggml has no setter for it, so its word is searched for.
    size_t *size = (size_t *)kept;
    while (*size != ggml_backend_buffer_get_size(kept)) size++;
    const size_t whole = *size;
    *size = 1;
    CHECK(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_FAILED);
    *size = whole;

    ggml_backend_buffer_free(computed), ggml_backend_buffer_free(kept);
    ggml_free(work), ggml_free(leaves);
    ggml_backend_free(backend);
    puts("passed");
}
