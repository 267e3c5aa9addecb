// Puts one weight through random orders of use, on SYCL0 and on the CPU, and compares after every step.
//
// usage: layouts SEED EPISODES TYPE...
#include "check.h"

enum { DEVICE, CPU, SIDES };
enum { WIDTH = 512, STEPS = 8, PROMPT = 20, EXPERTS_USED = 2, LOOKUPS = 9 };

// The weight, with a neighbour on each side that copies come from and go to.
typedef struct {
    ggml_backend_t backend;
    ggml_gallocr_t allocator; // kept, so that graphs repeat at the same addresses and their plans are reused
    struct ggml_context *context;
    ggml_backend_buffer_t buffer;
    struct ggml_tensor *before, *weight, *after;
} Side;

static Side sides[SIDES];
#define BOTH(side) for (Side *side = sides; side < sides + SIDES; side++)
#define WEIGHT (sides[CPU].weight)

typedef struct {
    int64_t columns, first_row, rows, first_value;
} Choice;

typedef struct ggml_tensor *(*Builder)(struct ggml_context *, Side *, Choice);

static struct ggml_tensor *input(struct ggml_tensor *tensor) {
    ggml_set_input(tensor);
    return tensor;
}

static struct ggml_tensor *times_columns(struct ggml_context *context, struct ggml_tensor *matrix, int64_t columns) {
    struct ggml_tensor *b = ggml_new_tensor_3d(context, GGML_TYPE_F32, matrix->ne[0], columns, matrix->ne[2]);
    return ggml_mul_mat(context, matrix, input(b));
}

static struct ggml_tensor *matmul(struct ggml_context *context, Side *side, Choice choice) {
    return times_columns(context, side->weight, choice.columns);
}

static struct ggml_tensor *view_matmul(struct ggml_context *context, Side *side, Choice choice) {
    struct ggml_tensor *w = side->weight;
    const size_t offset = choice.first_row * w->nb[1] + ggml_row_size(w->type, choice.first_value);
    struct ggml_tensor *view =
        ggml_view_3d(context, w, WIDTH - choice.first_value, choice.rows, w->ne[2], w->nb[1], w->nb[2], offset);
    return times_columns(context, view, choice.columns);
}

// The first matmul reorders the weight, while the second may need it in ggml's layout.
static struct ggml_tensor *both_matmuls(struct ggml_context *context, Side *side, Choice choice) {
    struct ggml_tensor *whole = matmul(context, side, choice), *part = view_matmul(context, side, choice);
    return ggml_add(context, ggml_view_3d(context, whole, part->ne[0], part->ne[1], part->ne[2], whole->nb[1], whole->nb[2], 0), part);
}

static struct ggml_tensor *ids(struct ggml_context *context, int64_t count, int64_t lists) {
    return input(ggml_new_tensor_2d(context, GGML_TYPE_I32, count, lists));
}

static struct ggml_tensor *lookup(struct ggml_context *context, Side *side, Choice choice) {
    (void)choice;
    return ggml_get_rows(context, side->weight, ids(context, LOOKUPS, side->weight->ne[2]));
}

static struct ggml_tensor *experts(struct ggml_context *context, Side *side, Choice choice) {
    struct ggml_tensor *tokens = input(ggml_new_tensor_3d(context, GGML_TYPE_F32, WIDTH, 1, choice.columns));
    const int64_t used = side->weight->ne[2] < EXPERTS_USED ? 1 : EXPERTS_USED;
    return ggml_mul_mat_id(context, side->weight, tokens, ids(context, used, choice.columns));
}

static struct ggml_tensor *dequantized(struct ggml_context *context, Side *side, Choice choice) {
    (void)choice;
    return ggml_cast(context, side->weight, GGML_TYPE_F32);
}

static struct ggml_tensor *matmul_of_overwritten(struct ggml_context *context, Side *side, Choice choice) {
    return times_columns(context, ggml_cpy(context, side->before, side->weight), choice.columns);
}

