// Gives SYCL0 invalid nodes without asking `supports_op`, as an RPC server does. One that reaches outside its buffer
// must fail. Any other may fail, but if it is computed, the bytes around its tensors must neither matter nor change.
// Half of all ids are out of range.
//
// usage: invalid_nodes SEED ROUNDS   prints how many nodes were computed, were refused, and reached outside
//        invalid_nodes list          prints the valid nodes, for the test of selection
#include "layer.h"
#include "small_nodes.h"

#include <inttypes.h>

#define ONE_OF(...) ((const int64_t[]){__VA_ARGS__})[below(COUNT(((const int64_t[]){__VA_ARGS__})))]

typedef struct ggml_tensor Tensor;

// A node that owns its tensors. The result comes first.
typedef struct {
    Tensor tensors[1 + GGML_MAX_SRC];
    int count;
} Node;

static ggml_backend_t backend;

static Node copy_of(const Tensor *original) {
    Node node = {.tensors = {*original}, .count = 1};
    for (Tensor *const *source = original->src; *source; source++) node.tensors[node.count++] = **source;
    for (int i = 0; i < node.count; i++) node.tensors[i].view_src = NULL;
    return node;
}

static void pack(Tensor *t) {
    t->nb[0] = ggml_type_size(t->type);
    t->nb[1] = t->nb[0] * (t->ne[0] / ggml_blck_size(t->type));
    for (int d = 2; d < 4; d++) t->nb[d] = t->nb[d - 1] * t->ne[d - 1];
}

static void corrupt(Node *node) {
    Tensor *result = node->tensors, *t = result + below(node->count), *last = result + node->count - 1;
    const int d = below(4), word = ONE_OF(below(4), below(16)), kind = below(16);
    const int64_t size = t->ne[d], other_size = ONE_OF(size + 1, size - 1, 2 * size, size / 2, 1);
    if (kind < 6) {
        t->ne[d] = other_size;
        pack(t);
    } else if (kind < 8) {
        // Changing all of a node's tensors alike gets past more of the library's checks.
        for (t = result; t <= last; pack(t++))
            for (int e = 0; e < 4; e++) t->ne[e] = t->ne[e] == size && (size > 1 || e == d) ? other_size : t->ne[e];
    } else if (kind < 10) {
        // A result's elements must not overlap, or their values would depend on which work-item writes last.
        const int factor = t == result ? 2 : ONE_OF(0, 2, 3);
        for (int e = d; e < (t == result ? 4 : d + 1); e++) t->nb[e] *= factor;
    } else if (kind < 13) {
        const int64_t value = result->op_params[word];
        result->op_params[word] = ONE_OF(value + 1, value - 1, value + 4, 0, -1, -3, 9);
    } else if (kind == 13 && t != result) {
        if (below(2)) node->count--;
        else *t = *last;
    } else if (kind == 14) {
        t->type = ONE_OF(GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_I32, GGML_TYPE_I64, GGML_TYPE_Q8_0);
        pack(t);
    } else {
        result->op = ONE_OF(below(GGML_OP_COUNT), GGML_OP_COUNT + below(100), INT32_MAX);
    }
}

// Ids in range differ from their neighbours, since two writes to one row could land in either order.
static void fill_tensor(const Tensor *t, char *bytes) {
    const size_t size = ggml_nbytes(t);
    if (t->type == GGML_TYPE_F32) fill_randomly((float *)bytes, size / 4);
    else if (t->type == GGML_TYPE_I32)
        for (size_t i = 0; i < size / 4; i++)
            ((int32_t *)bytes)[i] = below(2) ? (int64_t)i % 13 : ONE_OF(-1, -2, 64, 1 << 20, INT32_MAX, INT32_MIN);
    else if (t->type == GGML_TYPE_I64)
        for (size_t i = 0; i < size / 8; i++)
            ((int64_t *)bytes)[i] = below(2) ? (int64_t)i % 13 : ONE_OF(-1, 64, 1ll << 32, INT64_MAX, INT64_MIN);
    else
        for (size_t i = 0; i < size; i++) bytes[i] = 0x20 + below(0x1c); // as halves, these are finite and below 1
}

