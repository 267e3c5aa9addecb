// Copies five causal masks from SYCL0 to SYCL1. Being runs of zeros and of -inf, they compress as well as anything can.
#include "check.h"

#include <math.h>

enum { SIDE = 512, COPIES = 5 };

int main(void) {
    ggml_backend_load_all();
    ggml_backend_t cards[2];
    struct ggml_context *contexts[2];
    struct ggml_tensor *masks[2];
    ggml_backend_buffer_t buffers[2];
    for (int card = 0; card < 2; card++) {
        CHECK((cards[card] = ggml_backend_init_by_name(card ? "SYCL1" : "SYCL0", NULL)));
        contexts[card] = new_context();
        masks[card] = ggml_new_tensor_2d(contexts[card], GGML_TYPE_F32, SIDE, SIDE);
        CHECK((buffers[card] = ggml_backend_alloc_ctx_tensors(contexts[card], cards[card])));
    }

    static float sent[SIDE * SIDE], arrived[SIDE * SIDE];
    for (int past = 0; past < COPIES; past++) {
        for (int i = 0; i < SIDE * SIDE; i++) sent[i] = i % SIDE <= i / SIDE + past ? 0 : -INFINITY;
        ggml_backend_tensor_set(masks[0], sent, 0, sizeof sent);
        ggml_backend_tensor_copy(masks[0], masks[1]);
        ggml_backend_tensor_get(masks[1], arrived, 0, sizeof arrived);
        CHECK(memcmp(sent, arrived, sizeof sent) == 0);
    }
    puts("passed");

    for (int card = 0; card < 2; card++) {
        ggml_backend_buffer_free(buffers[card]);
        ggml_free(contexts[card]);
        ggml_backend_free(cards[card]);
    }
}
