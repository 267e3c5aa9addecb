// Q6_K: 6-bit numbers around 32, with a signed 8-bit scale for every 16.
#define BLOCK_VALUES 256
#define BLOCK_BYTES 210
#define SCALE_PER_HALF 1
#define HAS_OFFSET 0
#define FIELDS(F) F(uint4, nibbles, 0, 8) F(uint4, top_pairs, 128, 4) F(uint4, steps, 192, 1) F(ushort, scale, 208, 1)
#include "quant/block.h"

INLINE uint4 half_unit(Block block, uint unit, uint side) {
    return bits_of(load_nibbles(block, (unit & 4) + unit % 2 * 2 + side), (unit & 2) * 2, 4) |
           bits_of(load_top_pairs(block, unit / 4 * 2 + side), unit % 4 * 2, 2) << 4;
}

INLINE SubBlock unpack(Block block, uint unit) {
    const uint steps = word_of(load_steps(block, 0), unit / 2) >> unit % 2 * 16;
    return centered_unit(half_unit(block, unit, 0), half_unit(block, unit, 1), 6,
                         half_to_float(load_scale(block, 0)) * (float2)((char)steps, (char)(steps >> 8)));
}

#ifdef ENCODING_H
INLINE void encode(Floats in, Bytes block) {
    float scales[16];
    EACH(p, 16) scales[p] = fit_six_bits(from(in, 16 * p));
    const Steps found = signed_steps(scales, 16, 128);
    const ushort scale = float_to_half(quotient(1, found.inverse));
    put(block, 208, 0, scale);
    EACH(p, 16) block[192 + p] = found.steps[p];
    EACH(i, 256) {
        const uint level = 32 + nearest(quotient(value(in, i), half_to_float(scale) * found.steps[i / 16]), -32, 31);
        put(block, i / 128 * 64 + i % 64, i / 64 % 2 * 4, level & 15);
        put_planar(block, 128, 2, i, level >> 4);
    }
}
#endif
