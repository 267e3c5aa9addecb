// Q4_0: 4-bit quants around 8, times a scale.
#ifndef Q4_0_H
#define Q4_0_H
#include "quant/block.h"

#define q4_0_BLOCK_VALUES 32
#define q4_0_BLOCK_BYTES 18
#define q4_0_SCALE_PER_HALF 0
#define q4_0_HAS_OFFSET 0
#define q4_0_FIELDS(F) \
    F(q4_0, ushort, d, 0, 1); \
    F(q4_0, uint4, qs, 2, 1)
DEFINE_LOADS(q4_0);

INLINE SubBlock q4_0_unpack(Block block, uint sub_block) {
    const uint4 qs = q4_0_load_qs(block, 0);
    return centered_sub_block(bits_of(qs, 0, 4), bits_of(qs, 4, 4), 4, half_to_float(q4_0_load_d(block, 0)));
}

#ifdef WITH_ENCODER
#include "quant/encode/small_blocks.h"

INLINE void q4_0_quantize_values(float16 low, float16 high, Bytes dst) {
    const Quants quants = quantize_centered(low, high, 4);
    store_f16(dst, quants.scale);
    store_nibbles(dst + 2, quants);
}

DEFINE_QUANTIZE_BLOCK(q4_0);
#endif

#endif
