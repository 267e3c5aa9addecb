// Helpers for the formats that no cache has. Where this file comes first, they define `encode`, which quantizes one
// block into zeroed bytes. Models are quantized on the CPU, so these are written to agree with it, not to be fast.
#ifndef ENCODING_H
#define ENCODING_H
#include "common/exact.h"
#include "quant/tables/codebooks.h"
#include "common/tensor.h"

#define EACH(index, count) NO_UNROLL for (uint index = 0; index < (count); index++)
// Pieces whose values are all smaller than this become zeros.
#define NEGLIGIBLE 1e-15f

// Packed floats of SOURCE_TYPE.
typedef ConstBytes Floats;

INLINE Floats from(Floats in, uint first) { return in + first * type_size(SOURCE_TYPE); }
INLINE float value(Floats in, uint index) { return load_element(from(in, index), SOURCE_TYPE); }

// Sets the bits of `bits`, from bit `shift` of byte `offset` on.
INLINE void put(Bytes block, uint offset, uint shift, uint bits) {
    Bytes at = block + offset + shift / 8;
    for (bits <<= shift % 8; bits; bits >>= 8) *at++ |= bits;
}

// Value `i` of 256, where each 32 bytes hold all of their values' lowest `width` bits before the next ones.
INLINE void put_planar(Bytes block, uint offset, uint width, uint i, uint bits) {
    const uint planes = 8 / width;
    put(block, offset + i / 32 / planes * 32 + i % 32, i / 32 % planes * width, bits & (1 << width) - 1);
}

INLINE float larger_in_magnitude(float first, float second) { return fabs(second) > fabs(first) ? second : first; }

INLINE float extreme(Floats in, uint count) {
    float found = 0;
    EACH(i, count) found = larger_in_magnitude(found, value(in, i));
    return found;
}

INLINE float nearest(float number, float least, float greatest) { return clamp(rint(number), least, greatest); }

// 0, 1 or 2 for a value near -peak, 0 or peak.
INLINE uint trit(float number, float peak) { return round(times(number, quotient(1, peak))) + 1; }

INLINE uint nearest_fp4(float number, float scale) {
    uint found = 0;
    float distance = INFINITY;
    FOR_EACH(i, 16) {
        const float own = fabs(codebook_entry(MXFP4_CODEBOOK, i) * scale - number);
        if (own < distance) found = i, distance = own;
    }
    return found;
}

#endif
