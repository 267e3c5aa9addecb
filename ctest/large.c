// Tensors whose elements or bytes a 32-bit index cannot count, and attention over a long context. SYCL0 needs 6 GB.
// The expected values are worked out here, piece by piece, so the host needs little memory.
//
// usage: large [im2col|repeat|clear|weights|result|attention]...   By default, all.
#include "check.h"

#include <math.h>

typedef struct ggml_tensor *Tensor;

static ggml_backend_t device;
// The tensors of the case at hand.
static struct ggml_context *c;
static ggml_backend_buffer_t buffer;

static void allocate(void) { CHECK((buffer = ggml_backend_alloc_ctx_tensors(c, device))); }

static void release(void) {
    ggml_backend_buffer_free(buffer);
    ggml_reset(c);
}

static void compute(Tensor result) {
    struct ggml_cgraph *graph = ggml_new_graph(c);
    ggml_build_forward_expand(graph, result);
    CHECK(ggml_backend_graph_compute(device, graph) == GGML_STATUS_SUCCESS);
}

// Fills a tensor with random rows that repeat after `period`, and gives these as floats. The caller frees them.
static float *fill(Tensor tensor, int64_t period) {
    const struct ggml_tensor rows = {
        .type = tensor->type, .ne = {tensor->ne[0], period, 1, 1}, .nb = {tensor->nb[0], tensor->nb[1]}};
    char *bytes = random_contents(&rows, 1);
    for (size_t offset = 0, size = ggml_nbytes(&rows); offset < ggml_nbytes(tensor); offset += size) {
        const size_t left = ggml_nbytes(tensor) - offset;
        ggml_backend_tensor_set(tensor, bytes, offset, size < left ? size : left);
    }
    if (tensor->type == GGML_TYPE_F32) return (float *)bytes;
    float *values = malloc(ggml_nelements(&rows) * sizeof(float));
    ggml_get_type_traits(tensor->type)->to_float(bytes, values, ggml_nelements(&rows));
    free(bytes);
    return values;
}

static double dot(const float *a, const float *b, int64_t length) {
    double sum = 0;
    for (int64_t i = 0; i < length; i++) sum += a[i] * b[i];
    return sum;
}

// Checks `values` with test-backend-ops' tolerance for matmuls. `expected` repeats after `period`.
static void check_close(const float *values, int64_t count, const double *expected, int64_t period) {
    double error = 0, size = 0;
    for (int64_t i = 0, j = 0; i < count; i++, j = j + 1 == period ? 0 : j + 1) {
        error += (values[i] - expected[j]) * (values[i] - expected[j]);
        size += expected[j] * expected[j];
    }
    CHECK(error <= 5e-4 * size);
}

static uint32_t eleven_bits(uint64_t index) { return (index + 1) * 0x9e3779b97f4a7c15u >> 53; }

// 2.4e9 elements in 4.8 GB. A half float holds every pixel exactly, and all are compared.
static void im2col(void) {
    enum { SIDE = 1024, CHANNELS = 256, TAPS = 3, PATCH = TAPS * TAPS * CHANNELS };
    Tensor image = ggml_new_tensor_3d(c, GGML_TYPE_F32, SIDE, SIDE, CHANNELS);
    Tensor filter = ggml_new_tensor_3d(c, GGML_TYPE_F16, TAPS, TAPS, CHANNELS);
    Tensor patches = ggml_im2col(c, filter, image, 1, 1, 1, 1, 1, 1, true, GGML_TYPE_F16);
    allocate();
    static float plane[SIDE * SIDE];
    for (uint64_t channel = 0; channel < CHANNELS; channel++) {
        for (uint64_t i = 0; i < COUNT(plane); i++) plane[i] = 1 + eleven_bits(channel * COUNT(plane) + i);
        ggml_backend_tensor_set(image, plane, channel * sizeof plane, sizeof plane);
    }
    compute(patches);

    static ggml_fp16_t line[SIDE * PATCH], halves[2048];
    for (size_t i = 0; i < COUNT(halves); i++) halves[i] = ggml_fp32_to_fp16(1 + i);
    for (uint64_t y = 0; y < SIDE; y++) {
        ggml_backend_tensor_get(patches, line, y * sizeof line, sizeof line);
        for (uint64_t x = 0; x < SIDE; x++) {
            for (uint64_t tap = 0; tap < TAPS * TAPS; tap++) {
                const uint64_t across = x + tap % TAPS - 1, down = y + tap / TAPS - 1;
                for (uint64_t channel = 0; channel < CHANNELS; channel++) {
                    const ggml_fp16_t pixel = halves[eleven_bits((channel * SIDE + down) * SIDE + across)];
                    CHECK(line[x * PATCH + channel * TAPS * TAPS + tap] == (across < SIDE && down < SIDE ? pixel : 0));
                }
            }
        }
    }
    release();
}

