// Gives SYCL0 a node for each kernel, in each format that the kernel is built for. Nothing is written or read.
#include "layer.h"

typedef struct ggml_tensor *Tensor;

static struct ggml_context *c;
static struct ggml_cgraph *graph;

static Tensor of(enum ggml_type type, int x, int y, int z) { return ggml_new_tensor_3d(c, type, x, y, z); }
static Tensor floats(int x, int y, int z) { return of(GGML_TYPE_F32, x, y, z); }
static Tensor ids(int x, int y) { return of(GGML_TYPE_I32, x, y, 1); }

static Tensor precisely(Tensor matmul) {
    ggml_prec_set_src(matmul, GGML_PREC_F32, 1);
    return matmul;
}

static Tensor attended(enum ggml_type type, int tokens) {
    Tensor cache = of(type, 128, 1024, 2);
    return ggml_flash_attn_ext(c, floats(128, tokens, 8), cache, cache, of(GGML_TYPE_F16, 1024, tokens, 1), 1, 0, 0);
}

// The down matmul of one token's two experts, and their weighted sum, which fuse.
static Tensor moe_down(enum ggml_type type) {
    Tensor down = ggml_mul_mat_id(c, of(type, 1024, 256, 4), floats(1024, 2, 1), ids(2, 1));
    Tensor weighted = ggml_mul(c, down, floats(1, 2, 1));
    Tensor first = ggml_view_2d(c, weighted, 256, 1, weighted->nb[2], 0);
    return ggml_add(c, first, ggml_view_2d(c, weighted, 256, 1, weighted->nb[2], weighted->nb[1]));
}

static void add(Tensor node) { ggml_build_forward_expand(graph, node); }

static void add_kernels_of(enum ggml_type type, ggml_backend_t backend) {
    Tensor weights = of(type, 1024, 256, 1);
    const int batches[] = {1, 64};
    for (size_t i = 0; i < COUNT(batches); i++) {
        add(ggml_mul_mat(c, weights, floats(1024, batches[i], 1)));
        add(precisely(ggml_mul_mat(c, weights, floats(1024, batches[i], 1))));
    }
    add(moe_down(type));
    add(ggml_get_rows(c, weights, ids(4, 1)));
    add(ggml_set_rows(c, of(type, 256, 8, 1), floats(256, 2, 1), ids(2, 1)));
    add(ggml_out_prod(c, of(type, 256, 8, 1), floats(8, 8, 1)));
    if (128 % ggml_blck_size(type) || !ggml_backend_supports_op(backend, attended(type, 1))) return;
    for (size_t i = 0; i < COUNT(batches); i++) add(attended(type, batches[i]));
    Tensor scores = ggml_lightning_indexer(c, floats(128, 8, 2), of(type, 128, 1, 256), floats(8, 2, 1),
                                           of(GGML_TYPE_F16, 256, 2, 1));
    if (ggml_backend_supports_op(backend, scores)) add(scores);
}

