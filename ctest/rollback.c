// Prints a hybrid model's logits, one vector a line, while llama.cpp rolls back drafts and copies sequences.
//
// usage: rollback MODEL SNAPSHOTS    with 0 snapshots, nothing is rolled back
#include "check.h"
#include "llama.h"

enum { SEQUENCES = 3, MOST_TOKENS = 64 };

static struct llama_context *context;
static int vocabulary, lengths[SEQUENCES];

// Gives each of the listed sequences, which are digits, so many random tokens in one batch.
static void decode(const char *sequences, int tokens_each) {
    struct llama_batch batch = llama_batch_init(MOST_TOKENS, 0, 1);
    for (const char *digit = sequences; *digit; digit++) {
        for (int token = 0; token < tokens_each; token++) {
            const int i = batch.n_tokens++, sequence = *digit - '0';
            batch.token[i] = below(vocabulary), batch.pos[i] = lengths[sequence]++;
            batch.n_seq_id[i] = 1, batch.seq_id[i][0] = sequence, batch.logits[i] = true;
        }
    }
    CHECK(llama_decode(context, batch) == 0);
    for (int i = 0; i < batch.n_tokens; i++) {
        const float *logits = llama_get_logits_ith(context, i);
        for (int id = 0; id < vocabulary; id++) printf("%.9g%c", logits[id], id + 1 < vocabulary ? ' ' : '\n');
    }
    llama_batch_free(batch);
}

static void roll_back(int sequence, int tokens) {
    if (llama_n_rs_seq(context) == 0) return;
    lengths[sequence] -= tokens;
    CHECK(llama_memory_seq_rm(llama_get_memory(context), sequence, lengths[sequence], -1));
}

// The two then share one state, until either takes a token.
static void copy(int from, int to) {
    CHECK(llama_memory_seq_rm(llama_get_memory(context), to, -1, -1));
    llama_memory_seq_cp(llama_get_memory(context), from, to, -1, -1);
    lengths[to] = lengths[from];
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    ggml_backend_load_all();
    struct llama_model_params placement = llama_model_default_params();
    placement.n_gpu_layers = 999;
    struct llama_model *model = llama_model_load_from_file(argv[1], placement);
    CHECK(model);
    vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));

    struct llama_context_params settings = llama_context_default_params();
    settings.n_ctx = 256;
    settings.n_batch = settings.n_ubatch = MOST_TOKENS;
    settings.n_threads = settings.n_threads_batch = 1;
    settings.n_seq_max = SEQUENCES;
    settings.n_rs_seq = atoi(argv[2]);
    settings.kv_unified = true;
    CHECK((context = llama_init_from_model(model, settings)) && llama_n_rs_seq(context) == settings.n_rs_seq);

    // One sequence: a prompt, and drafts of which less and less is accepted.
    decode("0", 12);
    for (int rejected = 1; rejected <= 3; rejected++) {
        decode("0", 4);
        roll_back(0, rejected);
    }
    decode("0", 1);

    // A copy and its original start from one state, and a new sequence from none.
    copy(0, 1);
    decode("012", 4);
    roll_back(0, 2);
    roll_back(2, 1);
    decode("012", 1);
    decode("012", 1);

    // llama.cpp moves the states of sequences that come in another order, or with a gap between their cells.
    decode("210", 1);
    decode("02", 2);
    roll_back(2, 1);
    decode("210", 1);
    copy(2, 0);
    decode("0", 1);
    decode("012", 1);

    llama_free(context);
    llama_model_free(model);
}
