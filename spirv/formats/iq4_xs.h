// IQ4_XS: IQ4_NL's codebook, with a 6-bit scale around 32 for each unit.
#define BLOCK_VALUES 256
#define BLOCK_BYTES 136
#define SCALE_PER_HALF 0
#define HAS_OFFSET 0
#define FIELDS(F) F(uint2, scales, 0, 1) F(uint4, nibbles, 8, 8)
#include "block.h"
#include "formats/codebooks.h"

INLINE Unit unpack(Block block, uint unit) {
    const uint2 scales = load_scales(block, 0);
    const int steps = (scales.y >> 4 * unit & 15) | (scales.x >> (16 + 2 * unit) & 3) << 4;
    return codebook_unit(load_nibbles(block, unit), IQ4_NL_CODEBOOK, half_to_float(scales.x) * (steps - 32));
}
