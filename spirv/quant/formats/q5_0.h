// Q5_0: 5-bit numbers around 16, times a scale.
#define BLOCK_VALUES 32
#define BLOCK_BYTES 22
#define SCALE_PER_HALF 0
#define HAS_OFFSET 0
#define FIELDS(F) F(ushort, scale, 0, 1) F(uint, top_bits, 2, 1) F(uint4, nibbles, 6, 1)
#include "quant/block.h"
#include "quant/encode/packing.h"

INLINE SubBlock unpack(Block block, uint unit) {
    const uint4 nibbles = load_nibbles(block, 0);
    const uint top = load_top_bits(block, 0);
    return centered_unit(bits_of(nibbles, 0, 4) | spread_bits(top) << 4,
                         bits_of(nibbles, 4, 4) | spread_bits(top >> 16) << 4, 5, half_to_float(load_scale(block, 0)));
}

INLINE void pack(float16 low, float16 high, global ushort *block) {
    const Levels levels = centered_levels(low, high, 5);
    block[0] = float_to_half(levels.scale);
    store_top_bits(levels, block + 1);
    store_nibbles(levels, block + 3);
}
