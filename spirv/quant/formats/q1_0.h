// Q1_0: a sign for each value, times a scale.
#ifndef Q1_0_H
#define Q1_0_H
#include "quant/block.h"

#define q1_0_BLOCK_VALUES 128
#define q1_0_BLOCK_BYTES 18
#define q1_0_SCALE_PER_HALF 0
#define q1_0_HAS_OFFSET 0
#define q1_0_FIELDS(F) \
    F(q1_0, ushort, d, 0, 1); \
    F(q1_0, uint4, qs, 2, 1)
DEFINE_LOADS(q1_0);

INLINE SubBlock q1_0_unpack(Block block, uint sub_block) {
    const uint8 quants = ~(spread_bits(word_of(q1_0_load_qs(block, 0), sub_block)) * 0xfe);
    return (SubBlock){quants.lo, quants.hi, (float2)half_to_float(q1_0_load_d(block, 0)), (float2)0};
}

#ifdef WITH_ENCODER
#include "quant/encode/encoding.h"

INLINE void q1_0_quantize_block(Floats src, Bytes dst) {
    clear_block(dst, q1_0_BLOCK_BYTES);
    float sum = 0;
    EACH(i, 128) {
        sum += fabs(value_at(src, i));
        put_bits(dst, 2, i, value_at(src, i) >= 0);
    }
    put_bits(dst, 0, 0, float_to_half(sum * (1.0f / 128)));
}
#endif

#endif
