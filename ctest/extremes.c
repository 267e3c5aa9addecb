// Legal values at the ends of their range, in matmuls, attention and convolutions. The right results are worked out
// here in doubles from what the tensors really hold, since ggml's CPU backend overflows on some of them too.
//
// usage: extremes matmul|attention|long_heads|convolutions   Prints each case that is wrong.
#include "check.h"

#include <math.h>

typedef struct ggml_tensor *Tensor;

// The tolerance that test-backend-ops has for these ops.
static const double TOLERANCE = 5e-4;

static ggml_backend_t device;
static struct ggml_context *c;
static ggml_backend_buffer_t buffer;
static int passed, failed;

static float noise(void) { return below(20001) / 10000.0f - 1; }

static void allocate(void) { CHECK((buffer = ggml_backend_alloc_ctx_tensors(c, device))); }

// Changes `values` to what the tensor then holds.
static void store(Tensor tensor, float *values) {
    void *bytes = malloc(ggml_nbytes(tensor));
    quantize_on_host(tensor, values, bytes);
    ggml_backend_tensor_set(tensor, bytes, 0, ggml_nbytes(tensor));
    if (tensor->type != GGML_TYPE_F32) ggml_get_type_traits(tensor->type)->to_float(bytes, values, ggml_nelements(tensor));
    free(bytes);
}

static void run(Tensor result, float *values) {
    struct ggml_cgraph *graph = ggml_new_graph(c);
    ggml_build_forward_expand(graph, result);
    CHECK(ggml_backend_supports_op(device, result) && ggml_backend_graph_compute(device, graph) == GGML_STATUS_SUCCESS);
    ggml_backend_tensor_get(result, values, 0, ggml_nbytes(result));
}

// Also frees the case's tensors.
static void compute(Tensor result, float *values) {
    run(result, values);
    ggml_backend_buffer_free(buffer);
    ggml_reset(c);
}

static double worse(double a, double b) { return a > b || isnan(a) ? a : b; }

static void judge(double error, const char *name, enum ggml_type type, int tokens) {
    if (error <= TOLERANCE) passed++;
    else failed++, printf("%s, %s, a batch of %d: the error is %.2g\n", name, ggml_type_name(type), tokens, error);
}

enum { LENGTH = 1024, ROWS = 53, MOST_TOKENS = 16 };

// The odd rows' first 256 weights have the size `first`, and the others `rest`. One late weight may be an outlier. The
// even rows are ordinary, and must not suffer.
typedef struct {
    const char *name;
    float first, rest, outlier;
} RowSizes;

static const RowSizes ROW_SIZES[] = {
    {"one weight of 5,000", 1, 1, 5e3},
    {"one weight of 60,000 among small ones", 1e-2, 1e-2, 6e4},
    {"weights of 60,000", 6e4, 6e4, 0},
    {"weights of 1e-5", 1e-5, 1e-5, 0},
    {"large weights, then small ones", 5e3, 1e-2, 0},
    {"zeros, then weights of 1e-4", 0, 1e-4, 0},
    // The rest fit only the types with the range of F32.
    {"weights of 1e-9", 1e-9, 1e-9, 0},
    {"zeros, then weights of 1e-20", 0, 1e-20, 0},
    {"weights of 1e-9, then of 1e20", 1e-9, 1e20, 0},
};
enum { SIZES_FOR_EVERY_TYPE = 6 };

// The error is relative to the sum's expected magnitude, since one sum's terms may cancel to nearly zero.
static double error_of_sum(float ours, const float *weights, const float *input) {
    double sum = 0, size = 1e-70;
    for (int i = 0; i < LENGTH; i++) sum += (double)weights[i] * input[i], size += pow(weights[i], 2) / 3;
    return pow(ours - sum, 2) / size;
}

