// Runs one op with random inputs, for `scripts/kernel-report` and `scripts/bench attention`. Nothing is checked.
//
// usage: one_op mul_mat|mul_mat_id|flash_attn|delta_net|conv TYPE [NAME=SIZE...] [device=SYCL0] [timed=COPIES]
//
// With `timed`, it goes on to run graphs that have the op so many times, and prints the op's median time in µs.
#include "check.h"

#include <err.h>
#include <math.h>

typedef struct ggml_tensor *Tensor;

static char **settings;
static int settings_used, window;

static const char *setting(const char *name, const char *otherwise) {
    for (char **each = settings; *each; each++) {
        if (strncmp(*each, name, strlen(name)) != 0 || (*each)[strlen(name)] != '=') continue;
        settings_used++;
        return *each + strlen(name) + 1;
    }
    return otherwise;
}

static int size(const char *name, int otherwise) {
    const char *text = setting(name, NULL);
    if (!text) return otherwise;
    char *end;
    const long value = strtol(text, &end, 10);
    if (*end || value <= 0 || value > INT32_MAX) errx(2, "%s=%s is not a size", name, text);
    return value;
}

static int row_length(enum ggml_type type, const char *name, int otherwise) {
    const int length = size(name, otherwise);
    if (length % ggml_blck_size(type)) errx(2, "%s must be a multiple of %d", name, (int)ggml_blck_size(type));
    return length;
}

// The sizes that are not given are an 8B model's, or for experts those of Qwen3-30B-A3B.
static Tensor mul_mat(struct ggml_context *c, enum ggml_type type) {
    const int k = row_length(type, "k", 4096);
    Tensor weights = ggml_new_tensor_2d(c, type, k, size("rows", 14336));
    return ggml_mul_mat(c, weights, ggml_new_tensor_2d(c, GGML_TYPE_F32, k, size("columns", 1)));
}

static Tensor mul_mat_id(struct ggml_context *c, enum ggml_type type) {
    const int k = row_length(type, "k", 2048), tokens = size("columns", 1);
    Tensor experts = ggml_new_tensor_3d(c, type, k, size("rows", 768), size("experts", 128));
    Tensor ids = ggml_new_tensor_2d(c, GGML_TYPE_I32, size("used", 8), tokens);
    if (ids->ne[0] > experts->ne[2]) errx(2, "more experts are used than there are");
    return ggml_mul_mat_id(c, experts, ggml_new_tensor_3d(c, GGML_TYPE_F32, k, 1, tokens), ids);
}

// The tensors are laid out as in llama.cpp, where a position's heads lie side by side.
static Tensor flash_attn(struct ggml_context *c, enum ggml_type type) {
    const int head = row_length(type, "head", 128), heads = size("heads", 32), kv_heads = size("kv_heads", 8);
    const int keys = size("keys", 8192), tokens = size("tokens", 1);
    const int latent = row_length(type, "latent", 0);
    window = size("window", keys);
    if (latent > head) errx(2, "latent must be at most head");
    if (heads % kv_heads || tokens > keys) errx(2, "kv_heads must divide heads, and tokens be at most keys");
    Tensor q = ggml_permute(c, ggml_new_tensor_3d(c, GGML_TYPE_F32, head, heads, tokens), 0, 2, 1, 3);
    Tensor k = ggml_permute(c, ggml_new_tensor_3d(c, type, head, kv_heads, keys), 0, 2, 1, 3);
    Tensor v = latent ? ggml_view_3d(c, k, latent, keys, kv_heads, k->nb[1], k->nb[2], 0)
                      : ggml_permute(c, ggml_new_tensor_3d(c, type, head, kv_heads, keys), 0, 2, 1, 3);
    Tensor mask = ggml_set_name(ggml_new_tensor_2d(c, GGML_TYPE_F16, keys, tokens), "mask");
    return ggml_flash_attn_ext(c, q, k, v, mask, 1 / sqrtf(head), 0, 0);
}

// The sizes that are not given are Qwen3.5's.
static Tensor delta_net(struct ggml_context *c, enum ggml_type type) {
    const int head = size("head", 128), heads = size("heads", 32), qk_heads = size("qk_heads", 16);
    const int tokens = size("tokens", 1);
    if (type != GGML_TYPE_F32 || heads % qk_heads) errx(2, "the type must be f32, and qk_heads divide heads");
    Tensor qk[2], gates[2];
    for (int i = 0; i < 2; i++) {
        qk[i] = ggml_l2_norm(c, ggml_new_tensor_3d(c, type, head, qk_heads, tokens), 1e-6f);
        gates[i] = ggml_new_tensor_3d(c, type, 1, heads, tokens);
    }
    Tensor v = ggml_new_tensor_3d(c, type, head, heads, tokens), state = ggml_new_tensor_3d(c, type, head, head, heads);
    return ggml_gated_delta_net(c, qk[0], qk[1], v, gates[0], gates[1], state, 1);
}

