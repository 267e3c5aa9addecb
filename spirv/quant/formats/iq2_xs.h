// IQ2_XS: 16 bits for a point of a grid and its signs, and a 4-bit scale for every 16 values.
#define BLOCK_VALUES 256
#define BLOCK_BYTES 74
#define SCALE_PER_HALF 1
#define HAS_OFFSET 0
#define FIELDS(F) F(ushort, scale, 0, 1) F(uint2, units, 2, 8) F(uint2, steps, 66, 1)
#include "quant/block.h"
#include "quant/tables/iq2_xs_grid.h"

#include "quant/shared/grid.h"

INLINE SubBlock unpack(Block block, uint unit) {
    const uint2 own = load_units(block, unit), sevens = (own >> 9 & 0x7f) | (own >> 17 & 0x7f00);
    const uint4 points = own.xxyy >> (uint4)(0, 16, 0, 16) & 511;
    const uint2 steps = (uint2)byte_of_eight(load_steps(block, 0), unit) >> (uint2)(0, 4) & 15;
    return signed_unit(eights_at(points.lo), eights_at(points.hi), with_parity(sevens.x | sevens.y << 16),
                       odd_scale(0.125f * half_to_float(load_scale(block, 0)), steps));
}

#ifdef ENCODING_H
INLINE void encode(Floats in, Bytes block) {
    const GridBlock found = fit_grid(in, (Grid){GRID, 512, 8, EVEN_SIGNS, 16, 15, 0.125f});
    put(block, 0, 0, found.scale);
    EACH(e, 32) put(block, 2 + 2 * e, 0, found.eights[e].points.x | (found.eights[e].signs & 127) << 9);
    EACH(p, 16) put(block, 66, 4 * p, found.steps[p]);
}
#endif
