// IQ3_XXS: each unit has eight points of a grid, their signs, and a 4-bit scale.
#define BLOCK_VALUES 256
#define BLOCK_BYTES 98
#define SCALE_PER_HALF 0
#define HAS_OFFSET 0
#define FIELDS(F) F(ushort, scale, 0, 1) F(uint2, points, 2, 8) F(uint, signs, 66, 8)
#include "quant/block.h"
#include "quant/tables/iq3_xxs_grid.h"

#include "quant/shared/grid.h"

INLINE SubBlock unpack(Block block, uint unit) {
    const uint2 points = load_points(block, unit);
    const uint signs = load_signs(block, unit);
    return signed_unit(words_at(bytes_of(points.x)), words_at(bytes_of(points.y)), packed_signs(signs),
                       odd_scale(0.25f * half_to_float(load_scale(block, 0)), (uint2)(signs >> 28)));
}

#ifdef ENCODING_H
INLINE void encode(Floats in, Bytes block) {
    const GridBlock found = fit_grid(in, (Grid){GRID, 256, 4, EVEN_SIGNS, 32, 15, 0.25f});
    put(block, 0, 0, found.scale);
    EACH(e, 32) {
        vstore2(convert_uchar2(found.eights[e].points), e, block + 2);
        put(block, 66 + e / 4 * 4, e % 4 * 7, found.eights[e].signs & 127);
    }
    EACH(p, 8) put(block, 66 + 4 * p, 28, found.steps[p]);
}
#endif