// More than 2^32 items, since rows of an odd length are moved byte by byte. All are compared.
static void repeat(void) {
    enum { WIDTH = 1021, HEIGHT = 61, ACROSS = 64, DOWN = 1078 };
    Tensor pattern = ggml_new_tensor_2d(c, GGML_TYPE_I8, WIDTH, HEIGHT);
    Tensor repeated = ggml_repeat_4d(c, pattern, WIDTH * ACROSS, HEIGHT * DOWN, 1, 1);
    CHECK(ggml_nelements(repeated) >> 32);
    allocate();
    static char bytes[HEIGHT][WIDTH], band[HEIGHT * ACROSS][WIDTH];
    for (size_t i = 0; i < sizeof bytes; i++) bytes[i / WIDTH][i % WIDTH] = below(256);
    ggml_backend_tensor_set(pattern, bytes, 0, sizeof bytes);
    compute(repeated);
    for (size_t down = 0; down < DOWN; down++) {
        ggml_backend_tensor_get(repeated, band, down * sizeof band, sizeof band);
        for (size_t i = 0; i < COUNT(band); i++) CHECK(!memcmp(band[i], bytes[i / ACROSS], WIDTH));
    }
    release();
}

// A cache that is cleared whole, and then in parts that start and end anywhere. All bytes are compared.
static void clear(void) {
    enum { PIECE = 1 << 24, PIECES = 300 };
    Tensor cache = ggml_new_tensor_2d(c, GGML_TYPE_I8, PIECE, PIECES);
    allocate();
    const size_t parts[][2] = {{5, 3}, {(1ull << 31) - 7, 1001}, {(1ull << 32) + 33, 600000001}};
    ggml_backend_buffer_clear(buffer, 1);
    for (size_t p = 0; p < COUNT(parts); p++) ggml_backend_tensor_memset(cache, 2, parts[p][0], parts[p][1]);
    static char bytes[PIECE], expected[PIECE];
    for (size_t first = 0; first < ggml_nbytes(cache); first += PIECE) {
        memset(expected, 1, PIECE);
        for (size_t p = 0; p < COUNT(parts); p++) {
            const size_t start = fmax(parts[p][0], first), end = fmin(parts[p][0] + parts[p][1], first + PIECE);
            if (start < end) memset(expected + start - first, 2, end - start);
        }
        ggml_backend_tensor_get(cache, bytes, first, PIECE);
        CHECK(!memcmp(bytes, expected, PIECE));
    }
    release();
}

// The periods of the rows and the columns are primes, so an index that wraps at a power of two reads other values.
static void matmul(enum ggml_type type, int64_t length, int64_t rows, int64_t columns) {
    enum { ROW_PERIOD = 61, COLUMN_PERIOD = 7 };
    Tensor weights = ggml_new_tensor_2d(c, type, length, rows);
    Tensor input = ggml_new_tensor_2d(c, GGML_TYPE_F32, length, columns), result = ggml_mul_mat(c, weights, input);
    allocate();
    float *left = fill(weights, ROW_PERIOD), *right = fill(input, COLUMN_PERIOD), *column = malloc(result->nb[1]);
    compute(result);
    for (int64_t j = 0; j < columns; j++) {
        double expected[ROW_PERIOD];
        for (int i = 0; i < ROW_PERIOD; i++)
            expected[i] = dot(left + i * length, right + j % COLUMN_PERIOD * length, length);
        ggml_backend_tensor_get(result, column, j * result->nb[1], result->nb[1]);
        check_close(column, rows, expected, ROW_PERIOD);
    }
    free(left), free(right), free(column);
    release();
}

