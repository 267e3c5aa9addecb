// IQ3_S: 9-bit points of a grid, a sign for each value, and a 4-bit scale for each unit.
#define BLOCK_VALUES 256
#define BLOCK_BYTES 110
#define SCALE_PER_HALF 0
#define HAS_OFFSET 0
#define FIELDS(F) \
    F(ushort, scale, 0, 1) F(uint2, points, 2, 8) F(uint2, top_bits, 66, 1) F(uint, signs, 74, 8) \
    F(uint, steps, 106, 1)
#include "quant/block.h"
#include "quant/tables/iq3_s_grid.h"

#include "quant/shared/grid.h"

INLINE SubBlock unpack(Block block, uint unit) {
    const uint2 points = load_points(block, unit);
    const uint4 top = (uint4)byte_of_eight(load_top_bits(block, 0), unit) << (uint4)(8, 7, 6, 5);
    return signed_unit(words_at(bytes_of(points.x) | (top & 256)), words_at(bytes_of(points.y) | (top >> 4 & 256)),
                       load_signs(block, unit),
                       odd_scale(half_to_float(load_scale(block, 0)), (uint2)(load_steps(block, 0) >> 4 * unit & 15)));
}

#ifdef ENCODING_H
INLINE void encode(Floats in, Bytes block) {
    const GridBlock found = fit_grid(in, (Grid){GRID, 512, 4, FREE_SIGNS, 32, 15, 1});
    put(block, 0, 0, found.scale);
    EACH(e, 32) {
        const ushort2 points = found.eights[e].points;
        vstore2(convert_uchar2(points), e, block + 2);
        put(block, 66, 2 * e, points.x >> 8 | points.y >> 8 << 1);
        block[74 + e] = found.eights[e].signs;
    }
    EACH(p, 8) put(block, 106, 4 * p, found.steps[p]);
}
#endif
