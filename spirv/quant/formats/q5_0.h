// Q5_0: 5-bit quants around 16, times a scale.
#ifndef Q5_0_H
#define Q5_0_H
#include "quant/block.h"

#define q5_0_BLOCK_VALUES 32
#define q5_0_BLOCK_BYTES 22
#define q5_0_SCALE_PER_HALF 0
#define q5_0_HAS_OFFSET 0
#define q5_0_FIELDS(F) \
    F(q5_0, ushort, d, 0, 1); \
    F(q5_0, uint, qh, 2, 1); \
    F(q5_0, uint4, qs, 6, 1)
DEFINE_LOADS(q5_0);

INLINE SubBlock q5_0_unpack(Block block, uint sub_block) {
    const uint4 qs = q5_0_load_qs(block, 0);
    const uint8 qh = spread_bits(q5_0_load_qh(block, 0)) << 4;
    const uint4 low = bits_of(qs, 0, 4) | qh.lo, high = bits_of(qs, 4, 4) | qh.hi;
    return centered_sub_block(low, high, 5, half_to_float(q5_0_load_d(block, 0)));
}

#ifdef WITH_ENCODER
#include "quant/encode/small_blocks.h"

INLINE void q5_0_quantize_values(float16 low, float16 high, Bytes dst) {
    const Quants quants = quantize_centered(low, high, 5);
    store_f16(dst, quants.scale);
    store_fifth_bits(dst + 2, quants);
    store_nibbles(dst + 6, quants);
}

DEFINE_QUANTIZE_BLOCK(q5_0);
#endif

#endif