// A view of the weights is read in ggml's layout, as a K cache is without flash attention.
static void matmul(RowSizes sizes, enum ggml_type type, int tokens, bool is_view) {
    static float weights[ROWS][LENGTH], input[MOST_TOKENS][LENGTH], result[MOST_TOKENS][ROWS];
    for (int r = 0; r < ROWS; r++) {
        for (int i = 0; i < LENGTH; i++) weights[r][i] = noise() * (r % 2 == 0 ? 1 : i < 256 ? sizes.first : sizes.rest);
        if (r % 2 && sizes.outlier) weights[r][300 + 13 * r] = sizes.outlier;
    }
    fill_randomly(*input, tokens * LENGTH);
    Tensor w = ggml_new_tensor_2d(c, type, LENGTH, ROWS), x = ggml_new_tensor_2d(c, GGML_TYPE_F32, LENGTH, tokens);
    Tensor y = ggml_mul_mat(c, is_view ? ggml_view_tensor(c, w) : w, x);
    allocate(), store(w, *weights), store(x, *input), compute(y, *result);

    double worst = 0;
    for (int t = 0; t < tokens; t++) {
        for (int r = 0; r < ROWS; r++) worst = worse(worst, error_of_sum(result[t][r], weights[r], input[t]));
    }
    judge(worst, sizes.name, type, tokens);
}

// Every row of every expert has a size of its own, and another once the host has replaced the weights. They are read by
// the tokens' ids, and through a view that starts inside them.
static void replaced_experts(void) {
    enum { EXPERTS = 4, OWN_ROWS = 32, FIRST_VIEWED = OWN_ROWS + 16 };
    static float weights[EXPERTS * OWN_ROWS][LENGTH], input[MOST_TOKENS][LENGTH], result[MOST_TOKENS][OWN_ROWS];
    Tensor w = ggml_new_tensor_3d(c, GGML_TYPE_MXFP4, LENGTH, OWN_ROWS, EXPERTS);
    Tensor x = ggml_new_tensor_2d(c, GGML_TYPE_F32, LENGTH, MOST_TOKENS), ids = ggml_new_tensor_2d(c, GGML_TYPE_I32, 1, MOST_TOKENS);
    Tensor routed = ggml_mul_mat_id(c, w, ggml_reshape_3d(c, x, LENGTH, 1, MOST_TOKENS), ids);
    Tensor viewed = ggml_mul_mat(c, ggml_view_2d(c, w, LENGTH, OWN_ROWS, w->nb[1], FIRST_VIEWED * w->nb[1]), x);
    allocate(), fill_randomly(*input, MOST_TOKENS * LENGTH), store(x, *input);
    for (int t = 0; t < MOST_TOKENS; t++) ggml_backend_tensor_set(ids, &(int32_t){t % EXPERTS}, t * ids->nb[1], 4);

    for (int turn = 0; turn < 2; turn++) {
        for (int r = 0; r < EXPERTS * OWN_ROWS; r++) {
            const float size = powf(10, below(41) - 20.0f);
            for (int i = 0; i < LENGTH; i++) weights[r][i] = noise() * size;
        }
        store(w, *weights);
        for (int is_routed = 1; is_routed >= 0; is_routed--) {
            (turn && !is_routed ? compute : run)(is_routed ? routed : viewed, *result);
            double worst = 0;
            for (int n = 0; n < MOST_TOKENS * OWN_ROWS; n++) {
                const int t = n / OWN_ROWS, r = n % OWN_ROWS, first = is_routed ? t % EXPERTS * OWN_ROWS : FIRST_VIEWED;
                worst = worse(worst, error_of_sum(result[t][r], weights[first + r], input[t]));
            }
            judge(worst, is_routed ? "experts of every size" : "a view of those", GGML_TYPE_MXFP4, MOST_TOKENS);
        }
    }
}

// Inputs of 30 +- 1 and weights that take differences, which lose most of BF16's eight bits.
static void differences(enum ggml_type type, enum ggml_type input_type) {
    static float weights[ROWS][LENGTH], input[MOST_TOKENS][LENGTH], result[MOST_TOKENS][ROWS];
    for (int i = 0; i < ROWS * LENGTH; i += 2) weights[i / LENGTH][i % LENGTH + 1] = -(weights[i / LENGTH][i % LENGTH] = noise());
    for (int i = 0; i < MOST_TOKENS * LENGTH; i++) input[i / LENGTH][i % LENGTH] = 30 + noise();
    Tensor w = ggml_new_tensor_2d(c, type, LENGTH, ROWS), x = ggml_new_tensor_2d(c, input_type, LENGTH, MOST_TOKENS);
    Tensor y = ggml_mul_mat(c, w, x);
    allocate(), store(w, *weights), store(x, *input), compute(y, *result);

    double error = 0, size = 0;
    for (int n = 0; n < MOST_TOKENS * ROWS; n++) {
        double sum = 0;
        for (int i = 0; i < LENGTH; i++) sum += (double)weights[n % ROWS][i] * input[n / ROWS][i];
        error += pow(result[n / ROWS][n % ROWS] - sum, 2), size += sum * sum;
    }
    judge(error / size, "differences of an F16 input", type, MOST_TOKENS);
}

