// Q4_K: 4-bit numbers, with a scale and a minimum for each unit.
#define BLOCK_VALUES 256
#define BLOCK_BYTES 144
#define SCALE_PER_HALF 0
#define HAS_OFFSET 1
#define FIELDS(F) F(uint4, header, 0, 1) F(uint4, nibbles, 16, 8)
#include "quant/block.h"
#include "quant/shared/k_header.h"

INLINE uint4 half_unit(Block block, uint unit, uint side) {
    return bits_of(load_nibbles(block, unit / 2 * 2 + side), unit % 2 * 4, 4);
}

INLINE SubBlock unpack(Block block, uint unit) {
    return unit_from_header(half_unit(block, unit, 0), half_unit(block, unit, 1), load_header(block, 0), unit);
}

#ifdef ENCODING_H
INLINE void encode(Floats in, Bytes block) {
    const Search search = {.piece = 32, .tries = 21, .top = 15, .top_step = 63, .first_stretch = -1};
    const Lines lines = fit_lines(in, search);
    put_header(block, &lines);
    EACH(i, 256) put_planar(block, 16, 4, i, level_in(&lines, search, in, i));
}
#endif
