// A model of two layers that is loaded and run as llama.cpp does it: through the scheduler, with events and pinned
// memory, on one or two devices. It expects failures, and ends the program only on a wrong answer.
#pragma once
#include "check.h"

#include <math.h>

enum { LAYERS = 2, WIDTH = 256, PROMPT = 20, REPEATS = 3 };

typedef struct {
    int count; // without the CPU's, which follows
    ggml_backend_t backends[LAYERS + 1];
} Streams;

typedef struct {
    struct ggml_context *contexts[LAYERS];
    ggml_backend_buffer_t buffers[LAYERS];
    struct ggml_tensor *up[LAYERS], *down[LAYERS];
} Toy;

typedef enum { RIGHT, POISONED, FAILED } Result;

static char *contents[2 * LAYERS];
static float input[PROMPT * WIDTH], expected[PROMPT * WIDTH];

static inline void close_streams(Streams *streams) {
    for (int index = 0; index <= streams->count; index++) ggml_backend_free(streams->backends[index]);
}

static inline bool open_streams(Streams *streams, int count) {
    *streams = (Streams){count, {0}};
    bool are_open = true;
    for (int index = 0; index <= count; index++) {
        const char *name = index == count ? "CPU" : index ? "SYCL1" : "SYCL0";
        are_open &= (streams->backends[index] = ggml_backend_init_by_name(name, NULL)) != NULL;
    }
    return are_open;
}

static inline void unload(Toy *toy) {
    for (int layer = 0; layer < LAYERS; layer++) {
        ggml_backend_buffer_free(toy->buffers[layer]);
        ggml_free(toy->contexts[layer]);
    }
}

static inline bool load(Toy *toy, const Streams *streams) {
    *toy = (Toy){0};
    for (int layer = 0; layer < LAYERS; layer++) {
        struct ggml_context *context = toy->contexts[layer] = new_context();
        struct ggml_tensor *matrices[] = {
            toy->up[layer] = ggml_set_name(ggml_new_tensor_2d(context, GGML_TYPE_Q4_0, WIDTH, WIDTH), "up\n%s\033[2J"),
            toy->down[layer] = ggml_set_name(ggml_new_tensor_2d(context, GGML_TYPE_Q4_0, WIDTH, WIDTH), "down"),
        };
        ggml_backend_t backend = streams->backends[streams->count ? layer % streams->count : 0];
        if (!(toy->buffers[layer] = ggml_backend_alloc_ctx_tensors(context, backend))) return false;
        ggml_backend_buffer_set_usage(toy->buffers[layer], GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
        ggml_backend_buffer_clear(toy->buffers[layer], 0);
        for (int index = 0; index < 2; index++) {
            char **bytes = &contents[2 * layer + index];
            if (!*bytes) *bytes = random_contents(matrices[index], 0.2f);
            ggml_backend_tensor_set(matrices[index], *bytes, 0, ggml_nbytes(matrices[index]));
        }
    }
    return true;
}

typedef struct {
    ggml_backend_sched_t scheduler;
    struct ggml_context *context;
    struct ggml_cgraph *graph;
    struct ggml_tensor *in, *out;
    ggml_backend_buffer_t pinned;
    bool is_allocated;
} Batch;

static inline Batch new_batch(const Toy *toy, Streams *streams, int tokens) {
    Batch batch = {.context = new_context()};
    struct ggml_context *c = batch.context;
    struct ggml_tensor *x = batch.in = ggml_new_tensor_2d(c, GGML_TYPE_F32, WIDTH, tokens);
    ggml_set_input(x);
    for (int layer = 0; layer < LAYERS; layer++) {
        struct ggml_tensor *hidden = ggml_silu(c, ggml_mul_mat(c, toy->up[layer], ggml_rms_norm(c, x, 1e-5f)));
        x = ggml_add(c, ggml_mul_mat(c, toy->down[layer], hidden), x);
    }
    ggml_set_output(batch.out = x);
    ggml_build_forward_expand(batch.graph = ggml_new_graph(c), x);
    batch.scheduler = ggml_backend_sched_new(streams->backends, NULL, streams->count + 1, 64, streams->count > 1, true);
    batch.is_allocated = ggml_backend_sched_alloc_graph(batch.scheduler, batch.graph);

    ggml_backend_buffer_type_t kind = ggml_backend_dev_host_buffer_type(ggml_backend_get_device(streams->backends[0]));
    CHECK((batch.pinned = ggml_backend_buft_alloc_buffer(kind ? kind : ggml_backend_cpu_buffer_type(), sizeof expected)));
    return batch;
}

static inline bool submit(Batch *batch) {
    if (!batch->is_allocated) return false;
    // Otherwise the previous run's answer would pass for a right one.
    ggml_backend_buffer_clear(batch->pinned, 0);
    ggml_backend_tensor_memset(batch->out, 0, 0, ggml_nbytes(batch->out));
    ggml_backend_tensor_set(batch->in, input, 0, ggml_nbytes(batch->in));
    if (ggml_backend_sched_graph_compute_async(batch->scheduler, batch->graph) != GGML_STATUS_SUCCESS) return false;
    ggml_backend_t last = ggml_backend_sched_get_tensor_backend(batch->scheduler, batch->out);
    ggml_backend_tensor_get_async(last, batch->out, ggml_backend_buffer_get_base(batch->pinned), 0, ggml_nbytes(batch->out));
    return true;
}

static inline Result run(Batch *batch) {
    const bool is_submitted = submit(batch);
    ggml_backend_sched_synchronize(batch->scheduler);
    if (!is_submitted) return FAILED;
    const float *values = ggml_backend_buffer_get_base(batch->pinned);
    double error = 0, size = 0;
    int64_t poisoned = 0;
    for (int64_t i = 0; i < ggml_nelements(batch->out); i++) {
        poisoned += isnan(values[i]) != 0;
        error += pow(values[i] - expected[i], 2);
        size += pow(expected[i], 2);
    }
    if (poisoned == ggml_nelements(batch->out)) return POISONED;
    CHECK(error < 1e-3 * size);
    return RIGHT;
}

static inline void free_batch(Batch *batch) {
    ggml_backend_sched_free(batch->scheduler);
    ggml_backend_buffer_free(batch->pinned);
    ggml_free(batch->context);
}

// Makes random weights and a random input, and has the CPU give the answer.
static inline void prepare_reference(void) {
    Streams cpu;
    Toy toy;
    fill_randomly(input, COUNT(input));
    CHECK(open_streams(&cpu, 0) && load(&toy, &cpu));
    Batch batch = new_batch(&toy, &cpu, PROMPT);
    CHECK(submit(&batch));
    memcpy(expected, ggml_backend_buffer_get_base(batch.pinned), sizeof expected);
    free_batch(&batch);
    unload(&toy);
    close_streams(&cpu);
}
