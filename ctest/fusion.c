// Runs random forms of a layer on SYCL0 and on the CPU. Some intermediate results are made outputs or given a further
// reader, and between repeats of the graph its inputs, parameters, addresses and layouts change.
//
// usage: fusion SEED EPISODES
#include "layer.h"

enum { DEVICE, CPU, SIDES, MOST_WATCHED = 3 };

// The tolerance that test-backend-ops has for one quantized matmul.
static const double TOLERANCE = 5e-4;

static ggml_backend_t backends[SIDES];
static Layer layers[SIDES];
static struct ggml_tensor *watched[SIDES][MOST_WATCHED];
static int watched_count;

// Both sides get the same random numbers.
static void on_both(void (*step)(Layer *)) {
    const uint64_t seed = random_state;
    for (int side = 0; side < SIDES; side++) {
        random_state = seed;
        step(&layers[side]);
    }
}

static void watch_intermediates(Layer *layer) {
    const int nodes = ggml_graph_n_nodes(layer->graph);
    for (int index = 0; index < watched_count; index++) {
        // MoE routing has only a few nodes, which a uniform choice would seldom hit.
        const bool wants_soft_max = layer->form.experts && !below(4);
        struct ggml_tensor *node;
        do node = ggml_graph_node(layer->graph, below(nodes));
        while (node->type != GGML_TYPE_F32 || node->view_src || (wants_soft_max && node->op != GGML_OP_SOFT_MAX));
        if (below(2)) node = ggml_scale(layer->work, node, 2);
        ggml_set_output(node);
        ggml_build_forward_expand(layer->graph, watched[layer - layers][index] = node);
    }
}

static void compute(Layer *layer) { CHECK(ggml_backend_graph_compute(layer->backend, layer->graph) == GGML_STATUS_SUCCESS); }

// The second run of a graph records it and the third replays it, so a change after these meets a finished plan.
static void run_and_compare(void) {
    for (int repeat = 0; repeat < 3; repeat++) {
        on_both(set_tokens);
        on_both(compute);
        CHECK(agree(layers[DEVICE].output, layers[CPU].output, TOLERANCE));
        for (int index = 0; index < watched_count; index++) CHECK(agree(watched[DEVICE][index], watched[CPU][index], TOLERANCE));
    }
}

static void change_a_parameter(Layer *layer) { memcpy(layer->last_norm->op_params, &(float){100}, sizeof(float)); }

static void change_addresses(Layer *layer) {
    void *k = layer->k_cache->data, *v = layer->v_cache->data;
    for (struct ggml_tensor *t = ggml_get_first_tensor(layer->work); t; t = ggml_get_next_tensor(layer->work, t)) {
        if (t->view_src == layer->k_cache || t->view_src == layer->v_cache) t->data = t->data == k ? v : k;
    }
    layer->k_cache->data = v;
    layer->v_cache->data = k;
}

// A partial write leaves a weight in ggml's layout for good, so the matmuls of one fusion then have different layouts.
static void change_layouts(Layer *layer) {
    for (struct ggml_tensor *t = ggml_get_first_tensor(layer->kept); t; t = ggml_get_next_tensor(layer->kept, t)) {
        if (ggml_is_quantized(t->type) && below(2)) ggml_backend_tensor_memset(t, 0, 0, ggml_nbytes(t) / 4);
    }
}

static void episode(int number) {
    const int tokens[] = {1, 1, 5, 12};
    // The first episode is a plain Llama layer, with no further outputs or readers.
    Form form = {GGML_TYPE_Q4_0, GGML_TYPE_Q4_0, .tokens = 1, .keys = 256};
    if (number > 0) {
        form = (Form){GGML_TYPE_Q4_0, below(3) ? GGML_TYPE_Q4_0 : GGML_TYPE_F16, tokens[below(COUNT(tokens))],
                      below(2) ? 256 : 640, !below(3), below(2), below(2), !below(3), below(2), !below(3), .qk_type = GGML_TYPE_Q4_0};
        if (!below(3)) {
            form.qk_type = below(2) ? GGML_TYPE_Q4_K : GGML_TYPE_Q5_K;
            form.v_type = GGML_TYPE_Q6_K;
        }
    }
    watched_count = number > 0 ? below(MOST_WATCHED + 1) : 0;
    fprintf(stderr, "episode %d\n", number);
    for (int side = 0; side < SIDES; side++) layers[side] = new_layer(backends[side], form);
    on_both(watch_intermediates);
    on_both(allocate_layer);

    run_and_compare();
    void (*const changes[])(Layer *) = {change_a_parameter, change_addresses, change_layouts};
    for (size_t index = 0; index < COUNT(changes); index++) {
        on_both(changes[index]);
        run_and_compare();
    }
    on_both(free_layer);
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    ggml_backend_load_all();
    CHECK((backends[DEVICE] = ggml_backend_init_by_name("SYCL0", NULL)));
    CHECK((backends[CPU] = ggml_backend_init_by_name("CPU", NULL)));
    random_state = strtoull(argv[1], NULL, 10);
    for (int number = 0; number < atoi(argv[2]); number++) episode(number);
    for (int side = 0; side < SIDES; side++) ggml_backend_free(backends[side]);
    puts("passed");
}
