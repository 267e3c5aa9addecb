// Gives SYCL0 a node for each kernel, in each format that the kernel is built for, and compares the results with the
// CPU's. `quantizing.c` checks what is written in a quantized format.
//
// usage: every_kernel [unchecked]
#include "layer.h"

typedef struct ggml_tensor *Tensor;

enum { DEVICE, CPU, SIDES, MOST_NODES = 1024 };

// As in test-backend-ops. The first is for nodes that round their inputs, such as matmuls.
static const double LOOSE = 5e-4, TIGHT = 1e-7;

static ggml_backend_t backends[SIDES];
static int side;
static struct ggml_context *c;
static struct ggml_cgraph *graph;
static struct {
    Tensor results[SIDES];
    double tolerance;
} checks[MOST_NODES];
static int check_count;

// The CPU lacks some ops for some formats, so it gets the same values as floats.
static Tensor of(enum ggml_type type, int x, int y, int z) {
    return ggml_new_tensor_3d(c, side == CPU && ggml_is_quantized(type) ? GGML_TYPE_F32 : type, x, y, z);
}
static Tensor floats(int x, int y, int z) { return of(GGML_TYPE_F32, x, y, z); }
static Tensor ids(int x, int y) { return of(GGML_TYPE_I32, x, y, 1); }

static Tensor precisely(Tensor matmul) {
    ggml_prec_set_src(matmul, GGML_PREC_F32, 1);
    return matmul;
}

static Tensor attended(enum ggml_type type, int tokens, int keys) {
    Tensor cache = of(type, 128, keys, 2);
    return ggml_flash_attn_ext(c, floats(128, tokens, 8), cache, cache, of(GGML_TYPE_F16, keys, tokens, 1), 0.1f, 0, 0);
}

// The down matmul of one token's two experts, and their weighted sum, which fuse.
static Tensor moe_down(enum ggml_type type, Tensor hidden, Tensor experts) {
    Tensor down = ggml_mul_mat_id(c, of(type, hidden->ne[0], 256, 4), hidden, experts);
    Tensor weighted = ggml_mul(c, down, floats(1, 2, 1));
    Tensor first = ggml_view_2d(c, weighted, 256, 1, weighted->nb[2], 0);
    return ggml_add(c, first, ggml_view_2d(c, weighted, 256, 1, weighted->nb[2], weighted->nb[1]));
}

// For one token, a shared expert runs in the launches of the others.
static Tensor with_shared_expert(enum ggml_type type) {
    Tensor x = floats(256, 1, 1), experts = ids(2, 1), routed[2], shared[2];
    for (int i = 0; i < 2; i++) {
        routed[i] = ggml_mul_mat_id(c, of(type, 256, 256, 4), x, experts);
        shared[i] = ggml_mul_mat(c, of(type, 256, 256, 1), x);
    }
    Tensor sum = moe_down(type, ggml_swiglu_split(c, routed[0], routed[1]), experts);
    return ggml_add(c, sum, ggml_mul_mat(c, of(type, 256, 256, 1), ggml_swiglu_split(c, shared[0], shared[1])));
}

static void add(Tensor node, double tolerance) {
    CHECK(check_count < MOST_NODES);
    if (node->type == GGML_TYPE_F16) node = ggml_cast(c, node, GGML_TYPE_F32);
    ggml_build_forward_expand(graph, node);
    checks[check_count].results[side] = node;
    checks[check_count++].tolerance = tolerance;
}

// Whether the device has kernels for a KV cache in this format, for attention or else for the indexer.
static bool takes_cache(enum ggml_type type, bool in_attention) {
    if (128 % ggml_blck_size(type)) return false;
    struct ggml_context *own = new_context();
    Tensor q = ggml_new_tensor_3d(own, GGML_TYPE_F32, 128, 1, 1), cache = ggml_new_tensor_2d(own, type, 128, 1);
    Tensor mask = ggml_new_tensor_1d(own, GGML_TYPE_F16, 1);
    Tensor node = in_attention ? ggml_flash_attn_ext(own, q, cache, cache, mask, 1, 0, 0)
                               : ggml_lightning_indexer(own, q, cache, ggml_new_tensor_1d(own, GGML_TYPE_F32, 1), mask);
    const bool is_taken = ggml_backend_supports_op(backends[DEVICE], node);
    ggml_free(own);
    return is_taken;
}

