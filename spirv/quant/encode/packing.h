// Helpers for the formats that a KV cache can have, which also define `pack`: 32 floats to one block.
#ifndef PACKING_H
#define PACKING_H
#include "common/exact.h"

#define IS_CACHE_TYPE

typedef struct {
    uchar16 low, high;
    float scale, minimum;
} Levels;

INLINE float largest(float16 low, float16 high) {
    const float16 sixteen = fmax(low, high);
    const float8 eight = fmax(sixteen.lo, sixteen.hi);
    const float4 four = fmax(eight.lo, eight.hi);
    return fmax(fmax(four.x, four.y), fmax(four.z, four.w));
}

// The `fma` rounds the product before `shift` is added, as the CPU does: half floats often land exactly between levels.
INLINE uchar16 level_below(float16 values, float inverse, float shift, uint width) {
    return convert_uchar16(min(convert_int16(fma(values, inverse, 0) + shift), (1 << width) - 1));
}

INLINE float first_of_largest_magnitude(float16 low, float16 high) {
    float values[32], found = 0;
    vstore16(low, 0, values);
    vstore16(high, 1, values);
    UNROLL for (uint i = 0; i < 32; i++) found = fabs(values[i]) > fabs(found) ? values[i] : found;
    return found;
}

// The value of the largest magnitude gets level 0, the end of the range that has one level more.
INLINE Levels centered_levels(float16 low, float16 high, uint width) {
    const float middle = 1 << (width - 1), scale = first_of_largest_magnitude(low, high) * (-1 / middle);
    const float inverse = quotient(1, scale), shift = middle + 0.5f;
    return (Levels){level_below(low, inverse, shift, width), level_below(high, inverse, shift, width), scale, 0};
}

// The levels span the values from the least to the greatest.
INLINE Levels ranged_levels(float16 low, float16 high, uint width) {
    const float bottom = -largest(-low, -high);
    const float scale = quotient(largest(low, high) - bottom, (1 << width) - 1), inverse = quotient(1, scale);
    return (Levels){level_below(low - bottom, inverse, 0.5f, width), level_below(high - bottom, inverse, 0.5f, width),
                    scale, bottom};
}

INLINE void store_nibbles(Levels levels, global ushort *at) {
    vstore8(as_ushort8((as_uint4(levels.low) & 0x0f0f0f0fu) | (as_uint4(levels.high) & 0x0f0f0f0fu) << 4), 0, at);
}

INLINE ushort fifth_bits(uchar16 levels) {
    const uint4 fours = (as_uint4(levels) >> 4 & 0x01010101u) * 0x01020408u >> 24;
    return fours.x | fours.y << 4 | fours.z << 8 | fours.w << 12;
}

INLINE void store_top_bits(Levels levels, global ushort *at) {
    at[0] = fifth_bits(levels.low);
    at[1] = fifth_bits(levels.high);
}

#endif
