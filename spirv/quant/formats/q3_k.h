// Q3_K: 3-bit numbers around 4, with a 6-bit scale around 32 for every 16.
#define BLOCK_VALUES 256
#define BLOCK_BYTES 110
#define SCALE_PER_HALF 1
#define HAS_OFFSET 0
#define FIELDS(F) \
    F(uint4, top_bits, 0, 2) F(uint4, pairs, 32, 4) F(uint2, low_steps, 96, 1) F(uint, high_steps, 104, 1) \
    F(ushort, scale, 108, 1)
#include "quant/block.h"

INLINE uint4 half_unit(Block block, uint unit, uint side) {
    return bits_of(load_pairs(block, unit / 4 * 2 + side), unit % 4 * 2, 2) |
           bits_of(load_top_bits(block, side), unit, 1) << 2;
}

INLINE SubBlock unpack(Block block, uint unit) {
    const uint2 low = load_low_steps(block, 0);
    const uint four = ((unit & 2 ? low.y : low.x) >> (unit & 4) & 15 * EACH_BYTE) |
                      (load_high_steps(block, 0) >> (unit & 6) & 3 * EACH_BYTE) << 4;
    const int2 steps = (int2)(byte_of(four, unit % 2 * 2), byte_of(four, unit % 2 * 2 + 1)) - 32;
    return centered_unit(half_unit(block, unit, 0), half_unit(block, unit, 1), 3,
                         half_to_float(load_scale(block, 0)) * convert_float2(steps));
}

#ifdef ENCODING_H
INLINE void encode(Floats in, Bytes block) {
    float scales[16];
    EACH(p, 16) scales[p] = fit_three_bits(from(in, 16 * p));
    const Steps found = signed_steps(scales, 16, 32);
    const ushort scale = float_to_half(quotient(1, found.inverse));
    put(block, 108, 0, scale);
    EACH(p, 16) {
        put(block, 96 + p % 8, p / 8 * 4, found.steps[p] & 15);
        put(block, 104 + p % 4, p / 4 * 2, (found.steps[p] + 32) >> 4);
    }
    EACH(i, 256) {
        const uint level = 4 + nearest(quotient(value(in, i), half_to_float(scale) * found.steps[i / 16]), -4, 3);
        put_planar(block, 0, 1, i, level >> 2);
        put_planar(block, 32, 2, i, level);
    }
}
#endif
