// Prints one model-sized case of each op but matmuls and attention, as `test-backend-ops --test-file` reads them.
#include "ggml.h"

#include <inttypes.h>
#include <stdio.h>

// A batch of a prompt in an 8B model. It is long enough for kernels to outweigh their launches.
enum { TOKENS = 2048, WIDTH = 4096, HEAD = 128, HEADS = 32, VOCABULARY = 128256 };

static struct ggml_context *c;

static struct ggml_tensor *tensor(enum ggml_type type, const int64_t *sizes) {
    return ggml_new_tensor(c, type, 4, sizes);
}

#define TENSOR(type, ...) tensor(GGML_TYPE_##type, (int64_t[]){__VA_ARGS__, 1, 1, 1})
#define F32(...) TENSOR(F32, __VA_ARGS__)
#define F16(...) TENSOR(F16, __VA_ARGS__)
#define I32(...) TENSOR(I32, __VA_ARGS__)
#define STATES F32(WIDTH, TOKENS)
#define SCORES F32(TOKENS, 128, HEADS)
// Of a diffusion model.
#define IMAGE F32(128, 128, 320)

static void print_shape(const struct ggml_tensor *t) {
    printf(" %d", t->type);
    for (int d = 0; d < 4; d++) printf(" %" PRId64, t->ne[d]);
}

static void print_named(const char *remark, const struct ggml_tensor *node) {
    printf("%d", node->op);
    print_shape(node);
    printf(" %zu", sizeof node->op_params / sizeof *node->op_params);
    for (size_t i = 0; i < sizeof node->op_params / sizeof *node->op_params; i++) printf(" %d", node->op_params[i]);
    int sources = 0;
    while (node->src[sources]) sources++;
    printf(" %d", sources);
    for (int i = 0; i < sources; i++) {
        print_shape(node->src[i]);
        for (int d = 0; d < 4; d++) printf(" %zu", node->src[i]->nb[d]);
    }
    printf(" %s%s\n", ggml_op_desc(node), remark);
}

static void print(const struct ggml_tensor *node) { print_named("", node); }

static void element_wise(void) {
    struct ggml_tensor *(*const unary[])(struct ggml_context *, struct ggml_tensor *) = {ggml_sqr, ggml_sqrt, ggml_log,
                                                                                         ggml_sin, ggml_cos};
    for (size_t i = 0; i < sizeof unary / sizeof *unary; i++) print(unary[i](c, STATES));
    for (enum ggml_unary_op op = 0; op < GGML_UNARY_OP_COUNT; op++)
        print(op == GGML_UNARY_OP_XIELU ? ggml_xielu(c, STATES, 0.8f, 0.8f, 0.5f, -1e-6f) : ggml_unary(c, STATES, op));
    for (enum ggml_glu_op op = 0; op < GGML_GLU_OP_SWIGLU_OAI; op++) print(ggml_glu_split(c, STATES, STATES, op));
    print(ggml_geglu_erf_split(c, STATES, STATES));
    print(ggml_geglu_quick_split(c, STATES, STATES));
    print(ggml_swiglu_oai(c, STATES, STATES, 1.702f, 7));
    print(ggml_swiglu_clamp(c, STATES, STATES, 7));
    print(ggml_add(c, STATES, STATES));
    print(ggml_add1(c, STATES, F32(1)));
    print(ggml_sub(c, STATES, STATES));
    print(ggml_mul(c, STATES, F32(WIDTH)));
    print(ggml_div(c, STATES, F32(1, TOKENS)));
    print(ggml_add_id(c, F32(2880, 4, TOKENS), F32(2880, 32), I32(4, TOKENS)));
    print(ggml_scale(c, STATES, 0.5f));
    print(ggml_clamp(c, STATES, -0.5f, 0.5f));
    print(ggml_leaky_relu(c, STATES, 0.1f, false));
    print(ggml_fill(c, STATES, 1));
    print(ggml_arange(c, 0, VOCABULARY, 1));
    print(ggml_tri(c, F32(64, 64, TOKENS / 64, HEADS), GGML_TRI_TYPE_LOWER));
    print(ggml_diag(c, F32(64, 1, TOKENS / 64, HEADS)));
    print(ggml_diag_mask_inf(c, SCORES, 1024));
    print(ggml_diag_mask_zero(c, SCORES, 1024));
}

