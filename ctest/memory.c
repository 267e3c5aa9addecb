// SYCL0's memory at its limits.
//
// usage: memory ask MIB      allocates that many tensors of 1 MiB; prints the free MiB before and after, or "refused"
//        memory grab MIB     allocates up to four buffers of that size and writes to each; prints how many it got
//        memory full KIB     computes a matmul with only that much of the device's memory left
//        memory huge 0       works on a tensor of more than 4 GiB
//        memory move MIB     uploads, copies, downloads and fills a tensor of that size, each in one call
//        memory set MIB      uploads that much pinned memory in a blocking call, and at once overwrites it
//        memory churn TIMES  fills and copies 128 MiB that often, without waiting
#include "check.h"

static ggml_backend_t backend;

static size_t free_bytes(void) {
    size_t free, total;
    ggml_backend_dev_memory(ggml_backend_get_device(backend), &free, &total);
    return free;
}

static void compute(ggml_backend_t on, struct ggml_tensor *result) {
    struct ggml_context *context = new_context();
    struct ggml_cgraph *graph = ggml_new_graph(context);
    ggml_build_forward_expand(graph, result);
    CHECK(ggml_backend_graph_compute(on, graph) == GGML_STATUS_SUCCESS);
    ggml_free(context);
}

static void ask(struct ggml_context *context, int mebibytes) {
    const size_t before = free_bytes();
    while (mebibytes--) ggml_new_tensor_1d(context, GGML_TYPE_I8, 1 << 20);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(context, backend);
    printf(buffer ? "%zu %zu\n" : "%zu refused\n", before >> 20, free_bytes() >> 20);
    ggml_backend_buffer_free(buffer);
}

// As llama.cpp loads a model: nothing is written until every buffer has been granted.
static void grab(struct ggml_context *context, size_t bytes) {
    ggml_backend_buffer_t buffers[4];
    size_t granted = 0;
    while (granted < COUNT(buffers) && (buffers[granted] = ggml_backend_alloc_buffer(backend, bytes))) granted++;
    for (size_t i = 0; i < granted; i++) {
        struct ggml_tensor *tensor = ggml_new_tensor_1d(context, GGML_TYPE_I32, 1);
        CHECK(ggml_backend_tensor_alloc(buffers[i], tensor, ggml_backend_buffer_get_base(buffers[i])) == GGML_STATUS_SUCCESS);
        int32_t value;
        ggml_backend_tensor_set(tensor, &(int32_t){7}, 0, sizeof value);
        ggml_backend_tensor_get(tensor, &value, 0, sizeof value);
        CHECK(value == 7);
    }
    printf("%zu\n", granted);
    while (granted) ggml_backend_buffer_free(buffers[--granted]);
}

static void full(struct ggml_context *context, size_t left) {
    ggml_backend_t sides[] = {backend, ggml_backend_init_by_name("CPU", NULL)};
    struct ggml_context *contexts[] = {context, new_context()};
    struct ggml_tensor *matmuls[2];
    ggml_backend_buffer_t buffers[2];
    char *weights = NULL, *column = NULL;
    for (int side = 0; side < 2; side++) {
        struct ggml_tensor *matrix = ggml_new_tensor_2d(contexts[side], GGML_TYPE_Q4_0, 4096, 4096);
        matmuls[side] = ggml_mul_mat(contexts[side], matrix, ggml_new_tensor_1d(contexts[side], GGML_TYPE_F32, 4096));
        CHECK((buffers[side] = ggml_backend_alloc_ctx_tensors(contexts[side], sides[side])));
        if (!weights) weights = random_contents(matrix, 1), column = random_contents(matmuls[0]->src[1], 1);
        ggml_backend_tensor_set(matrix, weights, 0, ggml_nbytes(matrix));
        ggml_backend_tensor_set(matmuls[side]->src[1], column, 0, 4096 * sizeof(float));
    }
    compute(sides[1], matmuls[1]);

    ggml_backend_buffer_t ballast = ggml_backend_alloc_buffer(backend, free_bytes() - left);
    CHECK(ballast);
    compute(backend, matmuls[0]);
    CHECK(agree(matmuls[0], matmuls[1], 5e-4));

    // Take the memory that the pools give back too. Reading the weights must still restore their layout.
    ggml_backend_buffer_t rest = ggml_backend_alloc_buffer(backend, left);
    CHECK(rest && free_bytes() == 0);
    const size_t bytes = ggml_nbytes(matmuls[0]->src[0]);
    ggml_backend_tensor_get(matmuls[0]->src[0], memset(weights, 0, bytes), 0, bytes);
    CHECK(memcmp(weights, matmuls[1]->src[0]->data, bytes) == 0);
    ggml_backend_buffer_free(rest);

    ggml_backend_tensor_memset(matmuls[0], 0, 0, ggml_nbytes(matmuls[0]));
    compute(backend, matmuls[0]);
    CHECK(agree(matmuls[0], matmuls[1], 5e-4));
    puts("passed");

    ggml_backend_buffer_free(ballast);
    for (int side = 0; side < 2; side++) ggml_backend_buffer_free(buffers[side]);
    ggml_free(contexts[1]);
    ggml_backend_free(sides[1]);
    free(weights);
    free(column);
}

