// Runs random graphs on SYCL0 and on the CPU, and shrinks one whose results differ.
//
// ggml's allocator places the device's results, so they share addresses. The CPU's each have memory of their own. Every
// graph runs with three sets of inputs, by when it is being replayed, and in three ways: whole, through a scheduler whose
// callback stops to read nodes, and split between the device and the CPU.
//
// usage: differential FIRST_SEED COUNT [PIECE...]   random graphs of those pieces, or of all
//        differential each [PIECE...]               each piece alone and whole, in decode and in prefill
#include "differential/inputs.h"
#include "differential/pieces.h"

typedef enum { REFERENCE, WHOLE, WITH_CALLBACK, SPLIT, WAYS } Way;
static const char *const WAY_NAMES[] = {"on the CPU", "whole", "with a callback", "split with the CPU"};
enum { RUNS = 3 };
// The styles of a piece, for each number of tokens. After so many seeds, all pieces get new ones.
enum { STYLES = 2, SEEDS_PER_STYLES = 10000 };

// The bound on the normalized squared error. Each quantized matmul adds about 1e-4 on the CPU and a graph has dozens,
// while a step that reads or writes the wrong bytes gives about 1.
static const double TOLERANCE = 1e-2;
// The CPU rounds a matmul's source to blocks whose scale is a half float, which loses up to 4e-6 of each value however
// small they are. So it is no reference for smaller values than this, and their errors count as if they had this size.
static const double SMALLEST_SIZE = 5e-5;

static ggml_backend_t device, cpu;
static Weights device_weights, cpu_weights;
static ggml_gallocr_t allocators[WAYS];
static ggml_backend_sched_t schedulers[WAYS];
static Graph graphs[WAYS];
static Way way_count = WAYS;
static int run_count = RUNS;
// The indices of the pieces to draw from.
static size_t kinds[COUNT(PIECES)], kind_count;

static char failure[256];
static double largest_error;
static long compared, device_nodes;
static int passed, failed;

static uint64_t style_of(size_t kind, int tokens, uint64_t number) {
    uint64_t style = number * (MOST_TOKENS + 1) + tokens;
    for (const char *letter = PIECES[kind].name; *letter; letter++) style = scrambled(style) + *letter;
    return scrambled(style);
}

static Recipe random_recipe(uint64_t seed) {
    reseed(seed);
    // Fusion keeps small results in a ring buffer. The widest values do not fit it from 33 tokens on, and those of
    // eight experts from 5 tokens on.
    Recipe recipe = {.seed = seed, .tokens = ONE_OF(1, 1, 1, 6, 6, 12, MOST_TOKENS)};
    recipe.sequences = recipe.tokens == 1 || one_in(2) ? 1 : recipe.tokens == MOST_TOKENS ? 2 : ONE_OF(2, 3, 6);
    recipe.has_joins = one_in(16);
    recipe.count = 3 + below(recipe.tokens > 12 ? 4 : MOST_PIECES - 2);
    for (int i = 0; i < recipe.count; i++) {
        const size_t kind = recipe.pieces[i].kind = kinds[below(kind_count)];
        recipe.pieces[i].style = style_of(kind, recipe.tokens, seed / SEEDS_PER_STYLES * STYLES + below(STYLES));
        recipe.pieces[i].seed = seed * MOST_PIECES + i + 0x5eed00000000u;
        recipe.pieces[i].is_watched = one_in(4);
        recipe.pieces[i].is_reordered = one_in(2);
    }
    return recipe;
}

static bool is_view(Tensor node) {
    return node->op == GGML_OP_VIEW || node->op == GGML_OP_RESHAPE || node->op == GGML_OP_PERMUTE || node->op == GGML_OP_TRANSPOSE;
}

// Whether an op in place changes the bytes after the node has computed them.
static bool is_overwritten(const Graph *g, Tensor node) {
    Tensor owner = node->view_src ? node->view_src : node;
    for (Tensor later = ggml_get_next_tensor(g->c, node); later; later = ggml_get_next_tensor(g->c, later)) {
        if (later->view_src == owner && !is_view(later)) return true;
    }
    return false;
}

