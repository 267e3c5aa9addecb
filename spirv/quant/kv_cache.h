// Reads rows of a KV cache. K and V may differ in type, so all the types are in one module, and a constant chooses.
#ifndef KV_CACHE_H
#define KV_CACHE_H
#include "quant/formats/q4_0.h"
#include "quant/formats/q4_1.h"
#include "quant/formats/q5_0.h"
#include "quant/formats/q5_1.h"
#include "quant/formats/q8_0.h"
#include "quant/formats/iq4_nl.h"
#include "quant/formats/q1_0.h"
#include "quant/formats/q2_0.h"

// The quantized types that attention reads, with ggml's numbers for them. Each needs its file included above.
#define CACHE_FORMATS(F) F(q4_0, 2) F(q4_1, 3) F(q5_0, 6) F(q5_1, 7) F(q8_0, 8) F(iq4_nl, 20) F(q1_0, 41) F(q2_0, 42)

// Rust asks this enum which types it may pass.
#define CACHE_ENUMERATOR(format, number) CACHE_##format = number,
typedef enum { CACHE_FORMATS(CACHE_ENUMERATOR) } QuantizedCacheType;
EXPORT_ENUM(QuantizedCacheType);

#define IS_FLOAT(type) ((type) == TYPE_F32 || (type) == TYPE_F16 || (type) == TYPE_BF16 || (type) == TYPE_F8)

INLINE uint cache_bytes(uint n_values, Type type) {
#define RETURN_BYTES(format, number) \
    if (type == number) return n_values / format##_BLOCK_VALUES * format##_BLOCK_BYTES;
    CACHE_FORMATS(RETURN_BYTES)
    return n_values * type_size(type);
}

INLINE bool cache_has_offset(Type type) {
#define RETURN_HAS_OFFSET(format, number) \
    if (type == number) return format##_HAS_OFFSET;
    CACHE_FORMATS(RETURN_HAS_OFFSET)
    return false;
}

#ifdef NVIDIA
// There each load costs a turn for every line that its lanes touch, and a vector must be aligned. So a block comes from
// the three vectors that hold it, rather than from eleven words.
INLINE SubBlock q8_0_from_vectors(ConstBytes block) {
    const uint skew = (size_t)block % 16;
    global const uint4 *vectors = (global const uint4 *)(block - skew);
    // These are vectors, since the compiler would keep an array in memory to index it by the skew.
    uint16 words = (uint16)(vectors[0], vectors[1], vectors[2], (uint4)0);
    if (skew & 8) words = (uint16)(words.s23456789, words.sab, (uint2)0, (uint4)0);
    if (skew & 4) words = (uint16)(words.s12345678, words.s9, 0, (uint2)0, (uint4)0);
    uint8 quants;
    FOR_EACH(i, 8) quants[i] = permute_bytes(words[i], words[i + 1], skew & 2 ? 0x7654 : 0x5432);
    return (SubBlock){quants.lo, quants.hi, (float2)half_to_float(words.s0 >> 8 * (skew & 2)), (float2)0};
}
#endif

// `index` counts from the row's start. The type must be a quantized one.
INLINE SubBlock cache_sub_block(ConstBytes row, uint index, Type type) {
#ifdef NVIDIA
    if (type == CACHE_q8_0) return q8_0_from_vectors(row + index * q8_0_BLOCK_BYTES);
#endif
    const Block first = first_block(row, 0, 0, false);
#define RETURN_SUB_BLOCK(format, number) \
    if (type == number) { \
        const uint per_block = format##_BLOCK_VALUES / SUB_BLOCK_VALUES; \
        return format##_unpack(skip_blocks(first, index / per_block, format##_BLOCK_BYTES), index % per_block); \
    }
    CACHE_FORMATS(RETURN_SUB_BLOCK)
    return (SubBlock){(uint4)0, (uint4)0, (float2)0, (float2)0};
}

// Values `first` to `first + 7`, where `first` is a multiple of 8 below `length`.
INLINE float8 cache_values(ConstBytes row, uint first, uint length, Type type, bool vectorized) {
    if (IS_FLOAT(type)) return load8(row, type_size(type), first, length, type, vectorized);
    return dequantize8(cache_sub_block(row, first / SUB_BLOCK_VALUES, type), first);
}

#endif
