// Q8_0: signed bytes times a scale.
#ifndef Q8_0_H
#define Q8_0_H
#include "quant/block.h"

#define q8_0_BLOCK_VALUES 32
#define q8_0_BLOCK_BYTES 34
#define q8_0_SCALE_PER_HALF 0
#define q8_0_HAS_OFFSET 0
#define q8_0_FIELDS(F) \
    F(q8_0, ushort, d, 0, 1); \
    F(q8_0, uint4, qs, 2, 2)
DEFINE_LOADS(q8_0);

INLINE SubBlock q8_0_unpack(Block block, uint sub_block) {
    const uint4 low = q8_0_load_qs(block, 0), high = q8_0_load_qs(block, 1);
    return (SubBlock){low, high, (float2)half_to_float(q8_0_load_d(block, 0)), (float2)0};
}

#ifdef WITH_ENCODER
#include "quant/encode/small_blocks.h"

INLINE void q8_0_quantize_values(float16 low, float16 high, Bytes dst) {
    const float abs_max = max32(fabs(low), fabs(high)), inverse = quotient(127, abs_max);
    store_f16(dst, quotient(abs_max, 127));
    store_16_bytes(dst + 2, as_uint4(convert_char16(rint(low * inverse))));
    store_16_bytes(dst + 18, as_uint4(convert_char16(rint(high * inverse))));
}

DEFINE_QUANTIZE_BLOCK(q8_0);
#endif

#endif
