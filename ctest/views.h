// Computes a node with its operands moved into randomly strided views, in buffers whose other bytes are poison.
#pragma once

#include "check.h"

enum { POISON = 0xff, MAX_ATTEMPTS = 12, MAX_ROUNDS = 16 };

typedef enum ggml_status Compute(ggml_backend_t, struct ggml_cgraph *);

static inline bool only_names_bytes(const struct ggml_tensor *node) {
    const enum ggml_op op = node->op;
    return op == GGML_OP_NONE || op == GGML_OP_VIEW || op == GGML_OP_RESHAPE || op == GGML_OP_PERMUTE ||
           op == GGML_OP_TRANSPOSE || ggml_is_empty(node);
}

// Copies blocks between two layouts of one shape.
static inline void move_blocks(char *to, const size_t *to_strides, const char *from, const struct ggml_tensor *like) {
    const int64_t blocks = like->ne[0] / ggml_blck_size(like->type);
    const size_t size = ggml_type_size(like->type);
    for (int64_t row = 0; row < ggml_nrows(like); row++) {
        const int64_t y = row % like->ne[1], z = row / like->ne[1] % like->ne[2], w = row / like->ne[1] / like->ne[2];
        for (int64_t x = 0; x < blocks; x++)
            memcpy(to + x * to_strides[0] + y * to_strides[1] + z * to_strides[2] + w * to_strides[3],
                   from + x * like->nb[0] + y * like->nb[1] + z * like->nb[2] + w * like->nb[3], size);
    }
}

static inline enum ggml_status compute_node(Compute *compute, ggml_backend_t backend, struct ggml_tensor *node) {
    struct ggml_context *context = new_context();
    struct ggml_cgraph *graph = ggml_new_graph(context);
    ggml_graph_add_node(graph, node);
    const enum ggml_status status = compute(backend, graph);
    ggml_free(context);
    return status;
}

// Half of the views keep the alignment that vectorized loads need.
static inline void randomize_layout(struct ggml_tensor *view) {
    enum { OFFSET, CONTIGUOUS_ROWS, ANYTHING } freedom = below(ggml_is_quantized(view->type) ? 2 : 3);
    const size_t block = ggml_type_size(view->type), gap = block * (below(2) ? 16 : 1);
    const int first_moved = freedom == ANYTHING ? 0 : 1;
    int order[4] = {0, 1, 2, 3};
    for (int d = 3; freedom != OFFSET && d > first_moved; d--) {
        const int other = first_moved + below(d + 1 - first_moved), moved = order[other];
        order[other] = order[d], order[d] = moved;
    }
    size_t stride = block * (freedom == ANYTHING ? 1 + below(2) : 1);
    for (int i = 0; i < 4; i++) {
        view->nb[order[i]] = stride;
        stride *= view->ne[order[i]] / (order[i] ? 1 : ggml_blck_size(view->type));
        if (freedom != OFFSET) stride += gap * below(2);
    }
    view->view_offs = gap * below(3);
}

// An operand on the device, and an image of its bytes on the host. The image is cut into slabs, which lie `spacing`
// apart on the device. Only a far view has several: one for each index of its outermost dimension.
typedef struct {
    struct ggml_tensor *original, view, storage;
    size_t image_strides[4], slabs, slab_bytes, spacing;
    char *image;
} Moved;

static inline void make_random_view(Moved *moved, struct ggml_tensor *source, bool far) {
    struct ggml_tensor *view = &moved->view;
    *moved = (Moved){.original = source, .view = {.type = source->type, .op = GGML_OP_VIEW}, .slabs = 1};
    memcpy(view->ne, source->ne, sizeof source->ne);
    randomize_layout(view);
    memcpy(moved->image_strides, view->nb, sizeof view->nb);
    moved->slab_bytes = view->view_offs + ggml_nbytes(view) + 64;

    int outer = 0;
    for (int d = 1; d < 4; d++) {
        if (view->ne[d] > 1 && (view->ne[outer] == 1 || view->nb[d] > view->nb[outer])) outer = d;
    }
    if (!far || outer == 0) return;
    const size_t alignment = 16 * ggml_type_size(view->type);
    moved->slabs = view->ne[outer];
    moved->slab_bytes = moved->image_strides[outer] = view->view_offs + view->nb[outer];
    moved->spacing = view->nb[outer] += ((1ull << 32) / (moved->slabs - 1) / alignment + 3) * alignment;
}

static inline char *contents_of(const struct ggml_tensor *tensor) {
    char *bytes = malloc(ggml_nbytes(tensor));
    ggml_backend_tensor_get(tensor, bytes, 0, ggml_nbytes(tensor));
    return bytes;
}

