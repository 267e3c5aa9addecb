// A token's 4 x 4 matrix for mixing residual streams: a soft-max of each row, and then columns and rows scaled in turn
// towards sums of 1. Sixteen lanes take a token. Of `logits` and `biases`, the first eight values are for other uses.
#include "constants.h"
#include "common/tensor.h"

INLINE float sum_across(float value, uint low_bit) {
    value += shuffle_xor(value, low_bit);
    return value + shuffle_xor(value, 2 * low_bit);
}

KERNEL sinkhorn(ConstBytes restrict logits, Strides strides, global const float *restrict scales,
                global const float *restrict biases, global float *target, uint tokens, float epsilon, uint rounds) {
    const uint token = global_id() / 16, place = 8 + LOCAL_ID % 16;
    const float logit = load_element(logits + place * strides.x + min(token, tokens - 1) * strides.y, TYPE_F32);
    float value = logit * scales[2] + biases[place];

    const float pair_peak = fmax(value, shuffle_xor(value, 1));
    value = exp(value - fmax(pair_peak, shuffle_xor(pair_peak, 2)));
    value = value / sum_across(value, 1) + epsilon;
    for (uint round = 0; round < rounds; round++) {
        if (round > 0) value /= sum_across(value, 1) + epsilon;
        value /= sum_across(value, 4) + epsilon;
    }
    if (token < tokens) target[global_id()] = value;
}