static void add_kernels_of(enum ggml_type type) {
    Tensor weights = of(type, 1024, 256, 1);
    const int batches[] = {1, 64};
    for (size_t i = 0; i < COUNT(batches); i++) {
        add(ggml_mul_mat(c, weights, floats(1024, batches[i], 1)), LOOSE);
        add(precisely(ggml_mul_mat(c, weights, floats(1024, batches[i], 1))), LOOSE);
        if (takes_cache(type, true)) add(attended(type, batches[i], 1024), LOOSE);
    }
    add(ggml_mul_mat(c, weights, floats(1024, 11, 1)), LOOSE);
    // These merge, and the first ends within a tile.
    Tensor shared = floats(1024, 40, 1);
    add(ggml_mul_mat(c, of(type, 1024, 208, 1), shared), LOOSE);
    add(ggml_mul_mat(c, weights, shared), LOOSE);
    if (takes_cache(type, true)) add(attended(type, 1, 256), LOOSE);
    add(moe_down(type, floats(1024, 2, 1), ids(2, 1)), LOOSE);
    if (type == GGML_TYPE_Q4_K) add(with_shared_expert(type), LOOSE);
    add(ggml_get_rows(c, weights, ids(4, 1)), TIGHT);
    Tensor written = ggml_set_rows(c, of(type, 256, 8, 1), floats(256, 2, 1), ids(2, 1));
    if (ggml_is_quantized(type))
        ggml_build_forward_expand(graph, written);
    else
        add(written, TIGHT);
    // The CPU has this op only for F32 and for quantized formats.
    if (type != GGML_TYPE_F16) add(ggml_out_prod(c, of(type, 256, 8, 1), floats(8, 8, 1)), LOOSE);
    if (!takes_cache(type, false)) return;
    Tensor q = floats(128, 8, 2), keys = of(type, 128, 1, 256), scales = floats(8, 2, 1);
    add(ggml_lightning_indexer(c, q, keys, scales, of(GGML_TYPE_F16, 256, 2, 1)), LOOSE);
}

// Equal elements may be chosen in any order, so it is their values that are compared.
static Tensor picked(Tensor row, Tensor indices) {
    return ggml_get_rows(c, ggml_reshape_2d(c, row, 1, row->ne[0]), indices);
}

// Two sequences, which start from the first two states of a cache and end in the next.
static Tensor cached_states(int size, Tensor *slots) {
    Tensor cache = floats(size, 4, 1);
    *slots = ggml_view_2d(c, cache, size, 2, cache->nb[1], cache->nb[1]);
    return ggml_get_rows(c, cache, ids(2, 1));
}

