// Runs layers that reach every kernel that has tiles to tune, in each of its forms. The tuning files in tests/stored/
// were made from it, so its shapes must stay.
#include "layer.h"

static void run(Layer layer) {
    allocate_layer(&layer);
    set_tokens(&layer);
    CHECK(ggml_backend_graph_compute(layer.backend, layer.graph) == GGML_STATUS_SUCCESS);
    ggml_backend_synchronize(layer.backend);
    free_layer(&layer);
}

// Keeps the experts' matmuls from fusing with their sum.
static Layer with_visible_experts(Layer layer) {
    for (int i = 0; i < ggml_graph_n_nodes(layer.graph); i++) {
        struct ggml_tensor *node = ggml_graph_node(layer.graph, i);
        if (node->op == GGML_OP_MUL_MAT_ID && node->ne[0] == WIDTH) ggml_set_output(node);
    }
    return layer;
}

int main(void) {
    ggml_backend_load_all();
    ggml_backend_t backend = ggml_backend_init_by_name("SYCL0", NULL);
    CHECK(backend);
    const Form forms[] = {
        {GGML_TYPE_Q4_K, GGML_TYPE_Q6_K, .tokens = 1, .keys = 256, .experts = true},
        {GGML_TYPE_Q4_0, GGML_TYPE_Q4_0, .tokens = 2, .keys = 256},
        {GGML_TYPE_Q8_0, GGML_TYPE_F16, .tokens = 24, .keys = 256, .experts = true},
    };
    for (size_t i = 0; i < COUNT(forms); i++) run(new_layer(backend, forms[i]));
    run(with_visible_experts(new_layer(backend, forms[0])));
    ggml_backend_free(backend);
}