static void matmuls(void) {
    const enum ggml_type types[] = {GGML_TYPE_Q8_0, GGML_TYPE_Q4_K, GGML_TYPE_Q6_K, GGML_TYPE_F16, GGML_TYPE_MXFP4, GGML_TYPE_BF16};
    for (size_t t = 0; t < COUNT(types); t++) {
        const bool has_full_range = types[t] == GGML_TYPE_MXFP4 || types[t] == GGML_TYPE_BF16;
        for (size_t s = 0; s < (has_full_range ? COUNT(ROW_SIZES) : SIZES_FOR_EVERY_TYPE); s++) {
            matmul(ROW_SIZES[s], types[t], 1, false);
            matmul(ROW_SIZES[s], types[t], MOST_TOKENS, false);
            if (types[t] == GGML_TYPE_Q8_0) matmul(ROW_SIZES[s], types[t], MOST_TOKENS, true);
        }
    }
    replaced_experts();
    differences(GGML_TYPE_BF16, GGML_TYPE_F16);
}

enum { LONGEST_HEAD = 576, CELLS = 768, USED_CELLS = 700, MOST_HEADS = 4, OWN_CELL = 300, OTHER_CELL = 301 };

// Two sequences share a cache: even tokens see its even cells, and odd tokens the odd ones. But the odd tokens' sequence
// starts later, so the first tiles of keys show them nothing. The cells past those in use hold NaN.
static bool sees(int token, int cell) { return cell % 2 == token % 2 && cell < USED_CELLS && (token % 2 == 0 || cell > 200); }

// `own` and `other` replace one value of an even and of an odd cell, unless they are zero.
typedef struct {
    const char *name;
    float q, k, v, sink;
    struct {
        float own, other;
    } one_k, one_v;
    bool needs_quantized;
    bool ends_row; // whether that value is the row's last, which latent attention stages apart from V
} Scene;

static const Scene SCENES[] = {
    {"ordinary values", 1, 1, 1, .sink = 0},
    {"another sequence's infinite V", 1, 1, 1, .one_v.other = INFINITY},
    {"another sequence's infinite K", 1, 1, 1, .one_k.other = INFINITY},
    {"a sink of -inf", 1, 1, 1, .sink = -INFINITY},
    {"a sink far above the scores", 1, 1, 1, .sink = 30},
    {"a V of 1e-4", 1, 1, 1e-4, .sink = 0},
    {"a K of 1e-4", 1e4, 1e-4, 1, .sink = 0},
    {"a K of 70,000", 1 / 7e4, 7e4, 1, .needs_quantized = true},
    {"a V of 70,000", 1, 1, 7e4, .needs_quantized = true},
    {"one K of 70,000", 1e-4, 1e3, 1, .one_k.own = 7e4, .needs_quantized = true},
    {"one K of 70,000 at a row's end", 1e-4, 1e3, 1, .one_k.own = 7e4, .needs_quantized = true, .ends_row = true},
    {"one V of 70,000, and then a larger one", 1, 1, 1e3, .one_v = {7e4, 4e5}, .needs_quantized = true},
    {"another sequence's large K and V", 1, 1, 1, .one_k.other = 4e5, .one_v.other = 4e5, .needs_quantized = true},
};

// With `latent`, V is that many values at the start of K's rows.
typedef struct {
    int tokens, heads, head, latent;
} Shape;

