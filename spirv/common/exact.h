// Arithmetic that rounds as the CPU's does. A last bit decides which level a value is quantized to.
#ifndef EXACT_H
#define EXACT_H
#include "common/device.h"

// A product that the compiler cannot fuse with the sum that follows.
INLINE float times(float a, float b) { return fma(a, b, 0); }

// Zero if `b` is. A GPU's division may be off in the last bits.
INLINE float quotient(float a, float b) {
    const float estimate = a / b;
    return isfinite(estimate) ? fma(fma(-estimate, b, a), 1 / b, estimate) : 0;
}

INLINE float square_root(float value) {
    const float estimate = sqrt(value);
    return estimate > 0 ? fma(fma(-estimate, estimate, value), 0.5f / estimate, estimate) : 0;
}

// One of 16 signed bytes. Unlike `look_up_bytes`, this folds for a known index.
INLINE float codebook_entry(uint4 table, uint index) {
    const uint2 pair = index & 8 ? table.hi : table.lo;
    return (char)((index & 4 ? pair.y : pair.x) >> index % 4 * 8);
}

// The index of the nearest entry of a rising codebook, and that entry.
INLINE float2 nearest_entry(uint4 table, float value) {
    float2 found = (float2)(15, codebook_entry(table, 15));
    UNROLL for (int i = 14; i >= 0; i--) {
        if (value < (codebook_entry(table, i) + codebook_entry(table, i + 1)) / 2)
            found = (float2)(i, codebook_entry(table, i));
    }
    return found;
}

#endif