static bool compute(Node *node) {
    struct ggml_context *context = new_context();
    struct ggml_cgraph *graph = ggml_new_graph_custom(context, 2, false);
    for (int i = 0; i < GGML_MAX_SRC; i++) node->tensors->src[i] = i + 1 < node->count ? node->tensors + i + 1 : NULL;
    node->tensors->flags = GGML_TENSOR_FLAG_COMPUTE;
    ggml_graph_add_node(graph, NULL); // the RPC server lets these through
    ggml_graph_add_node(graph, node->tensors);
    const enum ggml_status status = ggml_backend_graph_compute(backend, graph);
    ggml_free(context);
    return status == GGML_STATUS_SUCCESS;
}

static Tensor bytes_of(ggml_backend_buffer_t buffer) {
    CHECK(buffer);
    Tensor whole = {.type = GGML_TYPE_I8, .ne = {ggml_backend_buffer_get_size(buffer), 1, 1, 1}, .buffer = buffer};
    whole.data = ggml_backend_buffer_get_base(buffer);
    pack(&whole);
    return whole;
}

// Puts the tensors in a new buffer, with wide margins, and returns all its bytes.
static Tensor place(Node *node) {
    size_t size = 0, offsets[COUNT(node->tensors)];
    for (int i = 0; i < node->count; i++) {
        const size_t room = GGML_PAD(ggml_nbytes(node->tensors + i) + 1024, 128);
        offsets[i] = size + room;
        size += 4 * room;
    }
    const Tensor whole = bytes_of(ggml_backend_alloc_buffer(backend, size));
    for (int i = 0; i < node->count; i++)
        node->tensors[i].buffer = whole.buffer, node->tensors[i].data = (char *)whole.data + offsets[i];
    return whole;
}

static bool is_written(const Node *node, int i) {
    const enum ggml_op op = node->tensors->op;
    const bool is_adamw = op == GGML_OP_OPT_STEP_ADAMW;
    return i == 0 || (i == 1 && (is_adamw || op == GGML_OP_OPT_STEP_SGD)) || (is_adamw && (i == 3 || i == 4));
}

// Computes the node twice, with different bytes in the margins. Returns false if it was refused.
static bool stays_inside(Node *node) {
    Tensor whole = place(node);
    const size_t size = ggml_nbytes(&whole);
    char *before = malloc(size), *after[] = {malloc(size), malloc(size)};
    const uint64_t contents = random_state;
    bool is_computed = true;
    for (int turn = 0; turn < 2 && is_computed; turn++) {
#define IN(image, i) ((image) + ((char *)node->tensors[i].data - (char *)whole.data))
        random_state = contents;
        memset(before, turn ? 0xff : 0, size);
        for (int i = 0; i < node->count; i++) fill_tensor(node->tensors + i, IN(before, i));
        ggml_backend_tensor_set(&whole, before, 0, size);
        is_computed = compute(node);
        ggml_backend_tensor_get(&whole, after[turn], 0, size);
        for (int i = 0; is_computed && i < node->count; i++) {
            if (!is_written(node, i)) continue;
            CHECK(!memcmp(IN(after[turn], i), IN(after[0], i), ggml_nbytes(node->tensors + i)));
            memcpy(IN(before, i), IN(after[turn], i), ggml_nbytes(node->tensors + i));
        }
        CHECK(!memcmp(before, after[turn], size));
    }
    free(before), free(after[0]), free(after[1]);
    ggml_backend_buffer_free(whole.buffer);
    return is_computed;
}

static void fails_outside_its_buffer(Node *node) {
    Node neighbour = *node;
    const Tensor whole = place(node), other = place(&neighbour);
    const int i = below(node->count), d = 1 + below(3);
    Tensor *t = node->tensors + i;
    char *start = whole.data, *end = start + ggml_nbytes(&whole);
    switch (below(7)) {
    case 0: t->data = start - 128; break;
    case 1: t->data = end - ggml_nbytes(t) + ggml_type_size(t->type); break;
    case 2: t->data = neighbour.tensors[i].data; break;
    case 3: t->ne[d] += ggml_nbytes(&whole) / t->nb[d] + 1; break;
    case 4: t->ne[d] = -1; break;
    case 5: t->ne[d] = 2, t->nb[d] = ONE_OF(end - start, -128); break;
    default: t->ne[d] = 5, t->nb[d] = 1ull << 62; // ggml_nbytes wraps round
    }
    CHECK(!compute(node));
    ggml_backend_buffer_free(whole.buffer);
    ggml_backend_buffer_free(other.buffer);
}

