// IQ4_XS: IQ4_NL's codebook, with a 6-bit scale around 32 for each unit.
#define BLOCK_VALUES 256
#define BLOCK_BYTES 136
#define SCALE_PER_HALF 0
#define HAS_OFFSET 0
#define FIELDS(F) F(uint2, scales, 0, 1) F(uint4, nibbles, 8, 8)
#include "quant/block.h"
#include "quant/tables/codebooks.h"

INLINE SubBlock unpack(Block block, uint unit) {
    const uint2 scales = load_scales(block, 0);
    const int steps = (scales.y >> 4 * unit & 15) | (scales.x >> (16 + 2 * unit) & 3) << 4;
    return codebook_unit(load_nibbles(block, unit), IQ4_NL_CODEBOOK, half_to_float(scales.x) * (steps - 32));
}

#ifdef ENCODING_H
INLINE void encode(Floats in, Bytes block) {
    float scales[8];
    EACH(p, 8) scales[p] = fit_codebook(from(in, 32 * p));
    const Steps found = signed_steps(scales, 8, 32);
    const float scale = found.peak * (-1.0f / 32);
    put(block, 0, 0, float_to_half(scale));
    EACH(p, 8) {
        put(block, 2, 2 * p, (found.steps[p] + 32) >> 4);
        put(block, 4, 4 * p, found.steps[p] & 15);
    }
    EACH(i, 256) {
        const float number = times(quotient(1, times(scale, found.steps[i / 32])), value(in, i));
        put(block, 8 + i / 32 * 16 + i % 16, i / 16 % 2 * 4, nearest_entry(IQ4_NL_CODEBOOK, number).x);
    }
}
#endif