// With fewer tokens than snapshots, a recurrence leaves the end of its result unwritten.
static bool has_unwritten_end(const Graph *g, Tensor node) {
    const bool has_snapshots = node->op == GGML_OP_GATED_DELTA_NET || node->op == GGML_OP_SSM_SCAN;
    return has_snapshots && node->op_params[0] > g->recipe->tokens / g->recipe->sequences;
}

static bool is_comparable(const Graph *g, Tensor node) {
    const bool is_computed = node->op != GGML_OP_NONE && !ggml_is_empty(node) && !has_unwritten_end(g, node);
    return is_computed && node->type == GGML_TYPE_F32 && ggml_is_contiguous(node) && !is_overwritten(g, node);
}

static int tensor_count(const Graph *g) {
    int count = 0;
    for (Tensor t = ggml_get_first_tensor(g->c); t; t = ggml_get_next_tensor(g->c, t)) count++;
    return count;
}

// A random one of the tensors from number `first` on.
static Tensor tensor_since(Graph *g, int first) {
    Tensor tensor = ggml_get_first_tensor(g->c);
    for (int skipped = first + below(tensor_count(g) - first); skipped > 0; skipped--) tensor = ggml_get_next_tensor(g->c, tensor);
    return tensor;
}

// Makes a result in the middle of a piece an output, or gives it one more reader.
static void watch(Graph *g, Tensor node) {
    if (node->view_src || !is_comparable(g, node)) return;
    for (int v = 0; v < g->value_count; v++) g->is_read[v] |= g->values[v] == node;
    if (one_in(2)) node = fenced(g, node);
    ggml_set_output(node);
    compare_later(g, node);
}

static void build(Graph *g, const Recipe *recipe, Weights *weights) {
    const struct ggml_init_params room = {MOST_TENSORS * ggml_tensor_overhead() + ggml_graph_overhead(), NULL, true};
    *g = (Graph){.recipe = recipe, .weights = weights, .kept = ggml_init(room), .c = ggml_init(room)};
    g->nodes = ggml_new_graph(g->c);
    for (int i = 0; i < recipe->count; i++) {
        if (recipe->pieces[i].is_left_out) continue;
        const int first_value = g->value_count, first_output = g->output_count, first_tensor = tensor_count(g);
        reseed(recipe->pieces[i].seed);
        g->style_state = recipe->pieces[i].style;
        PIECES[recipe->pieces[i].kind].build(g);
        if (recipe->pieces[i].is_watched) watch(g, tensor_since(g, first_tensor));
        // Most pieces enter the graph in their turn. The rest wait for a reader, so they interleave with later ones.
        reseed(~recipe->pieces[i].seed);
        if (recipe->pieces[i].is_reordered && one_in(2)) {
            Tensor early = tensor_since(g, first_tensor);
            if (early->op != GGML_OP_NONE) emit(g, early);
            continue;
        }
        for (int v = first_value; v < g->value_count; v++) emit(g, g->values[v]);
        for (int o = first_output; o < g->output_count; o++) emit(g, g->outputs[o]);
    }
    // A host may read any result that no node reads, even without flagging it as an output.
    reseed(recipe->seed);
    for (int v = 0; v < g->value_count; v++) {
        if (g->is_read[v]) continue;
        // A cast is its own source, so the allocator takes it for read and frees it.
        if (one_in(2) || g->values[v]->op == GGML_OP_CPY) ggml_set_output(g->values[v]);
        compare_later(g, g->values[v]);
    }
    for (int o = 0; o < g->output_count; o++) emit(g, g->outputs[o]);
    // The sources of a graph's last node never fuse away.
    if (recipe->count == 1 || one_in(2)) emit(g, fenced(g, row(g, HEAD)));
    g->kept_buffer = ggml_backend_alloc_ctx_tensors(g->kept, weights->backend);
}

static float *floats_of(Tensor tensor) {
    void *bytes = malloc(ggml_nbytes(tensor));
    ggml_backend_tensor_get(tensor, bytes, 0, ggml_nbytes(tensor));
    if (tensor->type == GGML_TYPE_F32) return bytes;
    float *values = malloc(ggml_nelements(tensor) * sizeof(float));
    ggml_get_type_traits(tensor->type)->to_float(bytes, values, ggml_nelements(tensor));
    free(bytes);
    return values;
}