// In a layer, a fused kernel writes the caches. With every id out of range, nothing that the layer keeps may change.
static void cache_writes_stay_inside(Form form) {
    Layer layer = new_layer(backend, form);
    allocate_layer(&layer);
    set_tokens(&layer);
    Tensor *lists[] = {layer.k_ids, layer.v_ids};
    for (size_t list = 0; list < COUNT(lists); list++) {
        const int64_t rows = form.keys * (list && form.transposed_v ? KV_WIDTH : 1);
        for (int64_t i = 0; i < lists[list]->ne[0]; i++) {
            const int64_t ids[] = {rows, -1, 1ll << 32, INT64_MIN};
            ggml_backend_tensor_set(lists[list], ids + i % COUNT(ids), i * sizeof *ids, sizeof *ids);
        }
    }
    const Tensor whole = bytes_of(layer.buffer);
    const size_t size = ggml_nbytes(&whole);
    char *before = malloc(size), *after = malloc(size);
    ggml_backend_tensor_get(&whole, before, 0, size);
    CHECK(ggml_backend_graph_compute(backend, layer.graph) == GGML_STATUS_SUCCESS);
    ggml_backend_tensor_get(&whole, after, 0, size);
    CHECK(!memcmp(before, after, size));
    free(before), free(after);
    free_layer(&layer);
}

// The op's number or name, its parameters, and each tensor's type, shape and strides.
static void print(FILE *file, const char *name, const Node *node) {
    if (name) fprintf(file, "%s |", name);
    else fprintf(file, "op %d |", node->tensors->op);
    for (int word = 0; word < 16; word++) fprintf(file, " %u", node->tensors->op_params[word]);
    for (const Tensor *t = node->tensors; t < node->tensors + node->count; t++) {
        fprintf(file, " | %d", t->type);
        for (int d = 0; d < 4; d++) fprintf(file, " %" PRId64, t->ne[d]);
        for (int d = 0; d < 4; d++) fprintf(file, " %zu", t->nb[d]);
    }
    fprintf(file, "\n");
}

int main(int argc, char **argv) {
    Tensor *originals[MOST_NODES];
    const size_t count = small_nodes(new_context(), originals);
    if (argc == 2 && !strcmp(argv[1], "list")) {
        for (size_t i = 0; i < count; i++) {
            const Node node = copy_of(originals[i]);
            print(stdout, ggml_op_desc(originals[i]), &node);
        }
        return 0;
    }
    CHECK(argc == 3);
    ggml_backend_load_all();
    CHECK((backend = ggml_backend_init_by_name("SYCL0", NULL)));

    int computed = 0, refused = 0, outside = 0;
    for (int round = 0; round < atoi(argv[2]); round++) {
        for (size_t i = 0; i < count; i++) {
            random_state = atoi(argv[1]) * 1000003ull + round * count + i;
            below(1);
            Node node = copy_of(originals[i]);
            // The first round has wrong ids alone, and shows that the nodes themselves are taken.
            for (int changes = round ? 1 + below(2) : 0; changes; changes--) corrupt(&node);
            fprintf(stderr, "round %d, from %s: ", round, ggml_op_desc(originals[i]));
            print(stderr, NULL, &node);
            if (stays_inside(&node)) computed++;
            else refused++;
            CHECK(round || !refused);

            node = copy_of(originals[i]);
            fails_outside_its_buffer(&node);
            outside++;
        }
    }
    for (int transposed = 0; transposed < 2; transposed++)
        cache_writes_stay_inside((Form){GGML_TYPE_F16, GGML_TYPE_F16, 4, 32, .transposed_v = transposed});
    printf("%d %d %d\n", computed, refused, outside);
    ggml_backend_free(backend);
}