static inline void move_in(Moved *moved, ggml_backend_t backend) {
    const size_t size = (moved->slabs - 1) * moved->spacing + moved->slab_bytes, slab = moved->slab_bytes;
    ggml_backend_buffer_t buffer = ggml_backend_alloc_buffer(backend, size);
    CHECK(buffer);
    moved->storage = (struct ggml_tensor){.type = GGML_TYPE_I8, .ne = {size, 1, 1, 1}, .nb = {1, size, size, size}};
    CHECK(ggml_backend_tensor_alloc(buffer, &moved->storage, ggml_backend_buffer_get_base(buffer)) == 0);
    moved->view.view_src = &moved->storage;
    moved->view.buffer = buffer;
    moved->view.data = (char *)moved->storage.data + moved->view.view_offs;

    char *values = contents_of(moved->original);
    moved->image = memset(malloc(moved->slabs * slab), POISON, moved->slabs * slab);
    move_blocks(moved->image + moved->view.view_offs, moved->image_strides, values, moved->original);
    for (size_t i = 0; i < moved->slabs; i++)
        ggml_backend_tensor_set(&moved->storage, moved->image + i * slab, i * moved->spacing, slab);
    free(values);
}

// Hands back what an op wrote into its operand, and checks that it wrote nothing between the operand's elements.
static inline void move_out(Moved *moved) {
    const size_t slab = moved->slab_bytes, size = moved->slabs * slab, offset = moved->view.view_offs;
    char *after = malloc(size);
    for (size_t i = 0; i < moved->slabs; i++)
        ggml_backend_tensor_get(&moved->storage, after + i * slab, i * moved->spacing, slab);
    if (memcmp(after, moved->image, size)) {
        char *values = contents_of(moved->original);
        memcpy(moved->view.nb, moved->image_strides, sizeof moved->view.nb);
        move_blocks(values, moved->original->nb, after + offset, &moved->view);
        ggml_backend_tensor_set(moved->original, values, 0, ggml_nbytes(moved->original));
        move_blocks(moved->image + offset, moved->view.nb, after + offset, &moved->view);
        CHECK(!memcmp(after, moved->image, size));
        free(values);
    }
    ggml_backend_buffer_free(moved->storage.buffer);
    free(after);
    free(moved->image);
}

typedef struct {
    uint32_t kept; // a bit for each source that stays as it is
    bool far;      // whether one operand reaches beyond 2^32 bytes
} ViewOptions;

// Tries random views until the backend takes them, leaving ever more operands as they are. If that ends with no view at
// all it starts another round, so that only an op which takes none is computed without. Returns how many were moved.
static inline int compute_on_views(Compute *compute, ggml_backend_t backend, struct ggml_tensor *node,
                                   ViewOptions options) {
    Moved moved[GGML_MAX_SRC];
    struct ggml_tensor changed;
    const Moved *in_place;
    int count, attempt = 0, round = 1, sources = GGML_MAX_SRC;
    while (sources && !node->src[sources - 1]) sources--;
    do {
        CHECK(attempt <= MAX_ATTEMPTS);
        changed = *node, in_place = NULL, count = 0;
        const int far_source = options.far ? (int)below(sources) : -1;
        for (int i = 0; i < sources; i++) {
            struct ggml_tensor *source = node->src[i];
            if (!source || source == node || ggml_is_empty(source)) continue;
            if (options.kept >> i & 1 || (int)below(MAX_ATTEMPTS) < attempt) continue;
            const bool is_target = source->data == node->data;
            if (is_target && (in_place || !ggml_are_same_shape(source, node) || !ggml_are_same_stride(source, node)))
                continue;
            Moved *own = &moved[count++];
            make_random_view(own, source, i == far_source);
            changed.src[i] = &own->view;
            if (is_target) memcpy(changed.nb, own->view.nb, sizeof changed.nb), in_place = own;
        }
        attempt++;
        if (count == 0 && round < MAX_ROUNDS) round++, attempt = 0;
    } while (attempt == 0 || !ggml_backend_supports_op(backend, &changed));

    for (int i = 0; i < count; i++) move_in(&moved[i], backend);
    if (in_place) {
        changed.data = in_place->view.data, changed.buffer = in_place->view.buffer;
        changed.view_src = in_place->view.view_src, changed.view_offs = in_place->view.view_offs;
    }
    CHECK(compute_node(compute, backend, &changed) == GGML_STATUS_SUCCESS);
    for (int i = 0; i < count; i++) move_out(&moved[i]);
    return count;
}