// Row by row, since one wrong token or cell would vanish in the sum over all.
static void compare(Way way, Tensor ours, Tensor reference) {
    float *a = floats_of(ours), *b = floats_of(reference);
    const int64_t count = ggml_nelements(ours), length = ours->ne[0] < HEAD ? count : ours->ne[0];
    // Routing sets the scores of some experts to -Inf.
    for (int64_t i = 0; i < count; i++) {
        if (a[i] == -INFINITY && b[i] == -INFINITY) a[i] = b[i] = 0;
    }
    double mean_size = 0, worst = 0;
    for (int64_t i = 0; i < count; i++) mean_size += (double)b[i] * b[i] * length / count;
    CHECK(isfinite(mean_size));
    for (int64_t first = 0; first < count && !isnan(worst); first += length) {
        double error = 0, size = 0;
        for (int64_t i = first; i < first + length; i++) error += (double)(a[i] - b[i]) * (a[i] - b[i]), size += (double)b[i] * b[i];
        error /= fmax(fmax(size, mean_size), length * SMALLEST_SIZE * SMALLEST_SIZE);
        if (!(error <= worst)) worst = error;
    }
    if (worst <= TOLERANCE) largest_error = fmax(largest_error, worst);
    else if (!*failure) snprintf(failure, sizeof failure, "run %s, %s is off by %.2g", WAY_NAMES[way], ours->name, worst);
    compared++;
    free(a), free(b);
}

static Tensor in_reference(const Graph *g, Tensor tensor) {
    return (Tensor)((char *)ggml_get_mem_buffer(graphs[REFERENCE].c) + ((char *)tensor - (char *)ggml_get_mem_buffer(g->c)));
}

// Chooses the same nodes in every run, so that the subgraphs between them repeat and are replayed.
static bool is_chosen(const Graph *g, Tensor node, int one_of) {
    reseed(g->recipe->seed + ((char *)node - (char *)ggml_get_mem_buffer(g->c)));
    return one_in(one_of);
}

// Reads the node, as llama-eval-callback does, and a matmul's input, as llama-imatrix does.
static bool inspect(Tensor node, bool is_asking, void *graph) {
    const Graph *g = graph;
    const bool is_matmul = node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID;
    if (is_asking) return is_chosen(g, node, is_matmul ? 4 : 16);
    // The reference's caches have been written again since.
    const bool is_in_cache = node->view_src && node->view_src->op == GGML_OP_NONE;
    if (is_comparable(g, node) && !is_view(node) && !is_in_cache) {
        compare(WITH_CALLBACK, node, in_reference(g, node));
    }
    if (is_matmul && is_comparable(g, node->src[1])) compare(WITH_CALLBACK, node->src[1], in_reference(g, node->src[1]));
    return true;
}

// A node that writes into another tensor must run on the backend that holds that tensor.
static ggml_backend_t backend_for(const Graph *g, Way way, Tensor node) {
    Tensor owner = node->view_src ? node->view_src : node;
    if (owner->op == GGML_OP_NONE) return owner->buffer ? device : cpu;
    // The scheduler of ggml 0.27 aborts if the overlapping windows of a CONCAT have to change backends.
    if (owner->op == GGML_OP_CONCAT) return device;
    return way == SPLIT && is_chosen(g, owner, 8) ? cpu : device;
}

