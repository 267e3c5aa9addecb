// IQ4_NL: 4-bit indices into a codebook, times a scale.
#define BLOCK_VALUES 32
#define BLOCK_BYTES 18
#define SCALE_PER_HALF 0
#define HAS_OFFSET 0
#define FIELDS(F) F(ushort, scale, 0, 1) F(uint4, nibbles, 2, 1)
#include "block.h"
#include "formats/codebooks.h"

INLINE Unit unpack(Block block, uint unit) {
    return codebook_unit(load_nibbles(block, 0), IQ4_NL_CODEBOOK, half_to_float(load_scale(block, 0)));
}