static void by_row(void) {
    print(ggml_norm(c, STATES, 1e-5f));
    print(ggml_rms_norm(c, STATES, 1e-5f));
    print(ggml_l2_norm(c, F32(HEAD, HEADS, TOKENS), 1e-6f));
    print(ggml_group_norm(c, IMAGE, 32, 1e-6f));
    print(ggml_soft_max_ext(c, SCORES, F16(TOKENS, 128), 0.1f, 0));
    print(ggml_rope_ext(c, F32(HEAD, HEADS, TOKENS), I32(TOKENS), NULL, HEAD, GGML_ROPE_TYPE_NEOX, 0,
                        5e5f, 1, 0, 1, 0, 0));
    print(ggml_sum(c, STATES));
    print(ggml_sum_rows(c, STATES));
    print(ggml_mean(c, STATES));
    print(ggml_cumsum(c, F32(VOCABULARY)));
    print(ggml_argmax(c, F32(VOCABULARY)));
    print(ggml_argsort(c, F32(VOCABULARY), GGML_SORT_ORDER_DESC));
    print_named(":experts", ggml_argsort(c, F32(128, TOKENS), GGML_SORT_ORDER_DESC));
    print(ggml_top_k(c, F32(VOCABULARY), 40));
    print(ggml_solve_tri(c, F32(64, 64, TOKENS / 64, HEADS), F32(64, 64, TOKENS / 64, HEADS), true, true, false));
}

static void recurrent_and_sparse(void) {
    enum { STEPS = 512 };
#define BY_HEAD(size) F32(size, WIDTH / (size), STEPS)
    print(ggml_ssm_conv(c, F32(TOKENS + 3, 2 * WIDTH), F32(4, 2 * WIDTH)));
    print(ggml_ssm_scan(c, F32(128, 64, 64), BY_HEAD(64), F32(64, STEPS), F32(1, 64), F32(128, 1, STEPS),
                        F32(128, 1, STEPS), I32(1), 1));
    for (int steps = STEPS; steps; steps /= STEPS)
        print_named(steps == 1 ? ":decode" : "",
                    ggml_gated_delta_net(c, F32(HEAD, 16, steps), F32(HEAD, 16, steps), F32(HEAD, HEADS, steps),
                                         F32(1, HEADS, steps), F32(1, HEADS, steps), F32(HEAD, HEAD, HEADS), 1));
    print(ggml_gated_linear_attn(c, BY_HEAD(64), BY_HEAD(64), BY_HEAD(64), BY_HEAD(64), F32(64 * WIDTH), 0.125f));
    print(ggml_rwkv_wkv6(c, BY_HEAD(64), BY_HEAD(64), BY_HEAD(64), F32(64, 64), BY_HEAD(64), F32(64 * WIDTH)));
    print(ggml_rwkv_wkv7(c, BY_HEAD(64), BY_HEAD(64), BY_HEAD(64), BY_HEAD(64), BY_HEAD(64), BY_HEAD(64),
                         F32(64 * WIDTH)));
    print(ggml_lightning_indexer(c, F32(HEAD, 64, STEPS), F16(HEAD, 1, 4096), F32(64, STEPS), F16(4096, STEPS)));
    print(ggml_dsv4_hc_comb(c, F32(24, TOKENS), F32(3), F32(24), 1e-6f, 20));
    print(ggml_dsv4_hc_pre(c, F32(WIDTH, 4, STEPS), F32(4, STEPS)));
    print(ggml_dsv4_hc_post(c, F32(WIDTH, STEPS), F32(WIDTH, 4, STEPS), F32(4, STEPS), F32(4, 4, STEPS)));
}

static void movement(void) {
    const size_t row = WIDTH * sizeof(float), matrix = row * TOKENS;
    print(ggml_get_rows(c, TENSOR(Q8_0, WIDTH, 4096), I32(TOKENS)));
    print(ggml_set_rows(c, F16(1024, 8192), F32(1024, TOKENS), TENSOR(I64, TOKENS)));
    print(ggml_cpy(c, STATES, F16(WIDTH, TOKENS)));
    print(ggml_dup(c, STATES));
    print(ggml_cont(c, ggml_permute(c, F32(HEAD, TOKENS, HEADS), 0, 2, 1, 3)));
    print_named(":transposed", ggml_cont(c, ggml_transpose(c, STATES)));
    print(ggml_concat(c, F32(3, WIDTH), ggml_transpose(c, STATES), 0));
    print(ggml_repeat(c, F32(HEAD, 1, 8, TOKENS), F32(HEAD, 4, 8, TOKENS)));
    print(ggml_acc(c, STATES, F32(WIDTH, 512), row, matrix, matrix, 64 * row));
    print(ggml_set(c, STATES, F32(WIDTH, 512), row, matrix, matrix, 64 * row));
    print(ggml_pad(c, IMAGE, 1, 1, 0, 0));
    print(ggml_pad_reflect_1d(c, F32(24000, 256), 3, 3));
    print(ggml_roll(c, STATES, 3, 5, 0, 0));
    print(ggml_win_part(c, F32(1280, 64, 64), 14));
    print(ggml_win_unpart(c, F32(1280, 14, 14, 25), 64, 64, 14));
    print(ggml_get_rel_pos(c, F16(64, 127), 64, 64));
    print(ggml_add_rel_pos(c, F32(196, 196, 300), F32(14, 14, 14, 300), F32(14, 14, 14, 300)));
}

