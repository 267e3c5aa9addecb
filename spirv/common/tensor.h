// Indexing of strided tensors, and access to elements whose type is a specialization constant.
#ifndef TENSOR_H
#define TENSOR_H
#include "common/device.h"

typedef global const uchar *ConstBytes;
typedef global uchar *Bytes;

// ggml's number of a type.
typedef uint Type;
enum { TYPE_F32 = 0, TYPE_F16 = 1, TYPE_I32 = 26, TYPE_I64 = 27, TYPE_BF16 = 30, TYPE_F8 = 43 };

// Four sizes, along with the multipliers and shifts that divide by them, since Intel GPUs have no fast integer
// division. Only the functions below know its lanes.
typedef uint16 Extent;
// Bytes between neighbours in each dimension, as ggml's `nb`. Like coordinates, `x` to `w` are dimensions 0 to 3.
typedef ulong4 Strides;

// A strided tensor as a kernel's parameters: `name` and `name_strides`. Rust's `Binder::strided` gives both.
#define SRC(name) GROUP(Strided, name, ConstBytes restrict name, Strides name##_strides)
#define OPTIONAL_SRC(name) GROUP(OptionalStrided, name, NULLABLE ConstBytes restrict name, Strides name##_strides)
#define DST(name) GROUP(Strided, name, Bytes name, Strides name##_strides)
// For sources that an in-place op overwrites, and that therefore cannot be `restrict`.
#define INPLACE_SRC(name) GROUP(Strided, name, ConstBytes name, Strides name##_strides)
#define OPTIONAL_INPLACE_SRC(name) GROUP(OptionalStrided, name, NULLABLE ConstBytes name, Strides name##_strides)

INLINE uint4 sizes_of(Extent extent) { return extent.s0123; }
INLINE uint element_count(Extent extent) { return extent.s0 * extent.s1 * extent.s2 * extent.s3; }

// Divides each lane by the extent's size in that dimension. Right below 2^31. The compiler drops unused lanes.
INLINE uint4 divide_by_sizes(uint4 n, Extent extent) { return (mul_hi(n, extent.s4567) + n) >> extent.s89ab; }

INLINE uint divide(uint n, uint multiplier, uint shift) { return (mul_hi(n, multiplier) + n) >> shift; }

// The coordinates of the n-th element. The last one is not bounded by its size; see `is_past_end`.
INLINE uint4 unravel(uint n, Extent extent) {
    const uint row = divide(n, extent.s4, extent.s8);
    const uint plane = divide(row, extent.s5, extent.s9);
    const uint volume = divide(plane, extent.s6, extent.sa);
    return (uint4)(n - row * extent.s0, row - plane * extent.s1, plane - volume * extent.s2, volume);
}

// Whether `unravel` was given an index beyond the last element.
INLINE bool is_past_end(uint4 at, Extent extent) { return at.w >= extent.s3; }

// The coordinates in a tensor that is repeated to cover `at`.
INLINE uint4 broadcast(uint4 at, Extent extent) { return at - divide_by_sizes(at, extent) * sizes_of(extent); }

INLINE ulong row_offset(uint4 at, Strides strides) { return at.y * strides.y + at.z * strides.z + at.w * strides.w; }
INLINE ulong element_offset(uint4 at, Strides strides) { return at.x * strides.x + row_offset(at, strides); }

INLINE uint global_id(void) { return (uint)get_group_id(0) * GROUP_SIZE + LOCAL_ID; }

INLINE Type type_size(Type type) { return type == TYPE_F8 ? 1 : type == TYPE_F16 || type == TYPE_BF16 ? 2 : 4; }

// E4M3 is a half float with one exponent bit fewer, no infinities and one NaN.
INLINE float fp8_to_float(uint bits) {
    return (bits & 0x7f) == 0x7f ? NAN : 256 * half_to_float((bits & 0x80) << 8 | (bits & 0x7f) << 7);
}

INLINE float4 fp8_to_float4(uint bits) {
    return (float4)(fp8_to_float(bits), fp8_to_float(bits >> 8), fp8_to_float(bits >> 16), fp8_to_float(bits >> 24));
}