static void add_the_other_kernels(void) {
    Tensor x = floats(64, 64, 4), row = floats(20000, 1, 1), filter = floats(3, 3, 4), heads = floats(64, 4, 8);
    Tensor trained = floats(64, 1, 1);
    ggml_set_param(trained);
    const Tensor nodes[] = {
        ggml_add_rel_pos(c, x, ggml_new_tensor_4d(c, GGML_TYPE_F32, 8, 8, 8, 4),
                         ggml_new_tensor_4d(c, GGML_TYPE_F32, 8, 8, 8, 4)),
        ggml_add_id(c, x, floats(64, 8, 1), ids(64, 4)),
        ggml_arange(c, 0, 8, 1),
        ggml_argmax(c, row),
        ggml_argsort(c, row, GGML_SORT_ORDER_DESC),
        ggml_tri(c, x, GGML_TRI_TYPE_LOWER),
        ggml_ssm_conv(c, x, floats(4, 64, 1)),
        ggml_conv_2d_direct(c, filter, x, 1, 1, 1, 1, 1, 1),
        ggml_conv_2d_direct(c, ggml_new_tensor_4d(c, GGML_TYPE_F16, 2, 2, 4, 16), x, 1, 1, 0, 0, 1, 1),
        ggml_cast(c, x, GGML_TYPE_F16),
        ggml_count_equal(c, ids(8, 8), ids(8, 8)),
        ggml_cross_entropy_loss(c, x, x),
        ggml_get_rows_back(c, floats(64, 4, 1), ids(4, 1), floats(64, 8, 1)),
        ggml_im2col(c, filter, x, 1, 1, 1, 1, 1, 1, true, GGML_TYPE_F16),
        ggml_top_k_mask(c, floats(64, 4, 1), ids(8, 4), NULL, NULL, NULL),
        ggml_mul_mat(c, of(GGML_TYPE_F16, 8192, 64, 1), floats(8192, 16, 1)),
        ggml_mul_mat_id(c, of(GGML_TYPE_F16, 64, 64, 8), floats(64, 1, 256), ids(2, 256)),
        ggml_dsv4_hc_pre(c, heads, floats(4, 8, 1)),
        ggml_dsv4_hc_comb(c, floats(24, 8, 1), floats(3, 1, 1), floats(24, 1, 1), 1e-6f, 4),
        ggml_opt_step_sgd(c, trained, floats(64, 1, 1), floats(2, 1, 1)),
        ggml_pad(c, x, 1, 1, 0, 0),
        ggml_rwkv_wkv6(c, heads, heads, heads, floats(64, 4, 1), heads, floats(64 * 64 * 4, 1, 1)),
        ggml_repeat_back(c, x, floats(64, 1, 1)),
        ggml_rope(c, heads, ids(8, 1), 64, 0),
        ggml_rms_norm_back(c, x, x, 1e-6f),
        ggml_cumsum(c, row),
        ggml_soft_max(c, x),
        ggml_soft_max_ext_back(c, x, x, 1, 0),
        ggml_gelu(c, x),
        ggml_solve_tri(c, x, x, true, true, false),
        ggml_sum_rows(c, x),
        ggml_timestep_embedding(c, floats(4, 1, 1), 64, 10000),
        ggml_top_k(c, row, 40),
        ggml_cont(c, ggml_transpose(c, x)),
        ggml_upscale(c, x, 2, GGML_SCALE_MODE_BICUBIC),
        ggml_pool_2d(c, x, GGML_OP_POOL_AVG, 2, 2, 2, 2, 0, 0),
        ggml_pool_2d_back(c, floats(32, 32, 4), x, GGML_OP_POOL_MAX, 2, 2, 2, 2, 0, 0),
    };
    for (size_t i = 0; i < COUNT(nodes); i++) add(nodes[i]);
}

static bool has_kernels(enum ggml_type type) {
    return type == GGML_TYPE_F16 || (is_weight_type(type) && ggml_is_quantized(type));
}

int main(void) {
    ggml_backend_load_all();
    ggml_backend_t backend = ggml_backend_init_by_name("SYCL0", NULL);
    CHECK(backend);
    c = ggml_init((struct ggml_init_params){.mem_size = 4096 * ggml_tensor_overhead(), .no_alloc = true});
    graph = ggml_new_graph(c);
    for (enum ggml_type type = 0; type < GGML_TYPE_COUNT; type++) {
        if (has_kernels(type)) add_kernels_of(type, backend);
    }
    add_the_other_kernels();
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(c, backend);
    CHECK(buffer && ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS);

    // Layers bring the kernels that only fusions use.
    for (enum ggml_type type = 0; type < GGML_TYPE_COUNT; type++) {
        if (!has_kernels(type)) continue;
        Layer layer = new_layer(backend, (Form){type, type, 1, 256, .head_norms = true, .experts = true});
        allocate_layer(&layer);
        CHECK(ggml_backend_graph_compute(backend, layer.graph) == GGML_STATUS_SUCCESS);
        free_layer(&layer);
    }
    ggml_backend_buffer_free(buffer);
    ggml_free(c);
    ggml_backend_free(backend);
}