// IM2COL and its matmul, as stable-diffusion.cpp has them. The sizes that are not given are of an image decoder's.
static Tensor conv(struct ggml_context *c, enum ggml_type type) {
    const int side = size("side", 256), channels = size("channels", 256), window = size("window", 3);
    Tensor filters = ggml_new_tensor_4d(c, type, window, window, channels, size("filters", channels));
    Tensor image = ggml_new_tensor_3d(c, GGML_TYPE_F32, side, side, channels);
    // The sources of a graph's last node stay stored, so the CONT that follows the matmul is kept.
    return ggml_conv_2d(c, filters, image, 1, 1, window / 2, window / 2, 1, 1);
}

// The tokens are the last of the keys, and each sees a window of those up to itself.
static char *causal_mask(Tensor mask) {
    ggml_fp16_t *values = malloc(ggml_nbytes(mask));
    for (int64_t i = 0; i < ggml_nelements(mask); i++) {
        const int64_t age = mask->ne[0] - mask->ne[1] + i / mask->ne[0] - i % mask->ne[0];
        const bool is_visible = age >= 0 && age < window;
        values[i] = ggml_fp32_to_fp16(is_visible ? 0 : -INFINITY);
    }
    return (char *)values;
}

// Each token gets a run of neighbouring experts, from a random one on.
static char *expert_ids(Tensor ids, int experts) {
    int32_t *values = malloc(ggml_nbytes(ids));
    for (int64_t i = 0; i < ggml_nelements(ids); i++)
        values[i] = i % ids->ne[0] ? (values[i - 1] + 1) % experts : (int32_t)below(experts);
    return (char *)values;
}

static int ascending(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

// Copies of the op in one graph hide the cost of starting a graph and of waiting for it.
static double median_microseconds(ggml_backend_t backend, struct ggml_cgraph *graph, Tensor op, int copies) {
    if (copies - 1 > ggml_graph_size(graph) - ggml_graph_n_nodes(graph)) errx(2, "a graph cannot hold %d copies", copies);
    for (int i = 1; i < copies; i++) ggml_graph_add_node(graph, op);
    int64_t times[9];
    for (size_t i = 0; i < COUNT(times); i++) {
        const int64_t start = ggml_time_us();
        CHECK(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS);
        times[i] = ggml_time_us() - start;
    }
    qsort(times, COUNT(times), sizeof *times, ascending);
    return (double)times[COUNT(times) / 2] / copies;
}

int main(int argc, char **argv) {
    CHECK(argc > 2);
    pools_blocks = true;
    ggml_backend_load_all();
    settings = argv + 3;
    const char *device = setting("device", "SYCL0");
    ggml_backend_t backend = ggml_backend_init_by_name(device, NULL);
    if (!backend) errx(1, "there is no %s", device);
    const int timed_copies = size("timed", 0);
    const enum ggml_type type = type_named(argv[2]);
    struct ggml_context *c = new_context();
    Tensor result = !strcmp(argv[1], "mul_mat")      ? mul_mat(c, type)
                    : !strcmp(argv[1], "mul_mat_id") ? mul_mat_id(c, type)
                    : !strcmp(argv[1], "delta_net")  ? delta_net(c, type)
                    : !strcmp(argv[1], "conv")       ? conv(c, type)
                                                     : flash_attn(c, type);
    if (settings_used != argc - 3) errx(2, "%s does not have all of these sizes", argv[1]);
    if (!ggml_backend_supports_op(backend, result)) errx(2, "%s declines this op", device);

    struct ggml_cgraph *graph = ggml_new_graph(c);
    ggml_build_forward_expand(graph, result);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(c, backend);
    CHECK(buffer);
    if (result->op != GGML_OP_FLASH_ATTN_EXT) ggml_backend_buffer_set_usage(buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    for (Tensor t = ggml_get_first_tensor(c); t; t = ggml_get_next_tensor(c, t)) {
        if (t->op != GGML_OP_NONE) continue;
        char *bytes = t->type == GGML_TYPE_I32     ? expert_ids(t, result->src[0]->ne[2])
                      : !strcmp(t->name, "mask") ? causal_mask(t)
                                                 : random_contents(t, 1);
        ggml_backend_tensor_set(t, bytes, 0, ggml_nbytes(t));
        free(bytes);
    }
    CHECK(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS);
    if (timed_copies) printf("%.1f\n", median_microseconds(backend, graph, result, timed_copies));
    ggml_backend_buffer_free(buffer);
    ggml_free(c);
    ggml_backend_free(backend);
}
