// A matmul's src1, quantized to 8 bits so that it meets the weights in integer dot products. The idea is that of
// ggml's Q8_1, but the layout is ours: it is aligned for 16-byte loads, and its scale and sums are F32.
#ifndef Q8_1_H
#define Q8_1_H
#include "common/tensor.h"

EXPORT(Q8_1_VALUES, 32);
EXPORT(Q8_1_BYTES, 48);

typedef struct {
    uint4 low, high;       // the quants of each half, as signed bytes
    float4 packed_factors; // a Q8_1Factors, kept as a vector so that it takes one load or store
} BlockQ8_1;

_Static_assert(sizeof(BlockQ8_1) == Q8_1_BYTES, "Rust allocates by Q8_1_BYTES");

// The sums are of the dequantized values. They are what the weights' offsets are multiplied by.
typedef struct {
    float scale, sum, low_sum, high_sum;
} Q8_1Factors;

INLINE Q8_1Factors q8_1_factors(BlockQ8_1 block) {
    const float4 packed = block.packed_factors;
    return (Q8_1Factors){.scale = packed.x, .sum = packed.y, .low_sum = packed.z, .high_sum = packed.w};
}

// Eight neighbouring lanes each bring four values of one block. Every lane of the sub-group must take part.
INLINE void store_q8_1(global BlockQ8_1 *block, float4 values, bool wanted) {
    // Magnitudes compare as integers, so that a NaN reaches the scale rather than getting lost.
    const uint4 magnitudes = as_uint4(values) & 0x7fffffffu;
    uint abs_max = max(max(magnitudes.x, magnitudes.y), max(magnitudes.z, magnitudes.w));
    UNROLL for (uint mask = 1; mask < 8; mask *= 2) abs_max = max(abs_max, shuffle_xor_bits(abs_max, mask));
    const float scale = as_float(abs_max) * (1.0f / 127);
    const int4 quants = convert_int4(rint(values * (scale >= FLT_MIN ? native_recip(scale) : 0)));

    int own_half = quants.x + quants.y + quants.z + quants.w;
    UNROLL for (uint mask = 1; mask < 4; mask *= 2) own_half += shuffle_xor_bits(own_half, mask);
    const int other_half = shuffle_xor_bits(own_half, 4);

    if (!wanted) return;
    ((global uint *)block)[LOCAL_ID % 8] = as_uint(convert_char4(quants));
    if (LOCAL_ID % 8 == 0) block->packed_factors = scale * (float4)(1, own_half + other_half, own_half, other_half);
}

// Stores vector `index` of a contiguous result, and for the matmul that follows also its quantized form, unless
// `dst_q8_1` is null. Neighbouring lanes have neighbouring vectors, and every lane must take part.
INLINE void store4_and_quantize(global float *dst, global BlockQ8_1 *dst_q8_1, ulong index, float4 values,
                                bool wanted) {
    if (wanted) vstore4(values, index, dst);
    if (dst_q8_1) store_q8_1(dst_q8_1 + index / 8, values, wanted);
}

#endif
