// Runs graphs on SYCL0 in an order that tests which plans are kept. The caller reads the log. Graphs are told apart
// there by their numbers of nodes.
//
// usage: kept_plans rounds|scratch
#include "check.h"

enum { K = 256, ROWS = 32, NODES = 400, GRAPHS = 100 };

static ggml_backend_t backend;

typedef struct {
    struct ggml_context *context;
    struct ggml_cgraph *graph;
    struct ggml_tensor *input, *result;
    ggml_backend_buffer_t buffer;
} Graph;

static Graph with_input(int columns) {
    Graph g = {.context = new_context()};
    g.graph = ggml_new_graph(g.context);
    g.result = g.input = ggml_new_tensor_2d(g.context, GGML_TYPE_F32, K, columns);
    return g;
}

static void allocate(Graph *g) {
    ggml_build_forward_expand(g->graph, g->result);
    CHECK((g->buffer = ggml_backend_alloc_ctx_tensors(g->context, backend)));
}

// It uses no scratch.
static Graph counting(int nodes) {
    Graph g = with_input(1);
    for (int i = 0; i < nodes; i++) g.result = ggml_add(g.context, g.result, g.input);
    allocate(&g);
    return g;
}

// It sums each column of its input, which it converts in scratch.
static Graph summing(int columns) {
    Graph g = with_input(columns);
    struct ggml_tensor *weights = ggml_new_tensor_2d(g.context, GGML_TYPE_F16, K, ROWS);
    g.result = ggml_mul_mat(g.context, weights, g.input);
    allocate(&g);
    static ggml_fp16_t ones[K * ROWS];
    for (size_t i = 0; i < COUNT(ones); i++) ones[i] = ggml_fp32_to_fp16(1);
    ggml_backend_tensor_set(weights, ones, 0, sizeof ones);
    return g;
}

// The result must be `factor` times the input, which is another in each run.
static void run(const Graph *g, int factor) {
    const float value = 1 + below(100);
    float *values = malloc(ggml_nbytes(g->input)), last;
    for (int64_t i = 0; i < ggml_nelements(g->input); i++) values[i] = value;
    ggml_backend_tensor_set(g->input, values, 0, ggml_nbytes(g->input));
    free(values);
    CHECK(ggml_backend_graph_compute(backend, g->graph) == GGML_STATUS_SUCCESS);
    ggml_backend_tensor_get(g->result, &last, ggml_nbytes(g->result) - sizeof last, sizeof last);
    CHECK(last == factor * value);
}

static void release(Graph *graphs, size_t count) {
    for (size_t i = 0; i < count; i++) {
        ggml_backend_buffer_free(graphs[i].buffer);
        ggml_free(graphs[i].context);
    }
}

// Three rounds of more plans than fit, and then two other graphs in turn.
static void rounds(void) {
    Graph graphs[GRAPHS + 2];
    for (size_t i = 0; i < COUNT(graphs); i++) graphs[i] = counting(NODES + (i >= GRAPHS));
    for (int i = 0; i < 3 * GRAPHS; i++) run(graphs + i % GRAPHS, NODES + 1);
    for (int i = 0; i < 20; i++) run(graphs + GRAPHS + i % 2, NODES + 2);
    release(graphs, COUNT(graphs));
}

// The last graph outgrows the scratch of the second.
static void scratch(void) {
    Graph graphs[] = {counting(3), summing(32), summing(1024)};
    for (int round = 0; round < 3; round++)
        for (size_t i = 0; i < COUNT(graphs); i++) run(graphs + i, i ? K : 4);
    release(graphs, COUNT(graphs));
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    ggml_backend_load_all();
    CHECK((backend = ggml_backend_init_by_name("SYCL0", NULL)));
    if (!strcmp(argv[1], "rounds")) rounds();
    else scratch();
    ggml_backend_free(backend);
}
