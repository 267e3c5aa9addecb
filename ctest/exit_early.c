// Decodes one token, and exits without freeing anything while kernels are being compiled in the background.
//
// usage: exit_early MODEL main|thread
#include "check.h"
#include "llama.h"

#include <glob.h>
#include <pthread.h>
#include <unistd.h>

enum { STATUS = 42 };

static size_t stored_kernels(void) {
    char pattern[4096];
    snprintf(pattern, sizeof pattern, "%s/ggml-sycl/*.bin", getenv("SYCL_CACHE_DIR"));
    glob_t found;
    CHECK(glob(pattern, 0, NULL, &found) == 0);
    const size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void *leave(void *nothing) {
    const size_t before = stored_kernels();
    while (stored_kernels() == before) usleep(10000);
    // By now the next compilation is well under way.
    usleep(50000);
    exit(STATUS);
    return nothing;
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    alarm(600); // a hang fails too
    ggml_backend_load_all();
    struct llama_model_params placement = llama_model_default_params();
    placement.n_gpu_layers = 999;
    struct llama_model *model = llama_model_load_from_file(argv[1], placement);
    CHECK(model);
    struct llama_context *context = llama_init_from_model(model, llama_context_default_params());
    llama_token token = 1;
    CHECK(context && llama_decode(context, llama_batch_get_one(&token, 1)) == 0);

    if (strcmp(argv[2], "main") == 0) leave(NULL);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, leave, NULL) == 0);
    pthread_join(thread, NULL);
}
