// Gives a model the batches of a server's chat: each turn a prompt of another length, and then single tokens.
//
// usage: chat MODEL TURNS
#include "check.h"
#include "llama.h"

enum { MOST_TOKENS = 1024, CHECKPOINT_TOKENS = 4 };

static void decode(struct llama_context *context, int count) {
    llama_token tokens[MOST_TOKENS];
    for (int i = 0; i < count; i++) tokens[i] = below(256);
    CHECK(llama_decode(context, llama_batch_get_one(tokens, count)) == 0);
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    ggml_backend_load_all();
    struct llama_model_params placement = llama_model_default_params();
    placement.n_gpu_layers = 999;
    struct llama_model *model = llama_model_load_from_file(argv[1], placement);
    CHECK(model);
    struct llama_context_params sizes = llama_context_default_params();
    sizes.n_ctx = 16384;
    sizes.n_threads = sizes.n_threads_batch = 1;
    struct llama_context *context = llama_init_from_model(model, sizes);
    CHECK(context);

    for (int turn = 0; turn < atoi(argv[2]); turn++) {
        // Most messages are short.
        decode(context, 1 + below(MOST_TOKENS >> below(6)));
        // A recurrent state cannot be cut back, so the server saves it shortly before the prompt ends.
        if (llama_model_is_hybrid(model)) decode(context, CHECKPOINT_TOKENS);
        for (int left = 20 + below(100); left > 0; left--) decode(context, 1);
    }
    llama_free(context);
    llama_model_free(model);
}
