// IQ2_XXS: each sub-block has four 8-bit indices into a grid, 7 signs for each, and a 4-bit scale.
#ifndef IQ2_XXS_H
#define IQ2_XXS_H
#include "quant/block.h"
#include "quant/shared/grid.h"
#include "quant/tables/iq2_xxs_grid.h"

#define iq2_xxs_BLOCK_VALUES 256
#define iq2_xxs_BLOCK_BYTES 66
#define iq2_xxs_SCALE_PER_HALF 0
#define iq2_xxs_HAS_OFFSET 0
#define iq2_xxs_GRID IQ2_XXS_GRID
#define iq2_xxs_FIELDS(F) \
    F(iq2_xxs, ushort, d, 0, 1); \
    F(iq2_xxs, uint2, qs, 2, 8)
DEFINE_LOADS(iq2_xxs);

INLINE SubBlock iq2_xxs_unpack(Block block, uint sub_block) {
    const uint2 qs = iq2_xxs_load_qs(block, sub_block);
    const uint4 indices = bytes_of(qs.x);
    const uint4 low = points_of_8(block, IQ2_XXS_GRID, indices.lo), high = points_of_8(block, IQ2_XXS_GRID, indices.hi);
    return signed_sub_block(low, high, unpack_signs(qs.y),
                            odd_scale(0.125f * half_to_float(iq2_xxs_load_d(block, 0)), (uint2)(qs.y >> 28)));
}

#ifdef WITH_ENCODER
#include "quant/encode/grid_fitting.h"

INLINE void iq2_xxs_quantize_block(Floats src, Bytes dst) {
    clear_block(dst, iq2_xxs_BLOCK_BYTES);
    const GridFit fit = fit_grid(src, (Grid){IQ2_XXS_GRID, .n_points = 256, .point_values = 8, .signs = EVEN_SIGNS},
                                 (GridScales){.group_size = 32, .max_scale = 15, .factor = 0.125f});
    put_bits(dst, 0, 0, fit.d);
    EACH(i, 32) {
        put_bits(dst, 2 + i / 4 * 8 + i % 4, 0, fit.octets[i].index);
        put_bits(dst, 6 + i / 4 * 8, i % 4 * 7, fit.octets[i].signs & 127);
    }
    EACH(group, 8) put_bits(dst, 6 + 8 * group, 28, fit.scales[group]);
}
#endif

#endif