// Gives both sides the same inputs. Each list of ids counts on from a random start, so none repeats an expert.
static void set_inputs(struct ggml_context *context, uint32_t id_limit) {
    for (struct ggml_tensor *t = ggml_get_first_tensor(context); t; t = ggml_get_next_tensor(context, t)) {
        if (!(t->flags & GGML_TENSOR_FLAG_INPUT)) continue;
        int32_t *words = malloc(ggml_nbytes(t));
        if (t->type == GGML_TYPE_F32) fill_randomly((float *)words, ggml_nelements(t));
        for (int64_t i = 0; t->type == GGML_TYPE_I32 && i < ggml_nelements(t); i++)
            words[i] = i % t->ne[0] ? (words[i - 1] + 7) % id_limit : below(id_limit);
        ggml_backend_tensor_set(t, words, 0, ggml_nbytes(t));
        free(words);
    }
}

static void compute(Builder build, Choice choice, double tolerance) {
    struct ggml_context *contexts[SIDES];
    struct ggml_tensor *results[SIDES];
    const uint64_t inputs_seed = random_state;
    BOTH(side) {
        struct ggml_context *context = contexts[side - sides] = new_context();
        struct ggml_cgraph *graph = ggml_new_graph(context);
        ggml_build_forward_expand(graph, results[side - sides] = build(context, side, choice));
        CHECK(ggml_gallocr_reserve(side->allocator, graph) && ggml_gallocr_alloc_graph(side->allocator, graph));
        random_state = inputs_seed;
        set_inputs(context, build == experts ? WEIGHT->ne[2] : WEIGHT->ne[1]);
        CHECK(ggml_backend_graph_compute(side->backend, graph) == GGML_STATUS_SUCCESS);
    }
    CHECK(agree(results[DEVICE], results[CPU], tolerance));
    BOTH(side) ggml_free(contexts[side - sides]);
}

static void compare_bytes(struct ggml_tensor *ours, struct ggml_tensor *reference, size_t offset, size_t size) {
    char *bytes = malloc(size);
    ggml_backend_tensor_get(ours, bytes, offset, size);
    CHECK(memcmp(bytes, (char *)reference->data + offset, size) == 0);
    free(bytes);
}

static void write_bytes(size_t offset, size_t size) {
    char *bytes = random_contents(WEIGHT, 1);
    BOTH(side) ggml_backend_tensor_set(side->weight, bytes + offset, offset, size);
    free(bytes);
}

static void write_neighbour(void) {
    char *bytes = random_contents(WEIGHT, 1);
    BOTH(side) ggml_backend_tensor_set(side->before, bytes, 0, ggml_nbytes(WEIGHT));
    free(bytes);
}

enum Action { COLUMN, PROMPT_COLUMNS, LOOKUP, STRIP_VIEW, ANY_VIEW, WHOLE_AND_VIEW, EXPERTS, DEQUANTIZE, READ_PART,
              READ_ALL, WRITE_PART, WRITE_ALL, MEMSET_PART, COPY_OUT, COPY_IN, GRAPH_WRITE, CLEAR, ACTIONS };

