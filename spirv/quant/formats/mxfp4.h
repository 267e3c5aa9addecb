// MXFP4: 4-bit floats times a power of two.
#define BLOCK_VALUES 32
#define BLOCK_BYTES 17
#define SCALE_PER_HALF 0
#define HAS_OFFSET 0
#define FIELDS(F) F(uchar, exponent, 0, 1) F(uint4, nibbles, 1, 1)
#include "quant/block.h"
#include "quant/shared/fp4.h"

INLINE float halved_power(uint exponent) { return 0.5f * (exponent ? as_float(exponent << 23) : 0x1p-127f); }

INLINE SubBlock unpack(Block block, uint unit) {
    const uint4 nibbles = load_nibbles(block, 0);
    const float scale = halved_power(load_exponent(block, 0));
    return (SubBlock){doubled_floats(nibbles), doubled_floats(nibbles >> 4), (float2)scale, (float2)0};
}

#ifdef ENCODING_H
INLINE void encode(Floats in, Bytes block) {
    block[0] = sub_sat(as_uint(fabs(extreme(in, 32))) >> 23, 2u);
    EACH(i, 32) put(block, 1 + i % 16, i / 16 * 4, nearest_fp4(value(in, i), halved_power(block[0])));
}
#endif