static void huge(struct ggml_context *context) {
    enum { ROW = 1024, BOUNDARY = 1 << 20, ROWS = BOUNDARY + 64 };
    // Pairs of rows, of which the second lies on both sides of 4 GiB. An address cut to 32 bits would hit the first.
    const int32_t ids[] = {0, 1, BOUNDARY - 1, BOUNDARY, ROWS - 2, ROWS - 1};
    static float written[COUNT(ids)][ROW], read[COUNT(ids)][ROW];
    struct ggml_tensor *tensor = ggml_new_tensor_2d(context, GGML_TYPE_F32, ROW, ROWS);
    struct ggml_tensor *wanted = ggml_new_tensor_1d(context, GGML_TYPE_I32, COUNT(ids));
    struct ggml_tensor *picked = ggml_get_rows(context, ggml_scale_inplace(context, tensor, 2), wanted);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(context, backend);
    CHECK(buffer && ggml_nbytes(tensor) > 4ull << 30);

    fill_randomly(*written, COUNT(ids) * ROW);
    ggml_backend_tensor_set(wanted, ids, 0, sizeof ids);
#define PAIRS(transfer, rows) \
    for (size_t i = 0; i < COUNT(ids); i += 2) transfer(tensor, rows[i], ids[i] * sizeof *rows, 2 * sizeof *rows)
    PAIRS(ggml_backend_tensor_set, written);
    compute(backend, picked);
    for (size_t i = 0; i < COUNT(ids) * ROW; i++) written[i / ROW][i % ROW] *= 2;
    ggml_backend_tensor_get(picked, read, 0, sizeof read);
    CHECK(memcmp(read, written, sizeof read) == 0);
    memset(read, 0, sizeof read);
    PAIRS(ggml_backend_tensor_get, read);
    CHECK(memcmp(read, written, sizeof read) == 0);

    ggml_backend_buffer_clear(tensor->buffer, 0x5a);
    PAIRS(ggml_backend_tensor_get, read);
    CHECK(memcmp(read, memset(written, 0x5a, sizeof written), sizeof read) == 0);
    puts("passed");
    ggml_backend_buffer_free(buffer);
}

static ggml_backend_buffer_t allocate_pinned(size_t bytes) {
    return ggml_backend_buft_alloc_buffer(ggml_backend_dev_host_buffer_type(ggml_backend_get_device(backend)), bytes);
}

static void move(struct ggml_context *context, size_t bytes) {
    const size_t count = bytes / sizeof(int32_t);
    struct ggml_tensor *first = ggml_new_tensor_1d(context, GGML_TYPE_I32, count), *second = ggml_dup_tensor(context, first);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(context, backend);
    // The memory is pinned, since pageable memory would be staged in small pieces.
    ggml_backend_buffer_t pinned = allocate_pinned(bytes);
    CHECK(buffer && pinned);
    uint32_t *words = ggml_backend_buffer_get_base(pinned);

    for (size_t i = 0; i < count; i++) words[i] = i;
    ggml_backend_tensor_set_async(backend, first, words, 0, bytes);
    ggml_backend_synchronize(backend);
    memset(words, 0, bytes);
    ggml_backend_tensor_copy(first, second);
    ggml_backend_tensor_get_async(backend, second, words, 0, bytes);
    ggml_backend_synchronize(backend);
    for (size_t i = 0; i < count; i++) CHECK(words[i] == i);

    ggml_backend_tensor_memset(second, 0x5a, 0, bytes);
    ggml_backend_tensor_get_async(backend, second, words, 0, bytes);
    ggml_backend_synchronize(backend);
    for (size_t i = 0; i < count; i++) CHECK(words[i] == 0x5a5a5a5a);
    puts("passed");
    ggml_backend_buffer_free(pinned);
    ggml_backend_buffer_free(buffer);
}

static void set(struct ggml_context *context, size_t bytes) {
    struct ggml_tensor *tensor = ggml_new_tensor_1d(context, GGML_TYPE_I8, bytes);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(context, backend), pinned = allocate_pinned(bytes);
    CHECK(buffer && pinned);
    uint8_t *data = ggml_backend_buffer_get_base(pinned);

    ggml_backend_tensor_set(tensor, memset(data, 0x5a, bytes), 0, bytes);
    ggml_backend_tensor_get(tensor, memset(data, 0, bytes), 0, bytes);
    for (size_t i = 0; i < bytes; i++) CHECK(data[i] == 0x5a);
    puts("passed");
    ggml_backend_buffer_free(pinned);
    ggml_backend_buffer_free(buffer);
}

static void churn(struct ggml_context *context, int times) {
    struct ggml_tensor *first = ggml_new_tensor_1d(context, GGML_TYPE_I8, 128 << 20), *second = ggml_dup_tensor(context, first);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(context, backend);
    CHECK(buffer);
    for (int turn = 1; turn <= times; turn++) {
        ggml_backend_tensor_memset(first, turn, 0, ggml_nbytes(first));
        ggml_backend_tensor_copy(first, second);
    }
    uint8_t last;
    ggml_backend_tensor_get(second, &last, ggml_nbytes(second) - 1, 1);
    CHECK(last == times);
    puts("passed");
    ggml_backend_buffer_free(buffer);
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    ggml_backend_load_all();
    CHECK((backend = ggml_backend_init_by_name("SYCL0", NULL)));
    struct ggml_context *context = new_context();
    if (strcmp(argv[1], "ask") == 0) ask(context, atoi(argv[2]));
    if (strcmp(argv[1], "grab") == 0) grab(context, (size_t)atoi(argv[2]) << 20);
    if (strcmp(argv[1], "full") == 0) full(context, (size_t)atoi(argv[2]) << 10);
    if (strcmp(argv[1], "huge") == 0) huge(context);
    if (strcmp(argv[1], "move") == 0) move(context, (size_t)atoi(argv[2]) << 20);
    if (strcmp(argv[1], "set") == 0) set(context, (size_t)atoi(argv[2]) << 20);
    if (strcmp(argv[1], "churn") == 0) churn(context, atoi(argv[2]));
    ggml_free(context);
    ggml_backend_free(backend);
}
