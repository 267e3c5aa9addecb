// DSV4_HC_COMB: each token's matrix for mixing the residual streams of hyper-connections. After a softmax of each row,
// Sinkhorn's iterations scale the columns and the rows in turn towards sums of 1. Neighbouring lanes share a token, and
// each has one element of its matrix.
#include "common/tensor.h"

EXPORT(N_STREAMS, 4);
// A token's logits, and the biases, start with a value for each stream for DSV4_HC_PRE, and one for DSV4_HC_POST. The
// matrix follows. The three also have a scale each.
EXPORT(N_LOGITS, 24);
EXPORT(N_SCALES, 3);
#define MATRIX_ELEMENTS (N_STREAMS * N_STREAMS)

// The sum over four lanes that lie `distance` apart.
INLINE float sum_of_four_lanes(float value, uint distance) {
    value += shuffle_xor(value, distance);
    return value + shuffle_xor(value, 2 * distance);
}

INLINE float row_sum(float value) { return sum_of_four_lanes(value, 1); }
INLINE float column_sum(float value) { return sum_of_four_lanes(value, N_STREAMS); }

INLINE float row_max(float value) {
    value = fmax(value, shuffle_xor(value, 1));
    return fmax(value, shuffle_xor(value, 2));
}

KERNEL dsv4_hc_comb(SRC(logits), global const float *restrict scales, global const float *restrict biases,
                    global float *dst, uint n_tokens, float eps, uint n_iterations) {
    const uint token = global_id() / MATRIX_ELEMENTS, index = N_LOGITS - MATRIX_ELEMENTS + LOCAL_ID % MATRIX_ELEMENTS;
    const ConstBytes logit = logits + index * logits_strides.x + min(token, n_tokens - 1) * logits_strides.y;
    float value = load_element(logit, TYPE_F32) * scales[N_SCALES - 1] + biases[index];

    value = exp(value - row_max(value));
    value = value / row_sum(value) + eps;
    for (uint iteration = 0; iteration < n_iterations; iteration++) {
        if (iteration > 0) value /= row_sum(value) + eps;
        value /= column_sum(value) + eps;
    }
    if (token < n_tokens) dst[global_id()] = value;
}
