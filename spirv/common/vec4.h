// Rows of any length and stride, four values at a time. `vectorized` promises whole, aligned fours.
#ifndef VEC4_H
#define VEC4_H
#include "common/tensor.h"

// A mask of the lanes, from value `first` on, that lie within the row.
INLINE int4 are_before(uint first, uint length) { return first + (uint4)(0, 1, 2, 3) < length; }

// Zeros from `length` on. There is no branch, so that several loads can be under way at once.
INLINE float4 load4(ConstBytes row, ulong step, uint first, uint length, Type type, bool vectorized) {
    if (vectorized) {
        const float4 values = load_vector(row + (ulong)min(first, length - 4) * type_size(type), type, true);
        return first < length ? values : (float4)0;
    }
    const uint4 at = min(first + (uint4)(0, 1, 2, 3), length - 1);
    const float4 values = (float4)(load_element(row + at.x * step, type), load_element(row + at.y * step, type),
                                   load_element(row + at.z * step, type), load_element(row + at.w * step, type));
    return select((float4)0, values, are_before(first, length));
}

INLINE void store4(Bytes row, ulong step, uint first, uint length, bool vectorized, float4 values) {
    if (first >= length) return;
    if (vectorized) {
        ((global float4 *)row)[first / 4] = values;
        return;
    }
    *(global float *)(row + first * step) = values.x;
    if (first + 1 < length) *(global float *)(row + (first + 1) * step) = values.y;
    if (first + 2 < length) *(global float *)(row + (first + 2) * step) = values.z;
    if (first + 3 < length) *(global float *)(row + (first + 3) * step) = values.w;
}

INLINE float sum4(float4 values) { return (values.x + values.y) + (values.z + values.w); }
INLINE float max4(float4 values) { return fmax(fmax(values.x, values.y), fmax(values.z, values.w)); }

#endif
