// Q5_1: 5-bit quants times a scale, plus a minimum.
#ifndef Q5_1_H
#define Q5_1_H
#include "quant/block.h"

#define q5_1_BLOCK_VALUES 32
#define q5_1_BLOCK_BYTES 24
#define q5_1_SCALE_PER_HALF 0
#define q5_1_HAS_OFFSET 1
#define q5_1_FIELDS(F) \
    F(q5_1, uint, dm, 0, 1); \
    F(q5_1, uint, qh, 4, 1); \
    F(q5_1, uint4, qs, 8, 1)
DEFINE_LOADS(q5_1);

INLINE SubBlock q5_1_unpack(Block block, uint sub_block) {
    const uint4 qs = q5_1_load_qs(block, 0);
    const uint8 qh = spread_bits(q5_1_load_qh(block, 0)) << 4;
    const ScaleAndMin dm = scale_and_min(q5_1_load_dm(block, 0));
    const uint4 low = bits_of(qs, 0, 4) | qh.lo, high = bits_of(qs, 4, 4) | qh.hi;
    return (SubBlock){low, high, (float2)dm.scale, (float2)dm.min};
}

#ifdef WITH_ENCODER
#include "quant/encode/small_blocks.h"

INLINE void q5_1_quantize_values(float16 low, float16 high, Bytes dst) {
    const Quants quants = quantize_min_max(low, high, 5);
    store_f16(dst, quants.scale);
    store_f16(dst + 2, quants.min);
    store_fifth_bits(dst + 4, quants);
    store_nibbles(dst + 8, quants);
}

DEFINE_QUANTIZE_BLOCK(q5_1);
#endif

#endif