static void fill_cache(Tensor cache, float *values, float size, float own, float other, bool ends_row) {
    const int head = cache->ne[0], place = ends_row ? head - 1 : 5;
    for (int i = 0; i < CELLS * head; i++) values[i] = noise() * size;
    if (own) values[OWN_CELL * head + place] = own;
    if (other && isfinite(other)) values[(OTHER_CELL + 100) * head + place] = other;
    store(cache, values);
    // The first two bytes of a row are a 16-bit float in every one of these types: a value, or a block's scale.
    const uint16_t infinity = cache->type == GGML_TYPE_BF16 ? 0x7f80 : 0x7c00;
    if (isinf(other)) ggml_backend_tensor_set(cache, &infinity, OTHER_CELL * cache->nb[1], 2);
    ggml_backend_tensor_memset(cache, 0xff, USED_CELLS * cache->nb[1], (CELLS - USED_CELLS) * cache->nb[1]);
}

static void attend(Scene scene, enum ggml_type type, Shape shape) {
    static float q[MOST_HEADS * MOST_TOKENS * LONGEST_HEAD], result[MOST_TOKENS * MOST_HEADS * LONGEST_HEAD];
    static float k[CELLS * LONGEST_HEAD], own_v[CELLS * LONGEST_HEAD], mask[MOST_TOKENS][CELLS];
    const int tokens = shape.tokens, heads = shape.heads, head = shape.head, v_head = shape.latent ? shape.latent : head;
    const float scale = 1 / sqrtf(head), *v = shape.latent ? k : own_v;
    for (int i = 0; i < heads * tokens * head; i++) q[i] = 4 * noise() * scene.q;
    for (int i = 0; i < tokens * CELLS; i++) mask[i / CELLS][i % CELLS] = sees(i / CELLS, i % CELLS) ? 0 : -INFINITY;
    Tensor queries = ggml_new_tensor_3d(c, GGML_TYPE_F32, head, tokens, heads), sinks = ggml_new_tensor_1d(c, GGML_TYPE_F32, heads);
    Tensor keys = ggml_new_tensor_2d(c, type, head, CELLS);
    Tensor values = shape.latent ? ggml_view_2d(c, keys, v_head, CELLS, keys->nb[1], 0) : ggml_dup_tensor(c, keys);
    Tensor biases = ggml_new_tensor_2d(c, GGML_TYPE_F16, CELLS, tokens);
    Tensor attended = ggml_flash_attn_ext(c, queries, keys, values, biases, scale, 0, 0);
    if (scene.sink) ggml_flash_attn_ext_add_sinks(attended, sinks);
    allocate(), store(queries, q), store(biases, *mask);
    store(sinks, (float[MOST_HEADS]){scene.sink, scene.sink, scene.sink, scene.sink});
    fill_cache(keys, k, scene.k, scene.one_k.own, scene.one_k.other, scene.ends_row);
    if (!shape.latent) fill_cache(values, own_v, scene.v, scene.one_v.own, scene.one_v.other, scene.ends_row);
    compute(attended, result);

    double worst = 0;
    for (int row = 0; row < tokens * heads; row++) {
        const int token = row / heads;
        const float *ours = result + row * v_head, *query = q + (row % heads * tokens + token) * head;
        // The sequence that sees an infinite value of V must not get a finite result.
        if (token % 2 && isinf(shape.latent ? scene.one_k.other : scene.one_v.other)) worst = worse(worst, isfinite(*ours));
        if (token % 2 && (scene.one_k.other || isinf(scene.one_v.other))) continue;
        double sums[LONGEST_HEAD] = {0}, total = scene.sink ? exp(scene.sink) : 0, error = 0, size = 0;
        for (int cell = 0; cell < CELLS; cell++) {
            if (!sees(token, cell)) continue;
            double score = 0;
            for (int i = 0; i < head; i++) score += (double)scale * query[i] * k[cell * head + i];
            const double weight = exp(score);
            for (int i = 0; i < v_head; i++) sums[i] += weight * v[cell * head + i];
            total += weight;
        }
        for (int i = 0; i < v_head; i++) error += pow(ours[i] - sums[i] / total, 2), size += pow(sums[i] / total, 2);
        worst = worse(worst, error / size);
    }
    judge(worst, scene.name, type, tokens);
}

static void attend_in_each_scene(enum ggml_type type, Shape shape) {
    for (size_t s = 0; s < COUNT(SCENES); s++)
        if (!SCENES[s].needs_quantized || ggml_is_quantized(type)) attend(SCENES[s], type, shape);
}