static void allocate(Graph *g, Way way) {
    for (int i = 0; i < ggml_graph_n_nodes(g->nodes); i++) {
        Tensor node = ggml_graph_node(g->nodes, i);
        // The allocator never reuses an output's memory, and the CPU backend never fuses an output away.
        if (way == REFERENCE) ggml_set_output(node);
        else CHECK(ggml_backend_supports_op(device, node));
        device_nodes += way == WHOLE;
    }
    if (!schedulers[way]) {
        CHECK(ggml_gallocr_reserve(allocators[way], g->nodes) && ggml_gallocr_alloc_graph(allocators[way], g->nodes));
        return;
    }
    ggml_backend_sched_reset(schedulers[way]);
    for (int i = 0; i < ggml_graph_n_nodes(g->nodes); i++) {
        Tensor node = ggml_graph_node(g->nodes, i);
        ggml_backend_sched_set_tensor_backend(schedulers[way], node, backend_for(g, way, node));
    }
    ggml_backend_sched_set_eval_callback(schedulers[way], way == WITH_CALLBACK ? inspect : NULL, g);
    CHECK(ggml_backend_sched_alloc_graph(schedulers[way], g->nodes));
}

static void run(Way way, const Draw *draw) {
    Graph *g = &graphs[way];
    fill_inputs(g, draw);
    if (schedulers[way]) CHECK(ggml_backend_sched_graph_compute(schedulers[way], g->nodes) == GGML_STATUS_SUCCESS);
    else CHECK(ggml_backend_graph_compute(g->weights->backend, g->nodes) == GGML_STATUS_SUCCESS);
    for (int o = 0; way != REFERENCE && o < g->output_count; o++) compare(way, g->outputs[o], graphs[REFERENCE].outputs[o]);
}

static void print_graph(const Graph *g) {
    for (int i = 0; i < ggml_graph_n_nodes(g->nodes); i++) {
        Tensor node = ggml_graph_node(g->nodes, i);
        printf("  %s = %s [%ld, %ld, %ld] at %p%s of", node->name, ggml_op_desc(node), node->ne[0], node->ne[1],
               node->ne[2], node->data, node->flags & GGML_TENSOR_FLAG_OUTPUT ? ", an output," : "");
        for (int s = 0; s < GGML_MAX_SRC && node->src[s]; s++) printf(" (%s)", node->src[s]->name);
        putchar('\n');
    }
}

static bool passes(const Recipe *recipe, bool is_printed) {
    static Draw draw;
    *failure = 0;
    for (Way way = 0; way < way_count; way++) {
        build(&graphs[way], recipe, way == REFERENCE ? &cpu_weights : &device_weights);
        allocate(&graphs[way], way);
    }
    for (int number = 0; number < run_count && !*failure; number++) {
        draw = (Draw){.seed = recipe->seed * RUNS + number};
        int attempts = 0;
        do {
            CHECK(attempts++ < 100);
            run(REFERENCE, &draw);
        } while (redraw_near_ties(&graphs[REFERENCE], &draw));
        for (Way way = WHOLE; way < way_count; way++) run(way, &draw);
    }
    if (is_printed) print_graph(&graphs[WHOLE]);
    for (Graph *g = graphs; g < graphs + way_count; g++) ggml_backend_buffer_free(g->kept_buffer), ggml_free(g->kept), ggml_free(g->c);
    return !*failure;
}

// Keeps the change if the recipe still fails with it.
static bool fails_with(Recipe *recipe, bool *setting, bool value) {
    if (*setting == value) return false;
    *setting = value;
    if (!passes(recipe, false)) return true;
    *setting = !value;
    return false;
}

static void shrink(Recipe *recipe) {
    // Shrinking may take long, so this must not wait for it.
    printf("seed %lu fails: %s\n", recipe->seed, failure);
    fflush(stdout);
    int left = recipe->count;
    for (bool has_shrunk = true; has_shrunk;) {
        has_shrunk = false;
        for (int i = recipe->count - 1; i >= 0; i--) {
            if (left > 1 && fails_with(recipe, &recipe->pieces[i].is_left_out, true)) has_shrunk = true, left--;
            if (recipe->pieces[i].is_left_out) continue;
            has_shrunk |= fails_with(recipe, &recipe->pieces[i].is_watched, false);
            has_shrunk |= fails_with(recipe, &recipe->pieces[i].is_reordered, false);
        }
    }
    printf("It still does with %d of its %d pieces:", left, recipe->count);
    for (int i = 0; i < recipe->count; i++) {
        if (!recipe->pieces[i].is_left_out) printf(" %s", PIECES[recipe->pieces[i].kind].name);
    }
    putchar('\n');
    passes(recipe, true);
    puts(failure);
}

