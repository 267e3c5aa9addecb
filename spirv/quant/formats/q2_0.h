// Q2_0: 2-bit quants around 1, times a scale.
#ifndef Q2_0_H
#define Q2_0_H
#include "quant/block.h"
#include "quant/shared/ternary.h"

#define q2_0_BLOCK_VALUES 64
#define q2_0_BLOCK_BYTES 18
#define q2_0_SCALE_PER_HALF 0
#define q2_0_HAS_OFFSET 0
#define q2_0_FIELDS(F) \
    F(q2_0, ushort, d, 0, 1); \
    F(q2_0, uint4, qs, 2, 1)
DEFINE_LOADS(q2_0);

// Each two bits of the word, as a byte.
INLINE uint4 q2_0_quants(uint word) {
    const uint4 bytes = (uint4)word >> (uint4)(0, 8, 16, 24) & 255, nibbles = bytes | bytes << 12;
    return (nibbles | nibbles << 6) & 3 * EACH_BYTE;
}

INLINE SubBlock q2_0_unpack(Block block, uint sub_block) {
    const uint4 qs = q2_0_load_qs(block, 0);
    const uint2 own = sub_block ? qs.hi : qs.lo;
    return ternary_sub_block(q2_0_quants(own.x), q2_0_quants(own.y), q2_0_load_d(block, 0));
}

#ifdef WITH_ENCODER
#include "quant/encode/encoding.h"

INLINE void q2_0_quantize_block(Floats src, Bytes dst) {
    clear_block(dst, q2_0_BLOCK_BYTES);
    const float abs_max = fabs(signed_abs_max(src, 64));
    put_bits(dst, 0, 0, float_to_half(abs_max));
    EACH(i, 64) put_bits(dst, 2, 2 * i, ternary_quant(value_at(src, i), abs_max));
}
#endif

#endif
