// Q4_1: 4-bit quants times a scale, plus a minimum.
#ifndef Q4_1_H
#define Q4_1_H
#include "quant/block.h"

#define q4_1_BLOCK_VALUES 32
#define q4_1_BLOCK_BYTES 20
#define q4_1_SCALE_PER_HALF 0
#define q4_1_HAS_OFFSET 1
#define q4_1_FIELDS(F) \
    F(q4_1, uint, dm, 0, 1); \
    F(q4_1, uint4, qs, 4, 1)
DEFINE_LOADS(q4_1);

INLINE SubBlock q4_1_unpack(Block block, uint sub_block) {
    const uint4 qs = q4_1_load_qs(block, 0);
    const ScaleAndMin dm = scale_and_min(q4_1_load_dm(block, 0));
    return (SubBlock){bits_of(qs, 0, 4), bits_of(qs, 4, 4), (float2)dm.scale, (float2)dm.min};
}

#ifdef WITH_ENCODER
#include "quant/encode/small_blocks.h"

INLINE void q4_1_quantize_values(float16 low, float16 high, Bytes dst) {
    const Quants quants = quantize_min_max(low, high, 4);
    store_f16(dst, quants.scale);
    store_f16(dst + 2, quants.min);
    store_nibbles(dst + 4, quants);
}

DEFINE_QUANTIZE_BLOCK(q4_1);
#endif

#endif
