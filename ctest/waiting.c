// Waits for one small graph, and prints the seconds that passed and the seconds that this thread computed.
#include "check.h"

#include <time.h>

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

int main(void) {
    ggml_backend_load_all();
    ggml_backend_t backend = ggml_backend_init_by_name("SYCL0", NULL);
    CHECK(backend);
    struct ggml_context *context = new_context();
    struct ggml_cgraph *graph = ggml_new_graph(context);
    ggml_build_forward_expand(graph, ggml_sqr(context, ggml_new_tensor_1d(context, GGML_TYPE_F32, 64)));
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(context, backend);

    CHECK(ggml_backend_graph_compute_async(backend, graph) == GGML_STATUS_SUCCESS);
    const double wall = seconds(CLOCK_MONOTONIC), thread = seconds(CLOCK_THREAD_CPUTIME_ID);
    ggml_backend_synchronize(backend);
    printf("%f %f\n", seconds(CLOCK_MONOTONIC) - wall, seconds(CLOCK_THREAD_CPUTIME_ID) - thread);

    ggml_backend_buffer_free(buffer);
    ggml_backend_free(backend);
    ggml_free(context);
}
