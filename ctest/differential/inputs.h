// The inputs of one run of a random graph.
#pragma once
#include "graph.h"

// All the ways to run a graph share this, and so get the same inputs.
typedef struct {
    uint64_t seed;
    // How often each token's column of a ROUTED_NOISE input has been drawn again.
    int redraws[MOST_INPUTS][MOST_TOKENS];
} Draw;

static const float NOISE_SCALE = 1.7f;

static void fill_input(const Input *input, const int *redraws, int first_cell, int tokens) {
    Tensor tensor = input->tensor;
    if (input->content == NOISE) {
        set_noise(tensor, NOISE_SCALE);
        return;
    }
    void *bytes = malloc(ggml_nbytes(tensor));
    const int64_t length = tensor->ne[0];
    const uint64_t seed = random_state;
    for (int64_t i = 0; i < ggml_nelements(tensor); i++) {
        const int64_t across = i % length, down = i / length, cell_width = length / tokens;
        if (input->content == ROUTED_NOISE && across == 0) reseed(seed + redraws[down] * MOST_TOKENS + down);
        switch (input->content) {
        case NEGATIVE_NOISE: ((float *)bytes)[i] = between(-1, -0.1f); break;
        case POSITIONS: ((int32_t *)bytes)[i] = first_cell + i; break;
        case CELLS: ((int64_t *)bytes)[i] = first_cell + i; break;
        case SCATTERED_CELLS: ((int64_t *)bytes)[i] = i % cell_width * CACHE_CELLS + first_cell + i / cell_width; break;
        case MASK: ((ggml_fp16_t *)bytes)[i] = ggml_fp32_to_fp16(across <= first_cell + down ? 0 : -INFINITY); break;
        case IDS: ((int32_t *)bytes)[i] = below(input->id_limit); break;
        default: ((float *)bytes)[i] = between(-NOISE_SCALE, NOISE_SCALE);
        }
    }
    ggml_backend_tensor_set(tensor, bytes, 0, ggml_nbytes(tensor));
    free(bytes);
}

// All the inputs agree on the first cell that the tokens take.
static void fill_inputs(const Graph *g, const Draw *draw) {
    reseed(draw->seed);
    const int tokens = g->recipe->tokens, first_cell = below(CACHE_CELLS - tokens + 1);
    for (int i = 0; i < g->input_count; i++) {
        reseed(scrambled(draw->seed) + i);
        fill_input(&g->inputs[i], draw->redraws[i], first_cell, tokens);
    }
}

static int descending(const void *a, const void *b) {
    return (*(const float *)a < *(const float *)b) - (*(const float *)a > *(const float *)b);
}

// Rounding may rightly change the order of two scores that nearly tie, and with it the whole result. So after a run on
// the CPU, this gives each token with such scores another input. Says whether there was one.
static bool redraw_near_ties(const Graph *g, Draw *draw) {
    // Of the largest score. All that leads to the scores is in F32, and differs from the CPU by about 1e-6.
    const float least_gap = 5e-5f;
    bool has_redrawn = false;
    for (const Ranking *ranking = g->rankings; ranking < g->rankings + g->ranking_count; ranking++) {
        const int count = ranking->scores->ne[0];
        float scores[count];
        for (int token = 0; token < g->recipe->tokens; token++) {
            ggml_backend_tensor_get(ranking->scores, scores, token * sizeof scores, sizeof scores);
            qsort(scores, count, sizeof(float), descending);
            bool has_tie = false;
            for (int i = 0; i < ranking->used && i + 1 < count; i++) {
                has_tie |= scores[i] - scores[i + 1] < least_gap * fmaxf(fabsf(scores[0]), fabsf(scores[i]));
            }
            draw->redraws[ranking->input][token] += has_tie;
            has_redrawn |= has_tie;
        }
    }
    return has_redrawn;
}
