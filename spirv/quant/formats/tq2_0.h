// TQ2_0: -1, 0 or 1 in two bits, times a scale.
#define BLOCK_VALUES 256
#define BLOCK_BYTES 66
#define SCALE_PER_HALF 0
#define HAS_OFFSET 0
#define FIELDS(F) F(uint4, pairs, 0, 4) F(ushort, scale, 64, 1)
#include "quant/block.h"
#include "quant/shared/ternary.h"

INLINE SubBlock unpack(Block block, uint unit) {
    const uint first = unit / 4 * 2, shift = unit % 4 * 2;
    return ternary_unit(bits_of(load_pairs(block, first), shift, 2), bits_of(load_pairs(block, first + 1), shift, 2),
                        load_scale(block, 0));
}

#ifdef ENCODING_H
INLINE void encode(Floats in, Bytes block) {
    const float peak = fabs(extreme(in, 256));
    put(block, 64, 0, float_to_half(peak));
    EACH(i, 256) put_planar(block, 0, 2, i, trit(value(in, i), peak));
}
#endif
