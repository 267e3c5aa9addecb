// Runs convolutions as hosts write them, each with a bias and an activation, and compares the results with the CPU's.
// ggml's allocator makes the results share addresses. It prints a line for each, in the order of their graphs.
//
// usage: convolutions im2col|direct|large
#include "check.h"

typedef struct ggml_tensor *Tensor;

// The arrays are across, down and in depth, and have ones beyond `dimensions`.
typedef struct {
    const char *name;
    int dimensions, image[3], window[3], stride[3], padding[3], dilation[3], channels, filters, images;
} Case;

static const Case CASES[] = {
    {"lines of whole tiles", 2, {32, 5, 1}, {3, 3, 1}, {1, 1, 1}, {1, 1}, {1, 1, 1}, 64, 40, 1},
    {"tiles that span lines and images", 2, {11, 7, 1}, {3, 3, 1}, {1, 1, 1}, {1, 1}, {1, 1, 1}, 32, 17, 3},
    {"a stride", 2, {33, 12, 1}, {3, 3, 1}, {2, 2, 1}, {0, 1}, {1, 1, 1}, 96, 16, 2},
    {"a dilation, and more padding than pixels", 2, {14, 3, 1}, {2, 5, 1}, {1, 1, 1}, {3, 7}, {4, 2, 1}, 32, 24, 1},
    {"so few patches that K is split", 2, {8, 8, 1}, {3, 3, 1}, {1, 1, 1}, {1, 1}, {1, 1, 1}, 256, 16, 1},
    {"one signal", 1, {75, 1, 1}, {3, 1, 1}, {1, 1, 1}, {1}, {1, 1, 1}, 128, 32, 1},
    {"two signals", 1, {150, 1, 1}, {7, 1, 1}, {2, 1, 1}, {3}, {1, 1, 1}, 32, 16, 2},
    {"a volume", 3, {16, 7, 4}, {3, 3, 3}, {1, 1, 2}, {1, 1, 1}, {1, 1, 1}, 32, 16, 2},
    {"written out: few channels", 2, {16, 8, 1}, {3, 3, 1}, {1, 1, 1}, {1, 1}, {1, 1, 1}, 8, 16, 1},
    {"written out: patches that do not overlap", 2, {32, 16, 1}, {2, 2, 1}, {2, 2, 1}, {0}, {1, 1, 1}, 32, 16, 1},
};

// Scratch cannot hold its copy at once.
static const Case LARGE = {"a large image", 2, {752, 701, 1}, {3, 3, 1}, {1, 1, 1}, {1, 1}, {1, 1, 1}, 32, 16, 1};

static Tensor convolved(struct ggml_context *c, struct ggml_context *weights, Case k, bool is_direct) {
    const int *w = k.window, *x = k.image, *s = k.stride, *p = k.padding, *d = k.dilation;
    const bool is_volume = k.dimensions == 3;
    Tensor filter = is_volume ? ggml_new_tensor_4d(weights, GGML_TYPE_F16, w[0], w[1], w[2], k.channels * k.filters)
                              : ggml_new_tensor_4d(weights, GGML_TYPE_F16, w[0], w[1], k.channels, k.filters);
    Tensor image = is_volume ? ggml_new_tensor_4d(weights, GGML_TYPE_F32, x[0], x[1], x[2], k.channels * k.images)
                             : ggml_new_tensor_4d(weights, GGML_TYPE_F32, x[0], x[1], k.channels, k.images);
    // As a result of the graph, the image gives up its bytes once IM2COL has read it.
    image = ggml_tanh(c, image);
    if (is_volume && is_direct)
        return ggml_conv_3d_direct(c, filter, image, s[0], s[1], s[2], p[0], p[1], p[2], d[0], d[1], d[2], k.channels,
                                   k.images, k.filters);
    if (is_volume) return ggml_conv_3d(c, filter, image, k.channels, s[0], s[1], s[2], p[0], p[1], p[2], d[0], d[1], d[2]);
    if (is_direct) return ggml_conv_2d_direct(c, filter, image, s[0], s[1], p[0], p[1], d[0], d[1]);
    if (k.dimensions == 2) return ggml_conv_2d(c, filter, image, s[0], s[1], p[0], p[1], d[0], d[1]);
    filter = ggml_reshape_3d(c, filter, w[0], k.channels, k.filters);
    return ggml_conv_1d(c, filter, ggml_reshape_3d(c, image, x[0], k.channels, k.images), s[0], p[0], d[0]);
}

typedef struct {
    struct ggml_context *weights, *c;
    ggml_backend_buffer_t buffer;
    ggml_gallocr_t allocator;
    Tensor result;
} Computed;

static Computed computed_on(ggml_backend_t backend, Case shape, bool is_direct) {
    struct ggml_context *weights = new_context(), *c = new_context();
    Tensor result = convolved(c, weights, shape, is_direct);
    Tensor bias = ggml_new_tensor_4d(weights, GGML_TYPE_F32, 1, 1, result->ne[2], result->ne[3]);
    // The sources of a graph's last node stay stored, so one more node stands for the rest of the model.
    result = ggml_neg(c, ggml_silu_inplace(c, ggml_add_inplace(c, result, bias)));
    struct ggml_cgraph *graph = ggml_new_graph(c);
    ggml_build_forward_expand(graph, result);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(weights, backend);
    ggml_gallocr_t allocator = ggml_gallocr_new(ggml_backend_get_default_buffer_type(backend));
    CHECK(buffer && ggml_gallocr_alloc_graph(allocator, graph));

    random_state = 0;
    for (Tensor tensor = ggml_get_first_tensor(weights); tensor; tensor = ggml_get_next_tensor(weights, tensor)) {
        char *bytes = random_contents(tensor, 1);
        ggml_backend_tensor_set(tensor, bytes, 0, ggml_nbytes(tensor));
        free(bytes);
    }
    CHECK(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS);
    return (Computed){weights, c, buffer, allocator, result};
}

static void compare(ggml_backend_t backends[2], Case shape, bool is_direct) {
    puts(shape.name);
    fflush(stdout);
    const Computed both[] = {computed_on(backends[0], shape, is_direct), computed_on(backends[1], shape, is_direct)};
    CHECK(agree(both[0].result, both[1].result, 1e-6));
    for (size_t i = 0; i < COUNT(both); i++) {
        ggml_gallocr_free(both[i].allocator);
        ggml_backend_buffer_free(both[i].buffer);
        ggml_free(both[i].c);
        ggml_free(both[i].weights);
    }
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    ggml_backend_load_all();
    ggml_backend_t backends[] = {ggml_backend_init_by_name("SYCL0", NULL), ggml_backend_init_by_name("CPU", NULL)};
    CHECK(backends[0] && backends[1]);
    if (!strcmp(argv[1], "large")) compare(backends, LARGE, true);
    else
        for (size_t i = 0; i < COUNT(CASES); i++) compare(backends, CASES[i], !strcmp(argv[1], "direct"));
    for (size_t i = 0; i < COUNT(backends); i++) ggml_backend_free(backends[i]);
}