// Rounds to even, and saturates.
INLINE uint float_to_fp8(float value) {
    const float size = fmin(fabs(value), 448.0f);
    const uint bits = as_uint(size), normal = ((bits + 0x7ffff + (bits >> 20 & 1)) >> 20) - (120 << 3);
    return isnan(value) ? 0x7f : as_uint(value) >> 31 << 7 | (size < 0x1p-6f ? (uint)rint(size * 512) : normal);
}

INLINE float from_16_bits(ushort bits, Type type) {
    return type == TYPE_F16 ? half_to_float(bits) : as_float((uint)bits << 16);
}

INLINE float4 from_16_bits4(uint2 bits, Type type) {
    return (float4)(from_16_bits(bits.x, type), from_16_bits(bits.x >> 16, type), from_16_bits(bits.y, type),
                    from_16_bits(bits.y >> 16, type));
}

INLINE uint to_16_bits(float value, Type type) {
    if (type == TYPE_F16) return float_to_half(value);
    const uint bits = as_uint(value);
    return isnan(value) ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

INLINE float load_element(ConstBytes at, Type type) {
    if (type == TYPE_F32) return *(global const float *)at;
    if (type == TYPE_I32) return *(global const int *)at;
    if (type == TYPE_F8) return fp8_to_float(*at);
    return from_16_bits(*(global const ushort *)at, type);
}

INLINE void store_element(Bytes at, Type type, float value) {
    if (type == TYPE_F32) *(global float *)at = value;
    else if (type == TYPE_I32) *(global int *)at = value;
    else if (type == TYPE_F8) *at = float_to_fp8(value);
    else *(global ushort *)at = to_16_bits(value, type);
}

// Four aligned neighbours if `vectorized`. Else one element, in `x`; the compiler drops work on the other three lanes.
INLINE float4 load_vector(ConstBytes at, Type type, bool vectorized) {
    if (!vectorized) return (float4)(load_element(at, type), 0, 0, 0);
    if (type == TYPE_F8) return fp8_to_float4(*(global const uint *)at);
    return type == TYPE_F32 ? *(global const float4 *)at : from_16_bits4(*(global const uint2 *)at, type);
}

INLINE void store_vector(Bytes at, Type type, bool vectorized, float4 values) {
    if (!vectorized) store_element(at, type, values.x);
    else if (type == TYPE_F32) *(global float4 *)at = values;
    else if (type == TYPE_F8)
        *(global uint *)at = float_to_fp8(values.x) | float_to_fp8(values.y) << 8 | float_to_fp8(values.z) << 16 |
                             float_to_fp8(values.w) << 24;
    else
        *(global uint2 *)at = (uint2)(to_16_bits(values.x, type) | to_16_bits(values.y, type) << 16,
                                      to_16_bits(values.z, type) | to_16_bits(values.w, type) << 16);
}

// Eight values of a row from `first` on, with zeros from `length` on. `vectorized` promises whole, aligned eights.
INLINE float8 load8(ConstBytes row, ulong step, uint first, uint length, Type type, bool vectorized) {
    if (vectorized && type == TYPE_F32) {
        global const float4 *at = (global const float4 *)row + first / 4;
        return (float8)(at[0], at[1]);
    }
    if (vectorized && type == TYPE_F8) {
        const uint2 bits = ((global const uint2 *)row)[first / 8];
        return (float8)(fp8_to_float4(bits.x), fp8_to_float4(bits.y));
    }
    if (vectorized) {
        const uint4 bits = ((global const uint4 *)row)[first / 8];
        return (float8)(from_16_bits4(bits.lo, type), from_16_bits4(bits.hi, type));
    }
    float v[8];
    UNROLL for (uint i = 0; i < 8; i++) v[i] = first + i < length ? load_element(row + (first + i) * step, type) : 0;
    return (float8)(v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7]);
}

INLINE float add_dot4(float4 a, float4 b, float sum) {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

#endif