// More than 2^32 weights and bytes, for decode and for prefill.
static void weights(void) {
    matmul(GGML_TYPE_Q8_0, 32768, 132000, 1);
    matmul(GGML_TYPE_Q8_0, 32768, 132000, 9);
}

static void result(void) { matmul(GGML_TYPE_F16, 32, 40000, 27000); }

enum { KEYS = 65536, HEAD = 128, HEADS = 4, KV_HEADS = 2 };

// Each token sees the keys up to its own, which are the last. The scale lets keys from everywhere stand out.
static void attend(enum ggml_type type, int tokens) {
    const float scale = 0.5f;
    Tensor q = ggml_new_tensor_3d(c, GGML_TYPE_F32, HEAD, tokens, HEADS);
    Tensor k = ggml_new_tensor_3d(c, type, HEAD, KEYS, KV_HEADS), v = ggml_dup_tensor(c, k);
    Tensor mask = ggml_new_tensor_2d(c, GGML_TYPE_F16, KEYS, tokens);
    Tensor attended = ggml_flash_attn_ext(c, q, k, v, mask, scale, 0, 0);
    allocate();
    float *queries = fill(q, ggml_nrows(q)), *keys = fill(k, ggml_nrows(k)), *values = fill(v, ggml_nrows(v));
    static ggml_fp16_t biases[KEYS];
    for (int token = 0; token < tokens; token++) {
        for (int key = 0; key < KEYS; key++)
            biases[key] = ggml_fp32_to_fp16(key <= KEYS - tokens + token ? 0 : -INFINITY);
        ggml_backend_tensor_set(mask, biases, token * sizeof biases, sizeof biases);
    }
    compute(attended);

    for (int row = 0; row < tokens * HEADS; row++) {
        const int token = row / HEADS, head = row % HEADS, first = head / (HEADS / KV_HEADS) * KEYS;
        double expected[HEAD] = {0}, total = 0;
        for (int key = first; key <= first + KEYS - tokens + token; key++) {
            const double share = exp(scale * dot(queries + (head * tokens + token) * HEAD, keys + key * HEAD, HEAD));
            for (int i = 0; i < HEAD; i++) expected[i] += share * values[key * HEAD + i];
            total += share;
        }
        for (int i = 0; i < HEAD; i++) expected[i] /= total;
        float ours[HEAD];
        ggml_backend_tensor_get(attended, ours, row * sizeof ours, sizeof ours);
        check_close(ours, HEAD, expected, HEAD);
    }
    free(queries), free(keys), free(values);
    release();
}

static void attention(void) {
    const int batches[] = {1, 4, 40};
    for (size_t i = 0; i < 2 * COUNT(batches); i++) attend(i % 2 ? GGML_TYPE_Q8_0 : GGML_TYPE_F16, batches[i / 2]);
}

int main(int argc, char **argv) {
    const struct {
        const char *name;
        void (*check)(void);
    } cases[] = {{"im2col", im2col},   {"repeat", repeat}, {"clear", clear},
                 {"weights", weights}, {"result", result}, {"attention", attention}};
    ggml_backend_load_all();
    CHECK((device = ggml_backend_init_by_name("SYCL0", NULL)));
    c = new_context();
    for (size_t turn = 0; turn < (argc > 1 ? argc - 1u : COUNT(cases)); turn++) {
        size_t i = argc > 1 ? 0 : turn;
        while (argc > 1 && strcmp(cases[i].name, argv[1 + turn])) CHECK(++i < COUNT(cases));
        cases[i].check();
        printf("%s passed\n", cases[i].name);
        fflush(stdout);
    }
    ggml_free(c);
    ggml_backend_free(device);
}