static void check(Recipe recipe) {
    if (passes(&recipe, false)) passed++;
    else failed++, shrink(&recipe);
    fflush(stdout);
}

static void check_seeds(uint64_t first, uint64_t count) {
    for (uint64_t seed = first; seed < first + count; seed++) {
        // After a crash or a timeout, this last line tells the seed, and how the earlier ones did.
        fprintf(stderr, "seed %lu, after %d passed and %d failed\n", seed, passed, failed);
        check(random_recipe(seed));
    }
}

static void check_piece(size_t kind, int tokens, int sequences) {
    fprintf(stderr, "piece %s %dx%d\n", PIECES[kind].name, tokens / sequences, sequences);
    Recipe recipe = {.seed = 1, .tokens = tokens, .sequences = sequences, .count = 1};
    recipe.pieces[0].kind = kind;
    recipe.pieces[0].seed = recipe.pieces[0].style = style_of(kind, tokens, 0);
    check(recipe);
}

static void check_each_piece(void) {
    way_count = WHOLE + 1;
    run_count = 1;
    for (size_t i = 0; i < kind_count; i++) {
        check_piece(kinds[i], 1, 1);
        check_piece(kinds[i], 12, 1);
        if (PIECES[kinds[i]].has_sequences) check_piece(kinds[i], 12, 3);
        if (PIECES[kinds[i]].needs_long_prompt) check_piece(kinds[i], MOST_TOKENS, 1 + PIECES[kinds[i]].has_sequences);
    }
}

// All of them if there are no names.
static void choose_pieces(char **names, size_t count) {
    for (size_t kind = 0; kind < COUNT(PIECES); kind++) {
        bool is_named = count == 0;
        for (size_t i = 0; i < count; i++) is_named |= !strcmp(names[i], PIECES[kind].name);
        if (is_named) kinds[kind_count++] = kind;
    }
    CHECK(count == 0 || kind_count == count);
}

int main(int argc, char **argv) {
    const bool wants_each = argc >= 2 && !strcmp(argv[1], "each");
    const int first_name = wants_each ? 2 : 3;
    CHECK(argc >= first_name);
    choose_pieces(argv + first_name, argc - first_name);
    pools_blocks = true;
    ggml_backend_load_all();
    CHECK((device = ggml_backend_init_by_name("SYCL0", NULL)) && (cpu = ggml_backend_init_by_name("CPU", NULL)));
    ggml_backend_set_n_threads_t set_threads = ggml_backend_reg_get_proc_address(ggml_backend_reg_by_name("CPU"), "ggml_backend_set_n_threads");
    set_threads(cpu, 1);
    const struct ggml_init_params room = {MOST_WEIGHTS * ggml_tensor_overhead(), NULL, true};
    device_weights = (Weights){.backend = device, .context = ggml_init(room)};
    cpu_weights = (Weights){.backend = cpu, .context = ggml_init(room)};
    for (Way way = 0; way < WAYS; way++) {
        if (way <= WHOLE) allocators[way] = ggml_gallocr_new(ggml_backend_get_default_buffer_type(way == WHOLE ? device : cpu));
        else schedulers[way] = ggml_backend_sched_new((ggml_backend_t[]){device, cpu}, NULL, 2, GGML_DEFAULT_GRAPH_SIZE, false, false);
    }

    if (wants_each) check_each_piece();
    else check_seeds(strtoull(argv[1], NULL, 10), strtoull(argv[2], NULL, 10));
    printf("%d graphs passed and %d failed; %ld nodes, %ld comparisons, the largest error %.1e\n", passed, failed, device_nodes,
           compared, largest_error);

    for (Way way = 0; way < WAYS; way++) ggml_gallocr_free(allocators[way]), ggml_backend_sched_free(schedulers[way]);
    for (int i = 0; i < cpu_weights.count; i++) ggml_backend_buffer_free(cpu_weights.buffers[i]), ggml_backend_buffer_free(device_weights.buffers[i]);
    ggml_backend_free(device), ggml_backend_free(cpu);
    return failed > 0 || passed == 0;
}
