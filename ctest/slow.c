// Keeps SYCL0 busy for long, and prints for each run of a graph whether all its steps were done.
//
// A step passes over 1 GiB of ballast, and then adds one to a counter. The ballast is there for the simulated clock
// alone: with ZE_SIM_WRONG_KERNEL=elementwise it costs neither time nor memory.
//
// usage: slow STEPS RUNS
#include "check.h"

static ggml_backend_t backend;

// Adds without the element-wise kernel, which ZE_SIM_WRONG_KERNEL has turned off.
static struct ggml_tensor *count(struct ggml_context *context, struct ggml_tensor *counter, struct ggml_tensor *one) {
    return ggml_sum_rows(context, ggml_concat(context, counter, one, 0));
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    const int steps = atoi(argv[1]), runs = atoi(argv[2]), nodes = 3 * steps + 16;
    ggml_backend_load_all();
    CHECK((backend = ggml_backend_init_by_name("SYCL0", NULL)));
    const size_t size = nodes * ggml_tensor_overhead() + 2 * ggml_graph_overhead_custom(nodes, false);
    struct ggml_context *context = ggml_init((struct ggml_init_params){.mem_size = size, .no_alloc = true});
    struct ggml_cgraph *lead = ggml_new_graph_custom(context, nodes, false), *graph = ggml_new_graph_custom(context, nodes, false);

    struct ggml_tensor *ballast = ggml_new_tensor_1d(context, GGML_TYPE_F32, 1 << 28);
    struct ggml_tensor *start = ggml_new_tensor_1d(context, GGML_TYPE_F32, 1), *one = ggml_dup_tensor(context, start);
    struct ggml_tensor *counter = start;
    ggml_build_forward_expand(lead, ggml_sqr_inplace(context, ballast));
    for (int step = 0; step < steps; step++) {
        ggml_build_forward_expand(graph, ggml_sqr_inplace(context, ballast));
        ggml_build_forward_expand(graph, counter = count(context, counter, one));
    }
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(context, backend);
    ggml_backend_event_t has_begun = ggml_backend_event_new(ggml_backend_get_device(backend));
    CHECK(buffer && has_begun);
    ggml_backend_tensor_set(one, &(float){1}, 0, sizeof(float));

    for (int run = 0; run < runs; run++) {
        float value = 1000 * run;
        ggml_backend_tensor_set(start, &value, 0, sizeof value);
        // As in a pipeline, the read is queued after the device has started. It may then meet its deadline although the
        // graph was cancelled, and its success would hide that.
        CHECK(ggml_backend_graph_compute_async(backend, lead) == GGML_STATUS_SUCCESS);
        ggml_backend_event_record(has_begun, backend);
        CHECK(ggml_backend_graph_compute_async(backend, graph) == GGML_STATUS_SUCCESS);
        ggml_backend_event_synchronize(has_begun);
        ggml_backend_tensor_get_async(backend, counter, &value, 0, sizeof value);
        ggml_backend_synchronize(backend);
        puts(value == 1000 * run + steps ? "right" : "wrong");
    }

    ggml_backend_event_free(has_begun);
    ggml_backend_buffer_free(buffer);
    ggml_backend_free(backend);
    ggml_free(context);
}
