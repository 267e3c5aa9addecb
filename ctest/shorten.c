// Keeps the first layers of a Llama model, for tests that load it many times. Each expert is the layer's own
// feed-forward network with other rows set to zero. Unrelated experts would make the CPU disagree even with itself,
// since rounding sends a token to another one now and then. Layers beyond the model's own repeat its first ones.
//
// usage: shorten INPUT OUTPUT LAYERS EXPERTS
#include "check.h"
#include "gguf.h"

static struct ggml_context *source, *made;
static struct gguf_context *output;

static struct ggml_tensor *feed_forward(const char *matrix, int layer) {
    char name[GGML_MAX_NAME];
    snprintf(name, sizeof name, "blk.%d.ffn_%s.weight", layer, matrix);
    struct ggml_tensor *tensor = ggml_get_tensor(source, name);
    CHECK(tensor);
    return tensor;
}

static void add_experts(int layer, int experts) {
    const char *matrices[] = {"gate", "up", "down"};
    for (size_t index = 0; index < COUNT(matrices); index++) {
        const struct ggml_tensor *own = feed_forward(matrices[index], layer);
        struct ggml_tensor *all = ggml_new_tensor_3d(made, own->type, own->ne[0], own->ne[1], experts);
        for (int64_t row = 0; row < ggml_nrows(all); row++) {
            const int64_t expert = row / own->ne[1], own_row = row % own->ne[1];
            char *to = memcpy((char *)all->data + row * all->nb[1], (char *)own->data + own_row * own->nb[1], own->nb[1]);
            if (own_row % 16 == 3 * expert + (int64_t)index) memset(to, 0, own->nb[1]);
        }
        gguf_add_tensor(output, ggml_format_name(all, "blk.%d.ffn_%s_exps.weight", layer, matrices[index]));
    }
    struct ggml_tensor *router = ggml_new_tensor_2d(made, GGML_TYPE_F32, feed_forward("up", layer)->ne[0], experts);
    fill_randomly(router->data, ggml_nelements(router));
    for (int64_t i = 0; i < ggml_nelements(router); i++) ((float *)router->data)[i] *= 0.3f;
    gguf_add_tensor(output, ggml_format_name(router, "blk.%d.ffn_gate_inp.weight", layer));
}

static void add_copy(const struct ggml_tensor *tensor, int layer) {
    struct ggml_tensor *copy = ggml_dup_tensor(made, tensor);
    memcpy(copy->data, tensor->data, ggml_nbytes(tensor));
    gguf_add_tensor(output, ggml_format_name(copy, "blk.%d%s", layer, strchr(tensor->name + strlen("blk."), '.')));
}

int main(int argc, char **argv) {
    CHECK(argc == 5);
    const int layers = atoi(argv[3]), experts = atoi(argv[4]);
    struct gguf_context *input = gguf_init_from_file(argv[1], (struct gguf_init_params){.ctx = &source});
    CHECK(input && (made = ggml_init((struct ggml_init_params){.mem_size = 256 << 20})));
    const int own_layers = gguf_get_val_u32(input, gguf_find_key(input, "llama.block_count"));
    CHECK(layers <= (experts ? own_layers : 2 * own_layers));
    gguf_set_kv(output = gguf_init_empty(), input);
    gguf_set_val_u32(output, "llama.block_count", layers);
    gguf_set_val_u32(output, "llama.expert_count", experts);
    gguf_set_val_u32(output, "llama.expert_used_count", experts / 2);

    for (int64_t index = 0; index < gguf_get_n_tensors(input); index++) {
        const char *name = gguf_get_tensor_name(input, index);
        int layer = 0;
        const bool is_in_layer = sscanf(name, "blk.%d.", &layer) == 1;
        const bool is_replaced = experts && strstr(name, ".ffn_") && !strstr(name, "norm");
        if (layer < layers && !is_replaced) gguf_add_tensor(output, ggml_get_tensor(source, name));
        if (is_in_layer && own_layers + layer < layers) add_copy(ggml_get_tensor(source, name), own_layers + layer);
    }
    for (int layer = 0; experts && layer < layers; layer++) add_experts(layer, experts);
    CHECK(gguf_write_to_file(output, argv[2], false));

    gguf_free(input);
    gguf_free(output);
    ggml_free(source);
    ggml_free(made);
}
