// Q4_0: 4-bit numbers around 8, times a scale.
#define BLOCK_VALUES 32
#define BLOCK_BYTES 18
#define SCALE_PER_HALF 0
#define HAS_OFFSET 0
#define FIELDS(F) F(ushort, scale, 0, 1) F(uint4, nibbles, 2, 1)
#include "quant/block.h"
#include "quant/encode/packing.h"

INLINE SubBlock unpack(Block block, uint unit) {
    const uint4 nibbles = load_nibbles(block, 0);
    return centered_unit(bits_of(nibbles, 0, 4), bits_of(nibbles, 4, 4), 4, half_to_float(load_scale(block, 0)));
}

INLINE void pack(float16 low, float16 high, global ushort *block) {
    const Levels levels = centered_levels(low, high, 4);
    block[0] = float_to_half(levels.scale);
    store_nibbles(levels, block + 1);
}
