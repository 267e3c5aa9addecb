// Q1_0: a sign for each value, times a scale.
#define BLOCK_VALUES 128
#define BLOCK_BYTES 18
#define SCALE_PER_HALF 0
#define HAS_OFFSET 0
#define FIELDS(F) F(ushort, scale, 0, 1) F(uint4, bits, 2, 1)
#include "quant/block.h"

INLINE SubBlock unpack(Block block, uint unit) {
    const uint bits = word_of(load_bits(block, 0), unit);
    return (SubBlock){~(spread_bits(bits) * 0xfe), ~(spread_bits(bits >> 16) * 0xfe),
                  (float2)half_to_float(load_scale(block, 0)), (float2)0};
}

#ifdef ENCODING_H
INLINE void encode(Floats in, Bytes block) {
    float sum = 0;
    EACH(i, 128) {
        sum += fabs(value(in, i));
        put(block, 2, i, value(in, i) >= 0);
    }
    put(block, 0, 0, float_to_half(sum * (1.0f / 128)));
}
#endif
