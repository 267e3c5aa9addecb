// A product's input, quantized so that it meets the weights in integer dot products.
#ifndef Q8_1_H
#define Q8_1_H
#include "quant/format.h"

// 32 consecutive values.
typedef struct {
    uint4 low, high;
    float4 factors; // the scale, then the sums of all values, of the low half and of the high half
} BlockQ8_1;

// Eight neighbouring lanes each bring four values of one activation. Every lane of the sub-group must take part.
INLINE void store_q8_1(global BlockQ8_1 *activation, float4 values, bool wanted) {
    // Magnitudes compare as integers, so that a NaN reaches the scale rather than getting lost.
    const uint4 magnitudes = as_uint4(values) & 0x7fffffffu;
    uint peak = max(max(magnitudes.x, magnitudes.y), max(magnitudes.z, magnitudes.w));
    UNROLL for (uint mask = 1; mask < 8; mask *= 2) peak = max(peak, shuffle_xor_bits(peak, mask));
    const float scale = as_float(peak) * (1.0f / 127);
    const int4 levels = convert_int4(rint(values * (scale >= FLT_MIN ? native_recip(scale) : 0)));

    int own_half = levels.x + levels.y + levels.z + levels.w;
    UNROLL for (uint mask = 1; mask < 4; mask *= 2) own_half += shuffle_xor_bits(own_half, mask);
    const int other_half = shuffle_xor_bits(own_half, 4);

    if (!wanted) return;
    ((global uint *)activation)[LOCAL_ID % 8] = as_uint(convert_char4(levels));
    if (LOCAL_ID % 8 == 0) activation->factors = scale * (float4)(1, own_half + other_half, own_half, other_half);
}

// Stores four values of a contiguous result, and for the product that follows also their quantized form, unless
// `activations` is null. Neighbouring lanes have neighbouring fours, and every lane must take part.
INLINE void store4_and_quantize(global float *result, global BlockQ8_1 *activations, ulong four, float4 values, bool wanted) {
    if (wanted) vstore4(values, four, result);
    if (activations) store_q8_1(activations + four / 8, values, wanted);
}

#ifdef FORMAT

INLINE int dot_sixteen(uint4 a, uint4 b, int sum) {
    return dp4a(a.w, b.w, dp4a(a.z, b.z, dp4a(a.y, b.y, dp4a(a.x, b.x, sum))));
}

// Exact, as the sums stay below 2^24.
INLINE float dot_sixteen_floats(uint4 a, uint4 b) {
    float sum = 0;
    FOR_EACH(i, 4) sum = add_dot4(convert_float4(as_char4(word_of(a, i))), convert_float4(as_char4(word_of(b, i))), sum);
    return sum;
}

#endif
#endif
