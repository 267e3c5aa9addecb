// IQ2_S: 10-bit points of a grid, a sign for each value, and a 4-bit scale for every 16.
#define BLOCK_VALUES 256
#define BLOCK_BYTES 82
#define SCALE_PER_HALF 1
#define HAS_OFFSET 0
#define FIELDS(F) \
    F(ushort, scale, 0, 1) F(uint, points, 2, 8) F(uint, signs, 34, 8) F(uint2, top_pairs, 66, 1) \
    F(uint2, steps, 74, 1)
#include "quant/block.h"
#include "quant/tables/iq2_s_grid.h"

#include "quant/shared/grid.h"

INLINE SubBlock unpack(Block block, uint unit) {
    const uint4 top = (uint4)byte_of_eight(load_top_pairs(block, 0), unit) << (uint4)(8, 6, 4, 2) & 0x300;
    const uint4 points = bytes_of(load_points(block, unit)) | top;
    const uint2 steps = (uint2)byte_of_eight(load_steps(block, 0), unit) >> (uint2)(0, 4) & 15;
    return signed_unit(eights_at(points.lo), eights_at(points.hi), load_signs(block, unit),
                       odd_scale(0.125f * half_to_float(load_scale(block, 0)), steps));
}

#ifdef ENCODING_H
INLINE void encode(Floats in, Bytes block) {
    const GridBlock found = fit_grid(in, (Grid){GRID, 1024, 8, FREE_SIGNS, 16, 15, 0.125f});
    put(block, 0, 0, found.scale);
    EACH(e, 32) {
        block[2 + e] = found.eights[e].points.x;
        block[34 + e] = found.eights[e].signs;
        put(block, 66, 2 * e, found.eights[e].points.x >> 8);
    }
    EACH(p, 16) put(block, 74, 4 * p, found.steps[p]);
}
#endif
