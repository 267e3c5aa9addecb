// TQ2_0: -1, 0 or 1 in two bits, times a scale.
#ifndef TQ2_0_H
#define TQ2_0_H
#include "quant/block.h"
#include "quant/shared/ternary.h"

#define tq2_0_BLOCK_VALUES 256
#define tq2_0_BLOCK_BYTES 66
#define tq2_0_SCALE_PER_HALF 0
#define tq2_0_HAS_OFFSET 0
#define tq2_0_FIELDS(F) \
    F(tq2_0, uint4, qs, 0, 4); \
    F(tq2_0, ushort, d, 64, 1)
DEFINE_LOADS(tq2_0);

INLINE SubBlock tq2_0_unpack(Block block, uint sub_block) {
    const uint first = sub_block / 4 * 2, shift = sub_block % 4 * 2;
    const uint4 low = bits_of(tq2_0_load_qs(block, first), shift, 2);
    const uint4 high = bits_of(tq2_0_load_qs(block, first + 1), shift, 2);
    return ternary_sub_block(low, high, tq2_0_load_d(block, 0));
}

#ifdef WITH_ENCODER
#include "quant/encode/encoding.h"

INLINE void tq2_0_quantize_block(Floats src, Bytes dst) {
    clear_block(dst, tq2_0_BLOCK_BYTES);
    const float abs_max = fabs(signed_abs_max(src, 256));
    put_bits(dst, 64, 0, float_to_half(abs_max));
    EACH(i, 256) put_planar(dst, 0, 2, i, ternary_quant(value_at(src, i), abs_max));
}
#endif

#endif
