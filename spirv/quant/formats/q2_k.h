// Q2_K: 2-bit numbers, with a 4-bit scale and a 4-bit minimum for every 16.
#define BLOCK_VALUES 256
#define BLOCK_BYTES 84
#define SCALE_PER_HALF 1
#define HAS_OFFSET 1
#define FIELDS(F) F(uint4, steps, 0, 1) F(uint4, pairs, 16, 4) F(uint, range, 80, 1)
#include "quant/block.h"

INLINE SubBlock unpack(Block block, uint unit) {
    const float2 range = two_halves(load_range(block, 0));
    const uint2 steps = (uint2)word_of(load_steps(block, 0), unit / 2) >> (unit % 2 * 16 + (uint2)(0, 8));
    const uint first = unit / 4 * 2, shift = unit % 4 * 2;
    return (SubBlock){bits_of(load_pairs(block, first), shift, 2), bits_of(load_pairs(block, first + 1), shift, 2),
                  range.x * convert_float2(steps & 15), -range.y * convert_float2(steps >> 4 & 15)};
}

#ifdef ENCODING_H
INLINE void encode(Floats in, Bytes block) {
    const Search search = {.piece = 16, .tries = 16, .top = 3, .top_step = 15, .first_stretch = -0.5f};
    const Lines lines = fit_lines(in, search);
    put(block, 80, 0, as_uint(lines.range));
    EACH(p, 16) block[p] = lines.steps[p].x | lines.steps[p].y << 4;
    EACH(i, 256) put_planar(block, 16, 2, i, level_in(&lines, search, in, i));
}
#endif
