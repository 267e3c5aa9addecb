// IQ2_XXS: each unit has four points of a grid, their signs, and a 4-bit scale.
#define BLOCK_VALUES 256
#define BLOCK_BYTES 66
#define SCALE_PER_HALF 0
#define HAS_OFFSET 0
#define FIELDS(F) F(ushort, scale, 0, 1) F(uint2, units, 2, 8)
#include "quant/block.h"
#include "quant/tables/iq2_xxs_grid.h"

#include "quant/shared/grid.h"

INLINE SubBlock unpack(Block block, uint unit) {
    const uint2 own = load_units(block, unit);
    const uint4 points = bytes_of(own.x);
    return signed_unit(eights_at(points.lo), eights_at(points.hi), packed_signs(own.y),
                       odd_scale(0.125f * half_to_float(load_scale(block, 0)), (uint2)(own.y >> 28)));
}

#ifdef ENCODING_H
INLINE void encode(Floats in, Bytes block) {
    const GridBlock found = fit_grid(in, (Grid){GRID, 256, 8, EVEN_SIGNS, 32, 15, 0.125f});
    put(block, 0, 0, found.scale);
    EACH(e, 32) {
        put(block, 2 + e / 4 * 8 + e % 4, 0, found.eights[e].points.x);
        put(block, 6 + e / 4 * 8, e % 4 * 7, found.eights[e].signs & 127);
    }
    EACH(p, 8) put(block, 6 + 8 * p, 28, found.steps[p]);
}
#endif
