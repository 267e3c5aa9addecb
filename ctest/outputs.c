// Prints what a model computes, one vector a line, for comparison between backends.
//
// usage: outputs logits MODEL [--cpu-moe | --lora FILE]   a prompt, four tokens one by one, and a second prompt
//        outputs embeddings MODEL TEXT...                 all the texts in one batch
//        outputs sampled MODEL                            the token that the backend samples after a prompt of several batches
//        outputs image MODEL ENCODER                      the tokens of a seeded random image
#include "check.h"
#include "llama.h"
#include "mtmd.h"

// llama.cpp aborts unless the number of pooled texts divides this.
enum { BATCH = 240 };

static void print_vector(const float *values, int count) {
    CHECK(values);
    for (int i = 0; i < count; i++) printf("%.9g%c", values[i], i + 1 < count ? ' ' : '\n');
}

static struct llama_context *new_llama_context(struct llama_model *model, int sequences, bool embeddings) {
    struct llama_context_params settings = llama_context_default_params();
    settings.n_ctx = settings.n_batch = settings.n_ubatch = BATCH;
    settings.n_threads = settings.n_threads_batch = 1;
    settings.n_seq_max = sequences;
    settings.embeddings = settings.kv_unified = embeddings;
    struct llama_context *context = llama_init_from_model(model, settings);
    CHECK(context);
    return context;
}

static void print_logits(struct llama_model *model, const char *adapter_file) {
    struct llama_context *context = new_llama_context(model, 1, false);
    if (adapter_file) {
        struct llama_adapter_lora *adapter = llama_adapter_lora_init(model, adapter_file);
        CHECK(adapter && llama_set_adapters_lora(context, &adapter, 1, &(float){1}) == 0);
    }
    const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
    // From 32 tokens on, llama.cpp copies experts from host memory to the device and multiplies them there.
    const int batches[] = {40, 1, 1, 1, 1, 33};
    for (size_t batch = 0; batch < COUNT(batches); batch++) {
        llama_token tokens[40];
        for (int i = 0; i < batches[batch]; i++) tokens[i] = below(vocabulary);
        CHECK(llama_decode(context, llama_batch_get_one(tokens, batches[batch])) == 0);
        print_vector(llama_get_logits_ith(context, -1), vocabulary);
    }
    llama_free(context);
}

static void print_embeddings(struct llama_model *model, char **texts, int count) {
    struct llama_context *context = new_llama_context(model, count, true);
    struct llama_batch batch = llama_batch_init(BATCH, 0, 1);
    for (int text = 0; text < count; text++) {
        const int length = llama_tokenize(llama_model_get_vocab(model), texts[text], strlen(texts[text]),
                                          batch.token + batch.n_tokens, BATCH - batch.n_tokens, true, false);
        CHECK(length > 0);
        for (int position = 0; position < length; position++) {
            const int i = batch.n_tokens++;
            batch.pos[i] = position, batch.n_seq_id[i] = 1, batch.seq_id[i][0] = text, batch.logits[i] = true;
        }
    }
    CHECK(llama_encode(context, batch) == 0);
    for (int text = 0; text < count; text++)
        print_vector(llama_get_embeddings_seq(context, text), llama_model_n_embd(model));
    llama_batch_free(batch);
    llama_free(context);
}

// What `-bs` does. All batches but the last have no logits, and the samplers' graph pads those too.
static void print_sampled_token(struct llama_model *model) {
    struct llama_sampler *chain = llama_sampler_chain_init(llama_sampler_chain_default_params());
    llama_sampler_chain_add(chain, llama_sampler_init_greedy());
    struct llama_context_params settings = llama_context_default_params();
    settings.n_ctx = settings.n_batch = BATCH;
    settings.n_ubatch = settings.n_threads = settings.n_threads_batch = 1;
    settings.samplers = &(struct llama_sampler_seq_config){0, chain};
    settings.n_samplers = 1;
    struct llama_context *context = llama_init_from_model(model, settings);
    CHECK(context);
    const char *text = "one, two, three,";
    llama_token tokens[16];
    const int count = llama_tokenize(llama_model_get_vocab(model), text, strlen(text), tokens, COUNT(tokens), false, false);
    CHECK(count > 1 && llama_decode(context, llama_batch_get_one(tokens, count)) == 0);
    const llama_token sampled = llama_get_sampled_token_ith(context, -1);
    CHECK(sampled != LLAMA_TOKEN_NULL);
    print_vector(&(float){sampled}, 1);
    llama_free(context);
    llama_sampler_free(chain);
}

static void print_image_tokens(struct llama_model *model, const char *encoder_file) {
    enum { WIDTH = 168, HEIGHT = 112 };
    static unsigned char pixels[WIDTH * HEIGHT * 3];
    for (size_t i = 0; i < sizeof pixels; i++) pixels[i] = below(256);

    struct mtmd_context_params settings = mtmd_context_params_default();
    settings.n_threads = 1;
    settings.warmup = false;
    mtmd_context *context = mtmd_init_from_file(encoder_file, model, settings);
    CHECK(context);
    mtmd_bitmap *image = mtmd_bitmap_init(WIDTH, HEIGHT, pixels);
    mtmd_input_chunks *chunks = mtmd_input_chunks_init();
    const struct mtmd_input_text text = {.text = mtmd_default_marker(), .text_len = strlen(mtmd_default_marker())};
    CHECK(mtmd_tokenize(context, chunks, &text, &(const mtmd_bitmap *){image}, 1) == 0);

    const int width = llama_model_n_embd_inp(model);
    for (size_t i = 0; i < mtmd_input_chunks_size(chunks); i++) {
        const mtmd_input_chunk *chunk = mtmd_input_chunks_get(chunks, i);
        if (mtmd_input_chunk_get_type(chunk) != MTMD_INPUT_CHUNK_TYPE_IMAGE) continue;
        CHECK(mtmd_encode_chunk(context, chunk) == 0);
        for (size_t token = 0; token < mtmd_input_chunk_get_n_tokens(chunk); token++)
            print_vector(mtmd_get_output_embd(context) + token * width, width);
    }
    mtmd_input_chunks_free(chunks);
    mtmd_bitmap_free(image);
    mtmd_free(context);
}

int main(int argc, char **argv) {
    CHECK(argc >= 3);
    const char *task = argv[1], *option = argc > 3 ? argv[3] : "";
    ggml_backend_load_all();
    const struct llama_model_tensor_buft_override experts_on_cpu[] = {{"_exps", ggml_backend_cpu_buffer_type()}, {0}};
    struct llama_model_params placement = llama_model_default_params();
    placement.n_gpu_layers = 999;
    if (!strcmp(option, "--cpu-moe")) placement.tensor_buft_overrides = experts_on_cpu;
    struct llama_model *model = llama_model_load_from_file(argv[2], placement);
    CHECK(model);

    if (!strcmp(task, "logits")) print_logits(model, strcmp(option, "--lora") ? NULL : argv[4]);
    else if (!strcmp(task, "embeddings")) print_embeddings(model, argv + 3, argc - 3);
    else if (!strcmp(task, "sampled")) print_sampled_token(model);
    else print_image_tokens(model, option);
    llama_model_free(model);
}
