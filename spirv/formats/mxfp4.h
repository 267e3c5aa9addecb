// MXFP4: 4-bit floats times a power of two.
#define BLOCK_VALUES 32
#define BLOCK_BYTES 17
#define SCALE_PER_HALF 0
#define HAS_OFFSET 0
#define FIELDS(F) F(uchar, exponent, 0, 1) F(uint4, nibbles, 1, 1)
#include "block.h"
#include "formats/codebooks.h"

INLINE Unit unpack(Block block, uint unit) {
    // The codebook holds the floats doubled, which makes them whole numbers.
    const uint exponent = load_exponent(block, 0);
    const float power = exponent ? as_float(exponent << 23) : 0x1p-127f;
    return codebook_unit(load_nibbles(block, 0), MXFP4_CODEBOOK, 0.5f * power);
}