static void add_recurrent_layers(void) {
    Tensor slots, past = ggml_reshape_3d(c, cached_states(3 * 64, &slots), 3, 64, 2);
    Tensor columns = ggml_concat(c, past, ggml_transpose(c, floats(64, 5, 2)), 0);
    add(ggml_cpy(c, ggml_view_3d(c, columns, 3, 64, 2, columns->nb[1], columns->nb[2], 5 * sizeof(float)), slots), TIGHT);
    add(ggml_ssm_conv(c, columns, floats(4, 64, 1)), TIGHT);

    Tensor heads = floats(64, 4, 8), states = cached_states(64 * 64 * 4, &slots);
    Tensor both = ggml_rwkv_wkv6(c, heads, heads, heads, floats(64, 4, 1), heads, states);
    add(ggml_cpy(c, ggml_view_1d(c, both, ggml_nelements(slots), ggml_nbytes(heads)), slots), TIGHT);
    add(ggml_sqr(c, ggml_view_1d(c, both, ggml_nelements(heads), 0)), TIGHT);

    Tensor q = floats(64, 2, 19), k = ggml_l2_norm(c, floats(64, 2, 19), 1e-6f), gate = floats(1, 2, 19);
    add(ggml_gated_delta_net(c, q, k, floats(64, 2, 19), gate, ggml_sigmoid(c, gate), floats(64, 64, 2), 2), TIGHT);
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
        picked(row, ggml_argmax(c, row)),
        picked(row, ggml_argsort(c, row, GGML_SORT_ORDER_DESC)),
        ggml_tri(c, x, GGML_TRI_TYPE_LOWER),
        ggml_ssm_conv(c, x, floats(4, 64, 1)),
        ggml_conv_2d_direct(c, filter, x, 1, 1, 1, 1, 1, 1),
        ggml_cast(c, x, GGML_TYPE_F16),
        ggml_count_equal(c, ids(8, 8), ids(8, 8)),
        ggml_cross_entropy_loss(c, x, x),
        ggml_get_rows_back(c, floats(64, 4, 1), ids(4, 1), floats(64, 8, 1)),
        ggml_im2col(c, filter, x, 1, 1, 1, 1, 1, 1, true, GGML_TYPE_F16),
        ggml_exp(c, ggml_top_k_mask(c, floats(64, 4, 1), ids(8, 4), NULL, NULL, NULL)),
        ggml_dsv4_hc_pre(c, heads, floats(4, 8, 1)),
        ggml_dsv4_hc_comb(c, floats(24, 8, 1), floats(3, 1, 1), floats(24, 1, 1), 1e-6f, 4),
        ggml_opt_step_sgd(c, trained, floats(64, 1, 1), ggml_sigmoid(c, floats(2, 1, 1))),
        ggml_out_prod(c, x, x),
        ggml_pad(c, x, 1, 1, 0, 0),
        ggml_rwkv_wkv6(c, heads, heads, heads, floats(64, 4, 1), heads, floats(64 * 64 * 4, 1, 1)),
        ggml_repeat_back(c, x, floats(64, 1, 1)),
        ggml_rope(c, heads, ids(8, 1), 64, 0),
        ggml_rms_norm_back(c, floats(64, 64, 4), x, 1e-6f),
        ggml_cumsum(c, row),
        ggml_soft_max(c, x),
        ggml_soft_max_ext_back(c, x, x, 1, 0),
        ggml_gelu_erf(c, x),
        ggml_sin(c, ggml_sqr(c, x)),
        ggml_set_rows(c, floats(64, 8, 1), floats(64, 2, 1), ids(2, 1)),
        ggml_solve_tri(c, ggml_scale_bias(c, x, 0.01f, 1), x, true, true, false),
        ggml_sum_rows(c, x),
        ggml_timestep_embedding(c, floats(4, 1, 1), 64, 10000),
        ggml_sum(c, picked(row, ggml_top_k(c, row, 40))),
        ggml_cont(c, ggml_transpose(c, x)),
        ggml_upscale(c, x, 2, GGML_SCALE_MODE_BICUBIC),
        ggml_pool_2d(c, x, GGML_OP_POOL_AVG, 2, 2, 2, 2, 0, 0),
        ggml_pool_2d_back(c, floats(32, 32, 4), x, GGML_OP_POOL_MAX, 2, 2, 2, 2, 0, 0),
    };
    for (size_t i = 0; i < COUNT(nodes); i++) add(nodes[i], TIGHT);
    add(ggml_conv_2d_direct(c, ggml_new_tensor_4d(c, GGML_TYPE_F16, 2, 2, 4, 16), x, 1, 1, 0, 0, 1, 1), LOOSE);
    add(ggml_conv_2d_direct(c, ggml_new_tensor_4d(c, GGML_TYPE_F16, 3, 3, 32, 16), floats(16, 8, 32), 1, 1, 1, 1, 1, 1), LOOSE);
    add_recurrent_layers();
    Tensor transformed = ggml_mul_mat(c, floats(64, 64, 1), floats(64, 4, 1));
    ggml_mul_mat_set_hint(transformed, GGML_HINT_SRC0_IS_HADAMARD);
    add(transformed, TIGHT);
    add(ggml_mul_mat(c, of(GGML_TYPE_F16, 8192, 64, 1), floats(8192, 16, 1)), LOOSE);
    add(ggml_mul_mat_id(c, of(GGML_TYPE_F16, 64, 64, 8), floats(64, 1, 256), ids(2, 256)), LOOSE);
}

static bool has_kernels(enum ggml_type type) {
    return type == GGML_TYPE_F16 || (is_weight_type(type) && ggml_is_quantized(type));
}

// Indices count up to 3 again and again, so each is valid, and neighbours differ.
static void fill(Tensor ours, Tensor reference) {
    const int64_t count = ggml_nelements(ours);
    int32_t *indices = ours->type == GGML_TYPE_I32 ? malloc(ggml_nbytes(ours)) : NULL;
    for (int64_t i = 0; indices && i < count; i++) indices[i] = i % 4;
    void *bytes = indices ? (void *)indices : random_contents(ours, 1);
    ggml_backend_tensor_set(ours, bytes, 0, ggml_nbytes(ours));
    if (ours->type == reference->type)
        memcpy(reference->data, bytes, ggml_nbytes(ours));
    else
        ggml_get_type_traits(ours->type)->to_float(bytes, reference->data, count);
    free(bytes);
}

