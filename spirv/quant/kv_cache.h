// Reads rows of a KV cache. K and V may differ in format, so all the formats are in one module, and a constant chooses.
#ifndef KV_CACHE_H
#define KV_CACHE_H
#include "common/tensor.h"

// What a format's file defines gets a name of its own.
#define JOINED(format, name) format##_##name
#define IN_FORMAT(format, name) JOINED(format, name)
#define later_block IN_FORMAT(CACHE_FORMAT, later_block)
#define unpack IN_FORMAT(CACHE_FORMAT, unpack)
#define pack IN_FORMAT(CACHE_FORMAT, pack)
#define load_bits IN_FORMAT(CACHE_FORMAT, bits)
#define load_bytes IN_FORMAT(CACHE_FORMAT, bytes)
#define load_nibbles IN_FORMAT(CACHE_FORMAT, nibbles)
#define load_pairs IN_FORMAT(CACHE_FORMAT, pairs)
#define load_range IN_FORMAT(CACHE_FORMAT, range)
#define load_scale IN_FORMAT(CACHE_FORMAT, scale)
#define load_top_bits IN_FORMAT(CACHE_FORMAT, top_bits)

#define CACHE_FORMAT q4_0
#include "quant/formats/q4_0.h"
#include "quant/cache_format.h"
#define CACHE_FORMAT q4_1
#include "quant/formats/q4_1.h"
#include "quant/cache_format.h"
#define CACHE_FORMAT q5_0
#include "quant/formats/q5_0.h"
#include "quant/cache_format.h"
#define CACHE_FORMAT q5_1
#include "quant/formats/q5_1.h"
#include "quant/cache_format.h"
#define CACHE_FORMAT q8_0
#include "quant/formats/q8_0.h"
#include "quant/cache_format.h"
#define CACHE_FORMAT iq4_nl
#include "quant/formats/iq4_nl.h"
#include "quant/cache_format.h"
#define CACHE_FORMAT q1_0
#include "quant/formats/q1_0.h"
#include "quant/cache_format.h"
#define CACHE_FORMAT q2_0
#include "quant/formats/q2_0.h"
#include "quant/cache_format.h"

// With ggml's numbers for them.
#define CACHE_FORMATS(F) F(q4_0, 2) F(q4_1, 3) F(q5_0, 6) F(q5_1, 7) F(q8_0, 8) F(iq4_nl, 20) F(q1_0, 41) F(q2_0, 42)

#define IS_FLOAT(type) ((type) == TYPE_F32 || (type) == TYPE_F16 || (type) == TYPE_BF16 || (type) == TYPE_F8)

INLINE uint cache_bytes(uint values, uint type) {
#define BYTES_OF(format, number)                                                                                       \
    if (type == number) return values / format##_block_values * format##_block_bytes;
    CACHE_FORMATS(BYTES_OF)
    return values * type_size(type);
}

// The type must be one of the formats.
INLINE SubBlock cache_unit(ConstBytes row, uint index, uint type) {
#define UNIT_OF(format, number)                                                                                        \
    if (type == number) return format##_unit(row, index);
    CACHE_FORMATS(UNIT_OF)
    return (SubBlock){(uint4)0, (uint4)0, (float2)0, (float2)0};
}

// Values `first` to `first + 7`, where `first` is a multiple of 8 below `length`.
INLINE float8 cache_values(ConstBytes row, uint first, uint length, uint type, bool vectorized) {
    if (IS_FLOAT(type)) return load8(row, type_size(type), first, length, type, vectorized);
    return eight_of_unit(cache_unit(row, first / SUB_BLOCK_VALUES, type), first);
}

#endif