static void attention(void) {
    // BF16 takes flash_attn_vec, and the others the tiled kernels.
    const enum ggml_type types[] = {GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_Q8_0, GGML_TYPE_Q4_0};
    // With one head, the queries that share a read of V are different tokens'.
    const Shape shapes[] = {{1, MOST_HEADS, 64, 0}, {4, 1, 64, 0}, {4, MOST_HEADS, 64, 0}, {MOST_TOKENS, 1, 64, 0}};
    for (size_t t = 0; t < COUNT(types); t++)
        for (size_t s = 0; s < COUNT(shapes); s++) attend_in_each_scene(types[t], shapes[s]);
}

// Several sub-groups share each of these heads.
static void long_heads(void) {
    const Shape shapes[] = {{2, MOST_HEADS, 256, 0}, {2, 1, LONGEST_HEAD, 512}, {MOST_TOKENS, 3, LONGEST_HEAD, 512}};
    for (size_t s = 0; s < COUNT(shapes); s++) {
        attend_in_each_scene(GGML_TYPE_F16, shapes[s]);
        attend_in_each_scene(GGML_TYPE_Q8_0, shapes[s]);
    }
}

// Pixels of 30 +- 1, times each image's size, under filters that take differences.
static void convolve(const char *name, float first_size, float second_size) {
    enum { SIDE = 12, OUT = SIDE - 1, CHANNELS = 8, FILTERS = 16, IMAGES = 2 };
    static float pixels[IMAGES][CHANNELS][SIDE][SIDE], taps[FILTERS][CHANNELS][2][2], result[IMAGES][FILTERS][OUT][OUT];
    float *all_pixels = (float *)pixels, *all_taps = (float *)taps;
    for (size_t i = 0; i < sizeof pixels / sizeof(float); i++) {
        all_pixels[i] = (30 + noise()) * (i < sizeof *pixels / sizeof(float) ? first_size : second_size);
    }
    for (size_t i = 0; i < sizeof taps / sizeof(float); i += 2) all_taps[i + 1] = -(all_taps[i] = noise());
    Tensor filter = ggml_new_tensor_4d(c, GGML_TYPE_F16, 2, 2, CHANNELS, FILTERS);
    Tensor image = ggml_new_tensor_4d(c, GGML_TYPE_F32, SIDE, SIDE, CHANNELS, IMAGES);
    Tensor convolved = ggml_conv_2d_direct(c, filter, image, 1, 1, 0, 0, 1, 1);
    allocate(), store(filter, all_taps), store(image, all_pixels), compute(convolved, (float *)result);

    double worst = 0;
    for (int n = 0; n < IMAGES; n++) {
        double error = 0, size = 0;
        for (int i = 0; i < FILTERS * OUT * OUT; i++) {
            const int f = i / (OUT * OUT), y = i / OUT % OUT, x = i % OUT;
            double sum = 0;
            for (int t = 0; t < 4 * CHANNELS; t++) sum += (double)taps[f][t / 4][t / 2 % 2][t % 2] * pixels[n][t / 4][y + t / 2 % 2][x + t % 2];
            error += pow(result[n][f][y][x] - sum, 2), size += sum * sum;
        }
        worst = worse(worst, error / size);
    }
    judge(worst, name, GGML_TYPE_F32, FILTERS);
}

static void convolutions(void) {
    convolve("pixels of 30", 1, 1);
    convolve("an image of 3e9 and one of 3e-8", 1e8, 1e-9);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    ggml_backend_load_all();
    CHECK((device = ggml_backend_init_by_name("SYCL0", NULL)));
    c = ggml_init((struct ggml_init_params){.mem_size = 64 * ggml_tensor_overhead() + 4 * ggml_graph_overhead(), .no_alloc = true});
    if (!strcmp(argv[1], "matmul")) matmuls();
    if (!strcmp(argv[1], "attention")) attention();
    if (!strcmp(argv[1], "long_heads")) long_heads();
    if (!strcmp(argv[1], "convolutions")) convolutions();
    printf("%d cases passed and %d failed\n", passed, failed);
    ggml_free(c);
    ggml_backend_free(device);
    return failed || !passed;
}
