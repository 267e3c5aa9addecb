// Runs one block of a diffusion model, with its biases, norm weights and activations as in-place ops, and compares the
// result with the CPU's. ggml's allocator makes the results share addresses.
//
// usage: diffusion transformer|residual|residual-direct
#include "check.h"

typedef struct ggml_tensor *Tensor;

enum { WIDTH = 128, HEADS = 2, TOKENS = 64, SIDE = 8, CHANNELS = 64, GROUPS = 32 };

static struct ggml_context *weights, *c;

static Tensor floats(int x, int y, int z, int w) { return ggml_new_tensor_4d(weights, GGML_TYPE_F32, x, y, z, w); }

static Tensor linear(Tensor x, int rows) {
    Tensor product = ggml_mul_mat(c, ggml_new_tensor_2d(weights, GGML_TYPE_F16, x->ne[0], rows), x);
    return ggml_add_inplace(c, product, floats(rows, 1, 1, 1));
}

static Tensor layer_norm(Tensor x) {
    Tensor scaled = ggml_mul_inplace(c, ggml_norm(c, x, 1e-5f), floats(WIDTH, 1, 1, 1));
    return ggml_add_inplace(c, scaled, floats(WIDTH, 1, 1, 1));
}

static Tensor heads_of(Tensor x) {
    return ggml_cont(c, ggml_permute(c, ggml_reshape_3d(c, linear(x, WIDTH), WIDTH / HEADS, HEADS, TOKENS), 0, 2, 1, 3));
}

static Tensor transformer_block(void) {
    Tensor x = floats(WIDTH, TOKENS, 1, 1), normed = layer_norm(x), q = heads_of(normed);
    Tensor k = ggml_cast(c, heads_of(normed), GGML_TYPE_F16), v = ggml_cast(c, heads_of(normed), GGML_TYPE_F16);
    Tensor attended = ggml_reshape_2d(c, ggml_flash_attn_ext(c, q, k, v, NULL, 0.125f, 0, 0), WIDTH, TOKENS);
    x = ggml_add(c, linear(attended, WIDTH), x);
    return ggml_add(c, linear(ggml_gelu_inplace(c, linear(layer_norm(x), 4 * WIDTH)), WIDTH), x);
}

static Tensor normed_and_convolved(Tensor x, bool is_direct) {
    x = ggml_mul_inplace(c, ggml_group_norm(c, x, GROUPS, 1e-6f), floats(1, 1, CHANNELS, 1));
    x = ggml_silu_inplace(c, ggml_add_inplace(c, x, floats(1, 1, CHANNELS, 1)));
    Tensor filter = ggml_new_tensor_4d(weights, GGML_TYPE_F16, 3, 3, CHANNELS, CHANNELS);
    x = (is_direct ? ggml_conv_2d_direct : ggml_conv_2d)(c, filter, x, 1, 1, 1, 1, 1, 1);
    return ggml_add_inplace(c, x, floats(1, 1, CHANNELS, 1));
}

static Tensor residual_block(bool is_direct) {
    Tensor x = floats(SIDE, SIDE, CHANNELS, 1), h = normed_and_convolved(x, is_direct);
    Tensor time = ggml_reshape_3d(c, linear(ggml_silu(c, floats(WIDTH, 1, 1, 1)), CHANNELS), 1, 1, CHANNELS);
    return ggml_add(c, normed_and_convolved(ggml_add(c, h, time), is_direct), x);
}

static Tensor computed_on(const char *name, const char *block) {
    ggml_backend_t backend = ggml_backend_init_by_name(name, NULL);
    weights = new_context(), c = new_context();
    Tensor result = strcmp(block, "transformer") ? residual_block(strcmp(block, "residual")) : transformer_block();
    // The sources of a graph's last node stay stored, so one more node stands for the rest of the model.
    result = ggml_cumsum(c, result);
    struct ggml_cgraph *graph = ggml_new_graph(c);
    ggml_build_forward_expand(graph, result);
    CHECK(backend && ggml_backend_alloc_ctx_tensors(weights, backend));
    CHECK(ggml_gallocr_alloc_graph(ggml_gallocr_new(ggml_backend_get_default_buffer_type(backend)), graph));

    random_state = 0;
    for (Tensor tensor = ggml_get_first_tensor(weights); tensor; tensor = ggml_get_next_tensor(weights, tensor)) {
        char *bytes = random_contents(tensor, tensor->type == GGML_TYPE_F16 ? 0.15f : 1);
        ggml_backend_tensor_set(tensor, bytes, 0, ggml_nbytes(tensor));
        free(bytes);
    }
    CHECK(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS);
    return result;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    ggml_backend_load_all();
    CHECK(agree(computed_on("SYCL0", argv[1]), computed_on("CPU", argv[1]), 1e-5));
    puts("passed");
}
