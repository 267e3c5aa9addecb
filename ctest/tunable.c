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

// In a whole layer, attention lies between the experts and their sum, which therefore are not fused.
static Layer only_experts(Layer layer) {
    layer.graph = ggml_new_graph(layer.work);
    ggml_build_forward_expand(layer.graph, normed(&layer, mixture(&layer, layer.input)));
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
    run(only_experts(new_layer(backend, forms[0])));
    ggml_backend_free(backend);
}
