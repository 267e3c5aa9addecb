// The end of a model's graph as llama.cpp built it until January 2026, when nothing was flagged as an output. The host
// reads the embeddings, which the matmul for the logits also uses.
#include "check.h"

enum { WIDTH = 256, VOCABULARY = 2048, TOKENS = 5 };

typedef struct ggml_tensor *Tensor;

static Tensor embed(ggml_backend_t backend, const char *name) {
    struct ggml_context *kept = new_context(), *c = new_context();
    Tensor x = ggml_new_tensor_2d(kept, GGML_TYPE_F32, WIDTH, TOKENS), scales = ggml_new_tensor_1d(kept, GGML_TYPE_F32, WIDTH);
    Tensor output = ggml_new_tensor_2d(kept, GGML_TYPE_Q8_0, WIDTH, VOCABULARY);
    CHECK(ggml_backend_alloc_ctx_tensors(kept, backend));
    random_state = 1;
    for (Tensor t = ggml_get_first_tensor(kept); t; t = ggml_get_next_tensor(kept, t)) {
        char *bytes = random_contents(t, 1);
        ggml_backend_tensor_set(t, bytes, 0, ggml_nbytes(t));
        free(bytes);
    }

    Tensor embeddings = ggml_mul(c, ggml_rms_norm(c, x, 1e-6f), scales);
    // Gemma 2 caps its logits, so the matmul is not the graph's last node.
    Tensor logits = ggml_scale(c, ggml_tanh(c, ggml_scale(c, ggml_mul_mat(c, output, embeddings), 1.0f / 30)), 30);
    struct ggml_cgraph *graph = ggml_new_graph(c);
    ggml_build_forward_expand(graph, logits);
    CHECK(ggml_gallocr_alloc_graph(ggml_gallocr_new(ggml_backend_get_default_buffer_type(backend)), graph));

    // A host that turns embeddings on later builds the same graph again, with another name.
    CHECK(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS);
    ggml_set_name(embeddings, name);
    CHECK(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS);
    return embeddings;
}

int main(void) {
    ggml_backend_load_all();
    ggml_backend_t device = ggml_backend_init_by_name("SYCL0", NULL), cpu = ggml_backend_init_by_name("CPU", NULL);
    CHECK(device && cpu);
    const char *names[] = {"result_norm", "result_embd_pooled"};
    for (size_t i = 0; i < COUNT(names); i++) CHECK(agree(embed(device, names[i]), embed(cpu, names[i]), 1e-10));
    puts("passed");
}
