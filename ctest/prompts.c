// Continues several prompts greedily in one process, and prints one line for each. Each also gets a line in the log.
//
// usage: prompts MODEL TOKENS PROMPT...
#include "check.h"
#include "llama.h"

int main(int argc, char **argv) {
    CHECK(argc > 3);
    ggml_backend_load_all();
    struct llama_model_params placement = llama_model_default_params();
    placement.n_gpu_layers = 999;
    struct llama_model *model = llama_model_load_from_file(argv[1], placement);
    CHECK(model);
    const struct llama_vocab *vocabulary = llama_model_get_vocab(model);
    struct llama_context_params sizes = llama_context_default_params();
    sizes.n_ctx = sizes.n_batch = sizes.n_ubatch = 256;
    sizes.n_threads = sizes.n_threads_batch = 1;
    struct llama_context *context = llama_init_from_model(model, sizes);
    CHECK(context);
    struct llama_sampler *greedy = llama_sampler_init_greedy();

    for (int argument = 3; argument < argc; argument++) {
        fprintf(stderr, "starting a prompt\n");
        llama_memory_clear(llama_get_memory(context), true);
        llama_token tokens[128];
        int count = llama_tokenize(vocabulary, argv[argument], strlen(argv[argument]), tokens, COUNT(tokens), true, false);
        for (int generated = 0; generated < atoi(argv[2]); generated++, count = 1) {
            CHECK(llama_decode(context, llama_batch_get_one(tokens, count)) == 0);
            tokens[0] = llama_sampler_sample(greedy, context, -1);
            char piece[64];
            printf("%.*s", llama_token_to_piece(vocabulary, tokens[0], piece, sizeof piece, 0, false), piece);
        }
        putchar('\n');
    }
    llama_sampler_free(greedy);
    llama_free(context);
    llama_model_free(model);
}
