// Makes random nodes, gives SYCL0 their operands as random views, and compares with the CPU.
//
// usage: random_nodes SEED COUNT matmul|others
// `others` are the ops of which test-backend-ops has no case.
#include "copies.h"

typedef struct ggml_context *Context;
typedef struct ggml_tensor *Tensor;

#define ONE_OF(...) ((const int[]){__VA_ARGS__})[below(COUNT(((const int[]){__VA_ARGS__})))]

static ggml_backend_t device, cpu;

static int between(int least, int most) { return least + below(most - least + 1); }

static Tensor floats(Context c, int64_t x, int64_t y, int64_t z, int64_t w) {
    return ggml_new_tensor_4d(c, GGML_TYPE_F32, x, y, z, w);
}

// Floats come as often as all quantized types together.
static enum ggml_type random_weight_type(void) {
    if (below(2)) return ONE_OF(GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16);
    enum ggml_type type;
    do type = below(GGML_TYPE_COUNT);
    while (!is_weight_type(type));
    return type;
}

// The sizes lie on both sides of where kernels and tiles change. With few results, the error would vary too much.
static Tensor matmul(Context c) {
    const enum ggml_type type = random_weight_type();
    const int block = ggml_blck_size(type), blocks = between(1, block > 1 ? 768 / block : 300);
    const int length = block == 1 && below(2) ? GGML_PAD(blocks, 8) : blocks * block;
    const int rows = ONE_OF(between(1, 15), 16 * between(1, 3), between(17, 140));
    const int columns = ONE_OF(1, between(2, 8), between(9, 33), between(34, 140));
    const int inner = between(1, 3), outer = between(1, 3);
    const int input_inner = inner * between(1, 3), input_outer = outer * between(1, 2);
    if (rows * columns * input_inner * input_outer < 32) return matmul(c);
    const enum ggml_type input_type =
        ONE_OF(GGML_TYPE_F32, GGML_TYPE_F32, GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16);
    return ggml_mul_mat(c, ggml_new_tensor_4d(c, type, length, rows, inner, outer),
                        ggml_new_tensor_4d(c, input_type, length, columns, input_inner, input_outer));
}

static Tensor other(Context c, int turn) {
    const int channels = between(1, 9), width = between(7, 20), height = between(7, 20), images = between(1, 3);
    const int across = between(1, 3), down = between(1, 3), side = between(1, 8);
    const int s0 = between(1, 3), s1 = between(1, 3), p0 = below(across), p1 = below(down);
    switch (turn % 6) {
    case 0:
        return ggml_win_part(c, floats(c, channels, width, height, 1), side);
    case 1: {
        const int windows = (width + side - 1) / side * ((height + side - 1) / side);
        return ggml_win_unpart(c, floats(c, channels, side, side, windows), width, height, side);
    }
    case 2:
        return ggml_get_rel_pos(c, ggml_new_tensor_2d(c, GGML_TYPE_F16, width, 2 * side - 1), side, side);
    case 3:
        return ggml_add_rel_pos(c, floats(c, side * side, width * height, images, 1),
                                floats(c, side, width, height, images), floats(c, side, width, height, images));
    case 4: {
        const int d0 = between(1, 2), d1 = between(1, 2);
        const bool is_2d = below(3);
        Tensor filter = is_2d ? floats(c, across, down, channels, 1) : floats(c, across, channels, 1, 1);
        Tensor image = is_2d ? floats(c, width, height, channels, images) : floats(c, width, channels, images, 1);
        Tensor patches = ggml_im2col(c, filter, image, s0, s1, p0, p1 * is_2d, d0, d1, is_2d, GGML_TYPE_F32);
        return ggml_im2col_back(c, ggml_dup_tensor(c, patches), filter, image->ne, s0, s1, p0, p1 * is_2d, d0, d1,
                                is_2d);
    }
    default: {
        const enum ggml_op_pool kind = ONE_OF(GGML_OP_POOL_MAX, GGML_OP_POOL_AVG);
        Tensor image = floats(c, width, height, channels, images);
        Tensor pooled = ggml_pool_2d(c, image, kind, across, down, s0, s1, p0, p1);
        return ggml_pool_2d_back(c, ggml_dup_tensor(c, pooled), image, kind, across, down, s0, s1, p0, p1);
    }
    }
}

// Prints the op, how many operands were views, and the operands' types and shapes.
static void check(Context c, Tensor node) {
    const bool is_matmul = node->op == GGML_OP_MUL_MAT;
    struct ggml_cgraph *graph = ggml_new_graph(c);
    Tensor result = ggml_cast(c, node, GGML_TYPE_F32);
    ggml_build_forward_expand(graph, result);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(c, device);
    CHECK(buffer && ggml_backend_supports_op(device, node));
    printf("%s", ggml_op_desc(node));
    for (Tensor *source = node->src; *source; source++) {
        const int64_t *size = (*source)->ne;
        printf(" %s[%ld,%ld,%ld,%ld]", ggml_type_name((*source)->type), size[0], size[1], size[2], size[3]);
        char *bytes = random_contents(*source, 1);
        ggml_backend_tensor_set(*source, bytes, 0, ggml_nbytes(*source));
        free(bytes);
    }
    fflush(stdout);

    struct ggml_backend_graph_copy copy = ggml_backend_graph_copy(cpu, graph);
    Tensor reference = ggml_graph_node(copy.graph, 1);
    CHECK((is_matmul ? compute_on_copies : compute_node)(ggml_backend_graph_compute, cpu, reference->src[0]) == 0);
    CHECK(compute_node(ggml_backend_graph_compute, cpu, reference) == 0);

    // Weights that stay whole are reordered. A matmul must take any view, so the first that are tried must be accepted.
    const ViewOptions options = {.kept = is_matmul ? ONE_OF(0, 0, 1, 2) : 0};
    const int moved = compute_on_views(ggml_backend_graph_compute, device, node, options);
    CHECK(!is_matmul || moved == (options.kept ? 1 : 2));
    CHECK(compute_node(ggml_backend_graph_compute, device, result) == 0);
    CHECK(agree(result, reference, is_matmul ? 5e-4 : 1e-7));
    printf(": passed with %d views\n", moved);
    ggml_backend_graph_copy_free(copy);
    ggml_backend_buffer_free(buffer);
}

int main(int argc, char **argv) {
    CHECK(argc == 4 && (!strcmp(argv[3], "matmul") || !strcmp(argv[3], "others")));
    ggml_backend_load_all();
    CHECK((device = ggml_backend_init_by_name("SYCL0", NULL)) && (cpu = ggml_backend_init_by_name("CPU", NULL)));
    random_state = strtoull(argv[1], NULL, 10);
    for (int turn = 0; turn < atoi(argv[2]); turn++) {
        Context c = new_context();
        check(c, strcmp(argv[3], "matmul") ? other(c, turn) : matmul(c));
        ggml_free(c);
    }
    ggml_backend_free(device);
    ggml_backend_free(cpu);
}
