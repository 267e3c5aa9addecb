// Preloaded into test-backend-ops, hands our backend each operand as a view. The CPU and the comparison are untouched,
// so every op of the suite must decline such views or be right on them. VIEWS_SEED is their seed, and with VIEWS_FAR=1
// one operand of each node reaches beyond 2^32 bytes.
#define _GNU_SOURCE
#include "../views.h"

#include <dlfcn.h>

enum ggml_status ggml_backend_graph_compute(ggml_backend_t backend, struct ggml_cgraph *graph) {
    Compute *compute = (Compute *)dlsym(RTLD_NEXT, __func__);
    if (strcmp(ggml_backend_name(backend), "SYCL0")) return compute(backend, graph);

    for (int i = 0; i < ggml_graph_n_nodes(graph); i++) {
        struct ggml_tensor *node = ggml_graph_node(graph, i);
        if (only_names_bytes(node)) continue;
        // A case gets the same views in any shard.
        random_state = strtoull(getenv("VIEWS_SEED"), NULL, 10);
        for (const uint8_t *byte = (uint8_t *)node->ne; byte < (uint8_t *)&node->flags; byte++)
            random_state += below(UINT32_MAX) ^ *byte;
        const int moved = compute_on_views(compute, backend, node, (ViewOptions){.far = atoi(getenv("VIEWS_FAR"))});
        fprintf(stderr, "views: %s %d\n", ggml_op_desc(node), moved);
    }
    return GGML_STATUS_SUCCESS;
}
