// Preloaded into test-backend-ops, lets the CPU be the reference for cases that it declines and the suite would skip.
// Quantizing into a type that the CPU cannot write has no such reference; see ../quantizing.c.
#define _GNU_SOURCE
#include "../copies.h"

#include <dlfcn.h>

static bool is_declined_by_cpu(ggml_backend_t backend, const struct ggml_tensor *node) {
    return !strcmp(ggml_backend_name(backend), "CPU") &&
           !ggml_backend_dev_supports_op(ggml_backend_get_device(backend), node);
}

// The CPU backend declines this for types that it cannot quantize into, although it computes it correctly.
static bool only_moves_blocks(const struct ggml_tensor *node) {
    return node->op == GGML_OP_CPY && node->src[0]->type == node->type;
}

bool ggml_backend_supports_op(ggml_backend_t backend, const struct ggml_tensor *node) {
    if (is_declined_by_cpu(backend, node)) return node->type == GGML_TYPE_F32 || only_moves_blocks(node);
    return ggml_backend_dev_supports_op(ggml_backend_get_device(backend), node);
}

enum ggml_status ggml_backend_graph_compute(ggml_backend_t backend, struct ggml_cgraph *graph) {
    Compute *compute = (Compute *)dlsym(RTLD_NEXT, __func__);
    if (strcmp(ggml_backend_name(backend), "CPU")) return compute(backend, graph);

    for (int i = 0; i < ggml_graph_n_nodes(graph); i++) {
        struct ggml_tensor *node = ggml_graph_node(graph, i);
        const bool needs_copies = is_declined_by_cpu(backend, node) && !only_moves_blocks(node);
        CHECK((needs_copies ? compute_on_copies : compute_node)(compute, backend, node) == GGML_STATUS_SUCCESS);
    }
    return GGML_STATUS_SUCCESS;
}
