// Q2_0: 2-bit numbers around 1, times a scale.
#define BLOCK_VALUES 64
#define BLOCK_BYTES 18
#define SCALE_PER_HALF 0
#define HAS_OFFSET 0
#define FIELDS(F) F(ushort, scale, 0, 1) F(uint4, pairs, 2, 1)
#include "quant/block.h"
#include "quant/shared/ternary.h"

INLINE uint4 spread_pairs(uint pairs) {
    const uint4 fours = (uint4)pairs >> (uint4)(0, 8, 16, 24) & 255, twos = fours | fours << 12;
    return (twos | twos << 6) & 3 * EACH_BYTE;
}

INLINE SubBlock unpack(Block block, uint unit) {
    const uint4 pairs = load_pairs(block, 0);
    const uint2 own = unit ? pairs.hi : pairs.lo;
    return ternary_unit(spread_pairs(own.x), spread_pairs(own.y), load_scale(block, 0));
}

#ifdef ENCODING_H
INLINE void encode(Floats in, Bytes block) {
    const float peak = fabs(extreme(in, 64));
    put(block, 0, 0, float_to_half(peak));
    EACH(i, 64) put(block, 2, 2 * i, trit(value(in, i), peak));
}
#endif