static bool is_right(Tensor ours, Tensor reference, double tolerance) {
    if (ours->type == GGML_TYPE_F32) return agree(ours, reference, tolerance);
    int64_t count;
    CHECK(ggml_nbytes(ours) == sizeof count);
    ggml_backend_tensor_get(ours, &count, 0, sizeof count);
    return count == *(int64_t *)reference->data;
}

static int wrong_nodes(bool is_checked) {
    struct ggml_context *contexts[SIDES];
    struct ggml_cgraph *graphs[SIDES];
    ggml_backend_buffer_t buffers[SIDES];
    for (side = 0; side < SIDES; side++) {
        c = contexts[side] = ggml_init((struct ggml_init_params){4096 * ggml_tensor_overhead(), NULL, true});
        graph = graphs[side] = ggml_new_graph(c);
        check_count = 0;
        for (enum ggml_type type = 0; type < GGML_TYPE_COUNT; type++) {
            if (has_kernels(type)) add_kernels_of(type);
        }
        add_the_other_kernels();
        CHECK((buffers[side] = ggml_backend_alloc_ctx_tensors(c, backends[side])));
    }
    Tensor ours = ggml_get_first_tensor(contexts[DEVICE]), reference = ggml_get_first_tensor(contexts[CPU]);
    for (; ours; ours = ggml_get_next_tensor(contexts[DEVICE], ours), reference = ggml_get_next_tensor(c, reference)) {
        if (is_checked && ours->op == GGML_OP_NONE) fill(ours, reference);
    }
    for (side = 0; side < (is_checked ? SIDES : 1); side++)
        CHECK(ggml_backend_graph_compute(backends[side], graphs[side]) == GGML_STATUS_SUCCESS);

    int wrong = 0;
    for (int i = 0; is_checked && i < check_count; i++) {
        Tensor node = checks[i].results[DEVICE];
        if (is_right(node, checks[i].results[CPU], checks[i].tolerance)) continue;
        printf("node %d, %s of %s, is wrong\n", i, ggml_op_desc(node), ggml_type_name((node->src[0] ?: node)->type));
        wrong++;
    }
    for (side = 0; side < SIDES; side++) {
        ggml_backend_buffer_free(buffers[side]);
        ggml_free(contexts[side]);
    }
    return wrong;
}

// Layers bring the kernels that only fusions use.
static bool is_layer_right(enum ggml_type type, int tokens, bool is_checked) {
    Layer layers[SIDES];
    for (side = 0; side < SIDES; side++) {
        random_state = type;
        layers[side] = new_layer(backends[side], (Form){type, type, tokens, 256, .head_norms = true, .experts = tokens == 1});
        allocate_layer(&layers[side]);
        set_tokens(&layers[side]);
        CHECK(ggml_backend_graph_compute(backends[side], layers[side].graph) == GGML_STATUS_SUCCESS);
    }
    const bool agrees = !is_checked || agree(layers[DEVICE].output, layers[CPU].output, LOOSE);
    if (!agrees) printf("a layer in %s is wrong\n", ggml_type_name(type));
    for (side = 0; side < SIDES; side++) free_layer(&layers[side]);
    return agrees;
}

int main(int argc, char **argv) {
    const bool is_checked = argc == 1;
    CHECK(is_checked || strcmp(argv[1], "unchecked") == 0);
    pools_blocks = true;
    ggml_backend_load_all();
    CHECK((backends[DEVICE] = ggml_backend_init_by_name("SYCL0", NULL)));
    CHECK((backends[CPU] = ggml_backend_init_by_name("CPU", NULL)));
    int wrong = wrong_nodes(is_checked);
    for (enum ggml_type type = 0; type < GGML_TYPE_COUNT; type++)
        wrong += has_kernels(type) && !is_layer_right(type, 1, is_checked);
    wrong += !is_layer_right(GGML_TYPE_Q4_K, 5, is_checked);
    for (side = 0; side < SIDES; side++) ggml_backend_free(backends[side]);
    if (is_checked) printf("%d nodes checked, and %d nodes or layers wrong\n", check_count, wrong);
    return wrong != 0;
}
