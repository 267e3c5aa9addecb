// Q4_1: 4-bit numbers times a scale, plus a minimum.
#define BLOCK_VALUES 32
#define BLOCK_BYTES 20
#define SCALE_PER_HALF 0
#define HAS_OFFSET 1
#define FIELDS(F) F(uint, range, 0, 1) F(uint4, nibbles, 4, 1)
#include "quant/block.h"
#include "quant/encode/packing.h"

INLINE SubBlock unpack(Block block, uint unit) {
    const uint4 nibbles = load_nibbles(block, 0);
    const float2 range = two_halves(load_range(block, 0));
    return (SubBlock){bits_of(nibbles, 0, 4), bits_of(nibbles, 4, 4), range.xx, range.yy};
}

INLINE void pack(float16 low, float16 high, global ushort *block) {
    const Levels levels = ranged_levels(low, high, 4);
    block[0] = float_to_half(levels.scale);
    block[1] = float_to_half(levels.minimum);
    store_nibbles(levels, block + 2);
}
