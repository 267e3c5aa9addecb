// The weighted sum of experts whose values a 32-bit index cannot count. SYCL0 needs 19 GB, of which little is written.
#include "check.h"

#include <math.h>

enum { WIDTH = 4096, USED = 32, TOKENS = 32769 };

typedef struct ggml_tensor *Tensor;

int main(void) {
    ggml_backend_load_all();
    ggml_backend_t device = ggml_backend_init_by_name("SYCL0", NULL);
    CHECK(device);
    struct ggml_context *c = new_context();
    Tensor experts = ggml_new_tensor_3d(c, GGML_TYPE_F32, WIDTH, USED, TOKENS);
    Tensor shares = ggml_new_tensor_3d(c, GGML_TYPE_F32, 1, USED, TOKENS), weighted = ggml_mul(c, experts, shares);
    CHECK(ggml_nelements(experts) > 1ll << 32);
    Tensor sum = ggml_view_2d(c, weighted, WIDTH, TOKENS, weighted->nb[2], 0);
    for (int i = 1; i < USED; i++) {
        sum = ggml_add(c, sum, ggml_view_2d(c, weighted, WIDTH, TOKENS, weighted->nb[2], i * weighted->nb[1]));
    }
    // The sources of the last node are never fused away.
    Tensor last = ggml_sum_rows(c, ggml_view_1d(c, sum, WIDTH, (TOKENS - 1) * sum->nb[1]));
    ggml_set_output(sum), ggml_set_output(shares);
    struct ggml_cgraph *graph = ggml_new_graph(c);
    ggml_build_forward_expand(graph, last);
    ggml_gallocr_t allocator = ggml_gallocr_new(ggml_backend_get_default_buffer_type(device));
    CHECK(ggml_gallocr_alloc_graph(allocator, graph));

    // Only the last token lies past 2^32 values.
    static float values[USED][WIDTH], weights[USED], sums[WIDTH];
    fill_randomly(*values, USED * WIDTH), fill_randomly(weights, USED);
    ggml_backend_tensor_set(experts, values, (TOKENS - 1) * experts->nb[2], sizeof values);
    ggml_backend_tensor_set(shares, weights, (TOKENS - 1) * shares->nb[2], sizeof weights);
    CHECK(ggml_backend_graph_compute(device, graph) == GGML_STATUS_SUCCESS);
    ggml_backend_tensor_get(sum, sums, (TOKENS - 1) * sum->nb[1], sizeof sums);
    for (int i = 0; i < WIDTH; i++) {
        double expected = 0;
        for (int expert = 0; expert < USED; expert++) expected += values[expert][i] * weights[expert];
        CHECK(fabs(sums[i] - expected) < 1e-4);
    }
    puts("passed");
    ggml_gallocr_free(allocator);
    ggml_free(c);
    ggml_backend_free(device);
}