static void act(enum Action action) {
    const double quantized = 5e-4, exact = 1e-12;
    const size_t bytes = ggml_nbytes(WEIGHT), offset = below(bytes), size = 1 + below(bytes - offset);
    const int64_t rows = WEIGHT->ne[1], first_row = below(rows), strip = first_row / 16 * 16;
    const Choice one = {.columns = 1}, any_view = {1, first_row / 2, rows / 2, 256 * below(2)};
    fprintf(stderr, "step %d\n", action);
    switch (action) {
    case COLUMN: return compute(matmul, one, quantized);
    case PROMPT_COLUMNS: return compute(matmul, (Choice){.columns = PROMPT}, quantized);
    case LOOKUP: return compute(lookup, one, exact);
    case STRIP_VIEW: return compute(view_matmul, (Choice){1, strip, rows - strip, 0}, quantized);
    case ANY_VIEW: return compute(view_matmul, any_view, quantized);
    case WHOLE_AND_VIEW: return compute(both_matmuls, (Choice){1, 3, rows - 3, 0}, quantized);
    case EXPERTS: return compute(experts, (Choice){.columns = 3}, quantized);
    case DEQUANTIZE: return compute(dequantized, one, exact);
    case READ_PART: return compare_bytes(sides[DEVICE].weight, WEIGHT, offset, size);
    case READ_ALL: return compare_bytes(sides[DEVICE].weight, WEIGHT, 0, bytes);
    case WRITE_PART: return write_bytes(offset, size);
    case WRITE_ALL: return write_bytes(0, bytes);
    case MEMSET_PART:
        BOTH(side) ggml_backend_tensor_memset(side->weight, 0, offset, size / 4);
        return;
    case COPY_OUT:
        BOTH(side) ggml_backend_tensor_copy(side->weight, side->after);
        return compare_bytes(sides[DEVICE].after, WEIGHT, 0, bytes);
    case COPY_IN:
        BOTH(side) ggml_backend_tensor_copy(side->before, side->weight);
        return write_neighbour();
    case GRAPH_WRITE:
        compute(matmul_of_overwritten, one, quantized);
        return write_neighbour();
    default:
        BOTH(side) ggml_backend_buffer_clear(side->buffer, 0);
        compare_bytes(sides[DEVICE].weight, WEIGHT, 0, bytes);
        write_neighbour();
        return write_bytes(0, bytes / 2);
    }
}

// Each action comes first in some episode, right after a matmul has reordered the weight.
static void episode(enum ggml_type type, enum Action opening) {
    // Whole strips; strips and a plain tail; experts; experts that cannot be reordered.
    const int64_t shapes[][2] = {{48, 1}, {41, 1}, {32, 4}, {48, 1}, {41, 1}, {32, 4}, {24, 2}};
    const int64_t *shape = shapes[below(COUNT(shapes))];
    BOTH(side) {
        side->context = new_context();
        side->before = ggml_new_tensor_3d(side->context, type, WIDTH, shape[0], shape[1]);
        side->weight = ggml_dup_tensor(side->context, side->before);
        side->after = ggml_dup_tensor(side->context, side->before);
        CHECK((side->buffer = ggml_backend_alloc_ctx_tensors(side->context, side->backend)));
    }
    write_neighbour();
    act(WRITE_ALL);
    act(below(2) ? COLUMN : PROMPT_COLUMNS);
    act(opening);
    for (int step = 0; step < STEPS; step++) act(below(3) ? below(ACTIONS) : COLUMN);
    act(COLUMN);
    act(READ_ALL);
    compare_bytes(sides[DEVICE].before, sides[CPU].before, 0, ggml_nbytes(WEIGHT));
    BOTH(side) {
        ggml_backend_buffer_free(side->buffer);
        ggml_free(side->context);
    }
}

int main(int argc, char **argv) {
    CHECK(argc > 3);
    ggml_backend_load_all();
    BOTH(side) {
        CHECK((side->backend = ggml_backend_init_by_name(side == sides ? "SYCL0" : "CPU", NULL)));
        side->allocator = ggml_gallocr_new(ggml_backend_get_default_buffer_type(side->backend));
    }
    for (int argument = 3; argument < argc; argument++) {
        const enum ggml_type type = type_named(argv[argument]);
        random_state = strtoull(argv[1], NULL, 10) + type;
        for (int index = 0; index < atoi(argv[2]); index++) episode(type, index % ACTIONS);
        printf("%s passed\n", argv[argument]);
    }
    BOTH(side) {
        ggml_gallocr_free(side->allocator);
        ggml_backend_free(side->backend);
    }
}
