// Quantizes blocks of 32 values in registers. These are the formats that a KV cache is written in for every token, so
// here speed counts. Their blocks are aligned to 2 bytes.
#ifndef SMALL_BLOCKS_H
#define SMALL_BLOCKS_H
#include "quant/encode/encoding.h"

typedef struct {
    uchar16 low, high; // of each half
    float scale, min;
} Quants;

INLINE float16 load16(Floats src, uint first) {
    return (float16)(load8(src.start, type_size(src.type), first, 32, src.type, src.vectorized),
                     load8(src.start, type_size(src.type), first + 8, 32, src.type, src.vectorized));
}

// Such a format defines FORMAT_quantize_values(low, high, dst), and this makes its `quantize_block` of that.
#define DEFINE_QUANTIZE_BLOCK(format) \
    INLINE void format##_quantize_block(Floats src, Bytes dst) { \
        format##_quantize_values(load16(src, 0), load16(src, 16), dst); \
    }

INLINE float max32(float16 low, float16 high) {
    const float16 of_2 = fmax(low, high);
    const float8 of_4 = fmax(of_2.lo, of_2.hi);
    const float4 of_8 = fmax(of_4.lo, of_4.hi);
    return fmax(fmax(of_8.x, of_8.y), fmax(of_8.z, of_8.w));
}

INLINE float signed_abs_max32(float16 low, float16 high) {
    float values[32], found = 0;
    vstore16(low, 0, values);
    vstore16(high, 1, values);
    FOR_EACH(i, 32) found = fabs(values[i]) > fabs(found) ? values[i] : found;
    return found;
}

// The `fma` rounds the product before `bias` is added, as the CPU does: half floats often land exactly between quants.
INLINE uchar16 truncated_quants(float16 values, float inverse, float bias, uint width) {
    return convert_uchar16(min(convert_int16(fma(values, inverse, 0) + bias), (1 << width) - 1));
}

// The value of the largest magnitude gets quant 0, the end of the range that reaches one step further.
INLINE Quants quantize_centered(float16 low, float16 high, uint width) {
    const float middle = 1 << (width - 1), scale = signed_abs_max32(low, high) * (-1 / middle);
    const float inverse = quotient(1, scale), bias = middle + 0.5f;
    return (Quants){truncated_quants(low, inverse, bias, width), truncated_quants(high, inverse, bias, width), scale,
                    0};
}

// The quants span the values from the minimum to the maximum.
INLINE Quants quantize_min_max(float16 low, float16 high, uint width) {
    const float minimum = -max32(-low, -high);
    const float scale = quotient(max32(low, high) - minimum, (1 << width) - 1), inverse = quotient(1, scale);
    return (Quants){truncated_quants(low - minimum, inverse, 0.5f, width),
                    truncated_quants(high - minimum, inverse, 0.5f, width), scale, minimum};
}

INLINE void store_f16(Bytes at, float value) { *(global ushort *)at = float_to_half(value); }

INLINE void store_16_bytes(Bytes at, uint4 bytes) { vstore8(as_ushort8(bytes), 0, (global ushort *)at); }

// The low half goes to the low nibbles, and the high half to the high ones.
INLINE void store_nibbles(Bytes at, Quants quants) {
    store_16_bytes(at, (as_uint4(quants.low) & 0x0f0f0f0fu) | (as_uint4(quants.high) & 0x0f0f0f0fu) << 4);
}

INLINE ushort fifth_bits(uchar16 quants) {
    const uint4 nibbles = (as_uint4(quants) >> 4 & 0x01010101u) * 0x01020408u >> 24;
    return nibbles.x | nibbles.y << 4 | nibbles.z << 8 | nibbles.w << 12;
}

INLINE void store_fifth_bits(Bytes at, Quants quants) {
    ((global ushort *)at)[0] = fifth_bits(quants.low);
    ((global ushort *)at)[1] = fifth_bits(quants.high);
}

#endif