static void images_and_audio(void) {
    print(ggml_im2col(c, F16(3, 3, 320, 320), F32(64, 64, 320), 1, 1, 1, 1, 1, 1, true, GGML_TYPE_F16));
    print(ggml_im2col_3d(c, F16(3, 3, 3, 96), F32(64, 64, 4, 96), 96, 1, 1, 1, 1, 1, 1, 1, 1, 1, GGML_TYPE_F16));
    print(ggml_col2im_1d(c, F32(16 * 256, TOKENS), 8, 256, 4));
    print(ggml_conv_2d_direct(c, F16(3, 3, 320, 320), F32(64, 64, 320), 1, 1, 1, 1, 1, 1));
    print(ggml_conv_3d_direct(c, F16(3, 3, 3, 96 * 96), F32(64, 64, 4, 96), 1, 1, 1, 1, 1, 1, 1, 1, 1, 96, 1, 96));
    print(ggml_conv_2d_dw_direct(c, F32(3, 3, 1, 320), IMAGE, 1, 1, 1, 1, 1, 1));
    print(ggml_conv_transpose_1d(c, F32(16, 256, 512), F32(256, 512), 8, 0, 1));
    print(ggml_conv_transpose_2d_p0(c, F16(2, 2, 64, 256), F32(64, 64, 256), 2));
    print(ggml_pool_1d(c, F32(3000, 1280), GGML_OP_POOL_AVG, 2, 2, 0));
    print(ggml_pool_2d(c, F32(64, 64, 1152), GGML_OP_POOL_AVG, 4, 4, 4, 4, 0, 0));
    print(ggml_upscale(c, F32(64, 64, 640), 2, GGML_SCALE_MODE_NEAREST));
    print(ggml_timestep_embedding(c, F32(2), 320, 10000));
}

static void training(void) {
    print(ggml_silu_back(c, STATES, STATES));
    print(ggml_rms_norm_back(c, STATES, STATES, 1e-5f));
    print(ggml_soft_max_ext_back(c, SCORES, SCORES, 0.1f, 0));
    print(ggml_rope_ext_back(c, F32(HEAD, HEADS, TOKENS), I32(TOKENS), NULL, HEAD, 0, 0, 5e5f, 1, 0, 1, 0, 0));
    print(ggml_repeat_back(c, F32(HEAD, 4, 8, TOKENS), F32(HEAD, 1, 8, TOKENS)));
    print(ggml_get_rows_back(c, F32(WIDTH, 512), I32(512), F32(WIDTH, 4096)));
    print(ggml_out_prod(c, F32(WIDTH, 512), F32(1024, 512)));
    print(ggml_im2col_back(c, F32(3 * 3 * 320, 64, 64), F32(3, 3, 320, 320), (int64_t[]){64, 64, 320, 1},
                           1, 1, 1, 1, 1, 1, true));
    print(ggml_pool_2d_back(c, F32(64, 64, 320), IMAGE, GGML_OP_POOL_MAX, 2, 2, 2, 2, 0, 0));
    print(ggml_cross_entropy_loss(c, F32(32000, 256), F32(32000, 256)));
    print(ggml_cross_entropy_loss_back(c, F32(1), F32(32000, 256), F32(32000, 256)));
    print(ggml_count_equal(c, I32(TOKENS), I32(TOKENS)));
    struct ggml_tensor *weights = STATES;
    ggml_set_param(weights);
    print(ggml_opt_step_adamw(c, weights, STATES, STATES, STATES, F32(7)));
    print(ggml_opt_step_sgd(c, weights, STATES, F32(2)));
}

int main(void) {
    c = ggml_init((struct ggml_init_params){.mem_size = 1024 * ggml_tensor_overhead(), .no_alloc = true});
    element_wise();
    by_row();
    recurrent_and_sparse();
    movement();
    images_and_audio();
    training();
}
