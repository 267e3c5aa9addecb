// The dot product of a sub-block of weights and a block of quantized src1.
#ifndef VEC_DOT_H
#define VEC_DOT_H
#include "quant/format.h"
#include "quant/q8_1.h"

INLINE int dot16(uint4 a, uint4 b, int sum) {
    return dp4a(a.w, b.w, dp4a(a.z, b.z, dp4a(a.y, b.y, dp4a(a.x, b.x, sum))));
}

// Exact, as the sums stay below 2^24.
INLINE float float_dot16(uint4 a, uint4 b) {
    float sum = 0;
    FOR_EACH(i, 4) {
        sum = add_dot4(convert_float4(as_char4(word_of(a, i))), convert_float4(as_char4(word_of(b, i))), sum);
    }
    return sum;
}

// `dots` are the products of the quants: of each half, or if the halves have one scale, of the whole in `x`.
INLINE float add_scaled_dot(Format format, SubBlock weights, Q8_1Factors factors, float2 dots, float sum) {
    if (format.scale_per_half) {
        sum = fma(fma(weights.scale.x, dots.x, weights.scale.y * dots.y), factors.scale, sum);
        if (!format.has_offset) return sum;
        return fma(weights.offset.x, factors.low_sum, fma(weights.offset.y, factors.high_sum, sum));
    }
    sum = fma(weights.scale.x * factors.scale, dots.x, sum);
    return format.has_offset ? fma(weights.offset.x, factors.sum, sum) : sum;
}

// The matrix units can add their integers to the bits of this float, which makes them floats without a conversion.
#define DOT_BIAS 0x1.8p23f

// A long block's scales are small and have few bits, so their products with the bias are exact, and one FMA both scales
// a dot and removes the bias. Among the short blocks, MXFP4's could overflow.
INLINE bool scales_remove_bias(Format format) { return format.block_values > SUB_BLOCK_VALUES; }

INLINE float add_biased_dot(Format format, SubBlock weights, Q8_1Factors factors, float2 dots, float sum) {
    if (!scales_remove_bias(format)) return add_scaled_dot(format, weights, factors, dots - DOT_BIAS, sum);
    const float2 scaled = fma(weights.scale, dots, -DOT_BIAS * weights.scale);
    weights.scale = 1;
    return add_scaled_dot(format, weights, factors, scaled, sum);
}

// With `float_dot`, the quants are multiplied as floats rather than by dp4a. The result is the same.
INLINE float add_vec_dot(Format format, SubBlock weights, BlockQ8_1 src1, float sum, bool float_dot) {
    float2 dots = 0;
    if (format.scale_per_half) {
        dots.x = float_dot ? float_dot16(weights.low, src1.low) : dot16(weights.low, src1.low, 0);
        dots.y = float_dot ? float_dot16(weights.high, src1.high) : dot16(weights.high, src1.high, 0);
    } else {
        dots.x = float_dot ? float_dot16(weights.low, src1.low) + float_dot16(weights.high, src1.high)
                           : dot16(weights.high, src1.high, dot16(weights.low, src1.low, 0));
    }
    return add_scaled_dot(format, weights, q8_1_factors(src1), dots, sum);
}

#endif
