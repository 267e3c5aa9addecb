// What each format's `quantize_block` builds on. Models are quantized on the CPU, so these functions are written to
// agree with it, not to be fast. A group is the values of a block that share a scale.
#ifndef ENCODING_H
#define ENCODING_H
#include "common/exact.h"
#include "common/tensor.h"
#include "quant/tables/codebooks.h"

// A loop that stays one, so that the searches compile to little code.
#define EACH(index, count) NO_UNROLL for (uint index = 0; index < (count); index++)

#define MAX_GROUPS 16

// The contiguous floats that are to be quantized.
typedef struct {
    ConstBytes start;
    Type type;
    bool vectorized; // whether they are aligned for loads of eight
} Floats;

INLINE Floats skip_values(Floats src, uint count) {
    src.start += count * type_size(src.type);
    return src;
}

INLINE float value_at(Floats src, uint index) { return load_element(skip_values(src, index).start, src.type); }

INLINE void clear_block(Bytes dst, uint block_bytes) {
    EACH(i, block_bytes) dst[i] = 0;
}

// ORs `bits` into a cleared block, from bit `shift` of byte `offset` on.
INLINE void put_bits(Bytes dst, uint offset, uint shift, uint bits) {
    Bytes at = dst + offset + shift / 8;
    for (bits <<= shift % 8; bits; bits >>= 8) *at++ |= bits;
}

// Stores the low `width` bits of quant `i` as the K formats do: 32 consecutive quants take the lowest bits of 32 bytes,
// the next 32 the bits above those, and so on until the bytes are full.
INLINE void put_planar(Bytes dst, uint offset, uint width, uint i, uint quant) {
    const uint planes = 8 / width;
    put_bits(dst, offset + i / 32 / planes * 32 + i % 32, i / 32 % planes * width, quant & (1 << width) - 1);
}

INLINE float larger_in_magnitude(float first, float second) { return fabs(second) > fabs(first) ? second : first; }

// The first value of the largest magnitude, with its sign.
INLINE float signed_abs_max(Floats src, uint count) {
    float found = 0;
    EACH(i, count) found = larger_in_magnitude(found, value_at(src, i));
    return found;
}

INLINE float round_within(float value, float low, float high) { return clamp(rint(value), low, high); }

// 0, 1 or 2 for a value near -abs_max, 0 or abs_max.
INLINE uint ternary_quant(float value, float abs_max) { return round(times(value, quotient(1, abs_max))) + 1; }

// One of 16 signed bytes. This folds for a known index.
INLINE float codebook_entry(uint4 codebook, uint index) {
    const uint2 pair = index & 8 ? codebook.hi : codebook.lo;
    return (char)((index & 4 ? pair.y : pair.x) >> index % 4 * 8);
}

typedef struct {
    float index; // as an integer, it makes longer code
    float value;
} CodebookEntry;

// The codebook must be in ascending order.
INLINE CodebookEntry nearest_entry(uint4 codebook, float value) {
    CodebookEntry found = {15, codebook_entry(codebook, 15)};
    UNROLL for (int i = 14; i >= 0; i--) {
        if (value < (codebook_entry(codebook, i) + codebook_entry(codebook, i + 1)) / 2)
            found = (CodebookEntry){i, codebook_entry(codebook, i)};
    }
    return found;
}

INLINE uint nearest_fp4(float value, float scale) {
    uint found = 0;
    float min_distance = INFINITY;
    FOR_EACH(i, 16) {
        const float distance = fabs(codebook_entry(MXFP4_CODEBOOK, i) * scale - value);
        if (distance < min_distance) {
            found = i;
            min_distance = distance;
        }
    }
    return found;
}

#endif
