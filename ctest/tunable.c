// Runs layers that reach every kernel that has tiles to tune, in each of its forms. The tuning files in tests/stored/
// were made from it, so its shapes must stay.
#include "layer.h"

int main(void) {
    ggml_backend_load_all();
    ggml_backend_t backend = ggml_backend_init_by_name("SYCL0", NULL);
    CHECK(backend);
    const Form forms[] = {
        {GGML_TYPE_Q4_K, GGML_TYPE_Q6_K, .tokens = 1, .keys = 256, .experts = true},
        {GGML_TYPE_Q4_0, GGML_TYPE_Q4_0, .tokens = 2, .keys = 256},
        {GGML_TYPE_Q8_0, GGML_TYPE_F16, .tokens = 24, .keys = 256, .experts = true},
    };
    for (size_t i = 0; i < COUNT(forms); i++) {
        Layer layer = new_layer(backend, forms[i]);
        allocate_layer(&layer);
        set_tokens(&layer);
        CHECK(ggml_backend_graph_compute(backend, layer.graph) == GGML_STATUS_SUCCESS);
        ggml_backend_synchronize(backend);
        free_layer(&layer);
    }
    ggml_backend_free(backend);
}
