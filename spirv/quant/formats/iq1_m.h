// IQ1_M: IQ1_S's grid, with a shift for every 8 values and a 3-bit scale for every 16.
#define BLOCK_VALUES 256
#define BLOCK_BYTES 56
#define SCALE_PER_HALF 1
#define HAS_OFFSET 0
#define FIELDS(F) F(uint, points, 0, 8) F(uint4, tops, 32, 1) F(uint2, steps, 48, 1)
#include "quant/block.h"
#include "quant/tables/iq1_s_grid.h"

#include "quant/shared/grid.h"

INLINE SubBlock unpack(Block block, uint unit) {
    const uint4 top = (uint4)(word_of(load_tops(block, 0), unit / 2) >> unit % 2 * 16) >> (uint4)(0, 4, 8, 12);
    const uint4 points = bytes_of(load_points(block, unit)) | (top & 7) << 8, is_down = top >> 3 & 1;
    // The block's scale is spread over the top four bits of each 16.
    const uint2 all = load_steps(block, 0), scale = (all >> 12 & 15) | (all >> 24 & 0xf0);
    const uint2 steps = (uint2)((unit & 4 ? all.y : all.x) >> ((unit & 2) * 8 + unit % 2 * 6)) >> (uint2)(0, 3) & 7;
    return (SubBlock){trits_at(points.lo, is_down.lo), trits_at(points.hi, is_down.hi),
                  odd_scale(0.125f * half_to_float(scale.x | scale.y << 8), steps), (float2)0};
}

#ifdef ENCODING_H
INLINE void encode(Floats in, Bytes block) {
    const GridBlock found = fit_grid(in, (Grid){GRID, 2048, 8, SHIFTED_BY_EIGHT, 16, 7, 1});
    EACH(e, 32) {
        block[e] = found.eights[e].points.x;
        put(block, 32, 4 * e, found.eights[e].points.x >> 8 | found.eights[e].signs << 3);
    }
    EACH(p, 16) put(block, 48 + p / 4 * 2, p % 4 * 3, found.steps[p]);
    EACH(nibble, 4) put(block, 48 + 2 * nibble, 12, found.scale >> 4 * nibble & 15);
}
#endif
