// A MUL_MAT whose src0 is hinted to be the orthonormal Walsh-Hadamard matrix, as a fast transform of each column of
// src1. An item has ITEM_VECTORS vectors of four values, and a group has whole columns.
#include "common/vec4.h"
#include "elementwise/chain.h"
#include "quant/q8_1.h"

CONSTANT(uint, LENGTH);
CONSTANT(Type, SRC_TYPE);
CONSTANT(Bool, SRC_VECTORIZED);

EXPORT(MAX_ITEM_VECTORS, 8);
#define COLUMN_VECTORS (LENGTH / 4)
#define ITEM_VECTORS ((COLUMN_VECTORS + GROUP_SIZE - 1) / GROUP_SIZE)

// Of two partners, the first gets their sum and the second their difference.
INLINE float4 butterfly(float4 own, float4 partner, bool is_second) {
    return is_second ? partner - own : own + partner;
}

KERNEL hadamard(INPLACE_SRC(src),
                global float *dst, // contiguous
                Q8_1_OUTPUT,
                Extent extent, // of both, in vectors
                float scale, CHAINS) {
    DECLARE_CHAINS;
    local float4 exchanged[MAX_GROUP_SIZE];
    const uint first_vector = (uint)get_group_id(0) * ITEM_VECTORS * GROUP_SIZE + LOCAL_ID;
    const uint last_vector = element_count(extent) - 1;

    float4 values[MAX_ITEM_VECTORS];
    FOR_EACH(i, ITEM_VECTORS) {
        const uint4 at = unravel(min(first_vector + i * GROUP_SIZE, last_vector), extent);
        const ConstBytes column = src + row_offset(at, src_strides);
        const float4 own = load4(column, src_strides.x, 4 * at.x, LENGTH, SRC_TYPE, SRC_VECTORIZED) * scale;
        const float4 pairs = (float4)(own.x + own.y, own.x - own.y, own.z + own.w, own.z - own.w);
        values[i] = (float4)(pairs.lo + pairs.hi, pairs.lo - pairs.hi);
    }

    UNROLL for (uint mask = 1; mask < MAX_GROUP_SIZE; mask *= 2) {
        if (mask >= CONST_MIN(COLUMN_VECTORS, GROUP_SIZE)) continue;
        FOR_EACH(i, ITEM_VECTORS) {
            const float4 own = values[i];
            float4 partner;
            if (mask < SUB_GROUP) {
                partner = (float4)(shuffle_xor(own.x, mask), shuffle_xor(own.y, mask), shuffle_xor(own.z, mask),
                                   shuffle_xor(own.w, mask));
            } else {
                barrier(CLK_LOCAL_MEM_FENCE);
                exchanged[LOCAL_ID] = own;
                barrier(CLK_LOCAL_MEM_FENCE);
                partner = exchanged[LOCAL_ID ^ mask];
            }
            values[i] = butterfly(own, partner, LOCAL_ID & mask);
        }
    }

    UNROLL for (uint mask = 1; mask < MAX_ITEM_VECTORS; mask *= 2) FOR_EACH(i, ITEM_VECTORS) {
        if (mask >= ITEM_VECTORS || i & mask) continue;
        const float4 first = values[i], second = values[i | mask];
        values[i] = first + second;
        values[i | mask] = first - second;
    }

    FOR_EACH(i, ITEM_VECTORS) {
        const uint vector = first_vector + i * GROUP_SIZE;
        uint4 at = unravel(min(vector, last_vector), extent);
        at.x *= 4;
        store4_and_quantize(dst, DST_Q8_1, vector, chain4_at(chains, 0, at, values[i], true), vector <= last_vector);
    }
}
