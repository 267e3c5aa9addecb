// Runs the model of toy.h in one of several scenarios.
//
// usage: toy SCENARIO DEVICES
//   once     load, prompt, decode and unload; prints how each step ended
//   again    the same three times, unloading the library in between
//   abandon  exits with a graph in flight
//   threads  loads on one thread, runs on two others, and reads the weights meanwhile
//   list     prints what the devices say of themselves, and opens none
#include "toy.h"

#include <pthread.h>
#include <unistd.h>

static int devices;
static Streams streams;
static Toy toy;

static void once(void) {
    if (!open_streams(&streams, devices)) {
        puts("no-backend");
        return close_streams(&streams);
    }
    const bool is_loaded = load(&toy, &streams);
    printf(is_loaded ? "loaded" : "no-buffer");
    bool was_poisoned = false;
    for (int tokens = PROMPT; is_loaded && tokens; tokens /= PROMPT) {
        Batch batch = new_batch(&toy, &streams, tokens);
        for (int turn = 0; turn < (tokens > 1 ? 1 : REPEATS); turn++) {
            const Result result = run(&batch);
            CHECK(!was_poisoned || result == FAILED);
            was_poisoned |= result == POISONED;
            printf(" %s", (const char *[]){"right", "poisoned", "failed"}[result]);
        }
        free_batch(&batch);
    }
    putchar('\n');
    unload(&toy);
    close_streams(&streams);
}

static void again(void) {
    for (int round = 0; round < 3; round++) {
        once();
        ggml_backend_unload(ggml_backend_reg_by_name("SYCL"));
        CHECK(!ggml_backend_dev_by_name("SYCL0") && ggml_backend_load(getenv("GGML_BACKEND_PATH")));
    }
}

static void abandon(void) {
    CHECK(open_streams(&streams, devices) && load(&toy, &streams));
    Batch batch = new_batch(&toy, &streams, PROMPT);
    CHECK(submit(&batch));
    puts("in flight");
}

static void *loader(void *nothing) {
    CHECK(open_streams(&streams, devices) && load(&toy, &streams));
    close_streams(&streams);
    return nothing;
}

static void *runner(void *tokens) {
    Streams own;
    CHECK(open_streams(&own, devices));
    Batch batch = new_batch(&toy, &own, (intptr_t)tokens);
    for (int turn = 0; turn < 40; turn++) {
        CHECK(run(&batch) == RIGHT);
        // Reading a weight restores it, under the other thread's plans, and the next matmul reorders it again.
        char bytes[WIDTH * WIDTH];
        ggml_backend_tensor_get(toy.up[turn % LAYERS], bytes, 0, ggml_nbytes(toy.up[0]));
        CHECK(memcmp(bytes, contents[2 * (turn % LAYERS)], ggml_nbytes(toy.up[0])) == 0);
    }
    free_batch(&batch);
    close_streams(&own);
    return NULL;
}

static void threads(void) {
    pthread_t ids[2];
    CHECK(!pthread_create(ids, NULL, loader, NULL) && !pthread_join(ids[0], NULL));
    CHECK(!pthread_create(ids, NULL, runner, (void *)1) && !pthread_create(ids + 1, NULL, runner, (void *)PROMPT));
    CHECK(!pthread_join(ids[0], NULL) && !pthread_join(ids[1], NULL));
    unload(&toy);
    puts("passed");
}

static void list(void) {
    struct ggml_context *c = new_context();
    struct ggml_tensor *query = ggml_new_tensor_2d(c, GGML_TYPE_F32, 64, 8), *key = ggml_new_tensor_2d(c, GGML_TYPE_F16, 64, 256);
    ggml_backend_reg_t registry = ggml_backend_reg_by_name("SYCL");
    for (size_t index = 0; index < ggml_backend_reg_dev_count(registry); index++) {
        ggml_backend_dev_t device = ggml_backend_reg_dev_get(registry, index);
        struct ggml_backend_dev_props is;
        ggml_backend_dev_get_props(device, &is);
        printf("%s; %s; %s; attention=%d offloads_8=%d pins=%d largest_pinned=%zu maps=%d\n", is.description,
               is.type == GGML_BACKEND_DEVICE_TYPE_IGPU ? "integrated" : "discrete", is.device_id,
               ggml_backend_dev_supports_op(device, ggml_flash_attn_ext(c, query, key, key, NULL, 1, 0, 0)),
               ggml_backend_dev_offload_op(device, ggml_mul_mat(c, key, query)), is.caps.host_buffer,
               ggml_backend_buft_get_max_size(ggml_backend_dev_host_buffer_type(device)) >> 20, is.caps.buffer_from_host_ptr);
    }
    ggml_free(c);
}

int main(int argc, char **argv) {
    const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {{"once", once}, {"again", again}, {"abandon", abandon}, {"threads", threads}, {"list", list}};
    CHECK(argc == 3);
    alarm(600); // a hang fails too
    devices = atoi(argv[2]);
    ggml_backend_load_all();
    prepare_reference();
    for (size_t index = 0; index < COUNT(scenarios); index++) {
        if (strcmp(argv[1], scenarios[index].name) == 0) scenarios[index].run();
    }
    for (size_t index = 0; index < COUNT(contents); index++) free(contents[index]);
}
