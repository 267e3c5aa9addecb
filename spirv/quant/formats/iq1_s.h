// IQ1_S: 11-bit points of a ternary grid, with a shift by an eighth and a 3-bit scale for each unit.
#define BLOCK_VALUES 256
#define BLOCK_BYTES 50
#define SCALE_PER_HALF 0
#define HAS_OFFSET 0
#define FIELDS(F) F(ushort, scale, 0, 1) F(uint, points, 2, 8) F(uint4, tops, 34, 1)
#include "quant/block.h"
#include "quant/tables/iq1_s_grid.h"

#include "quant/shared/grid.h"

INLINE SubBlock unpack(Block block, uint unit) {
    const uint top = word_of(load_tops(block, 0), unit / 2) >> unit % 2 * 16;
    const uint4 points = bytes_of(load_points(block, unit)) | ((uint4)top >> (uint4)(0, 3, 6, 9) & 7) << 8;
    const uint2 is_down = top >> 15 & 1;
    return (SubBlock){trits_at(points.lo, is_down), trits_at(points.hi, is_down),
                  odd_scale(0.125f * half_to_float(load_scale(block, 0)), (uint2)(top >> 12 & 7)), (float2)0};
}

#ifdef ENCODING_H
INLINE void encode(Floats in, Bytes block) {
    const GridBlock found = fit_grid(in, (Grid){GRID, 2048, 8, SHIFTED_BY_PIECE, 32, 7, 1});
    put(block, 0, 0, found.scale);
    EACH(e, 32) {
        block[2 + e] = found.eights[e].points.x;
        put(block, 34 + e / 4 * 2, e % 4 * 3, found.eights[e].points.x >> 8);
    }
    EACH(p, 8) put(block, 34 + 2 * p, 12, found.steps[p] | found.eights[4 * p].signs << 3);
}
#endif
