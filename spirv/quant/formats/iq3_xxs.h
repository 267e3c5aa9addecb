// IQ3_XXS: each sub-block has eight 8-bit indices into a grid, 7 signs for every 8 values, and a 4-bit scale.
#ifndef IQ3_XXS_H
#define IQ3_XXS_H
#include "quant/block.h"
#include "quant/shared/grid.h"
#include "quant/tables/iq3_xxs_grid.h"

#define iq3_xxs_BLOCK_VALUES 256
#define iq3_xxs_BLOCK_BYTES 98
#define iq3_xxs_SCALE_PER_HALF 0
#define iq3_xxs_HAS_OFFSET 0
#define iq3_xxs_GRID IQ3_XXS_GRID
#define iq3_xxs_FIELDS(F) \
    F(iq3_xxs, ushort, d, 0, 1); \
    F(iq3_xxs, uint2, qs, 2, 8); \
    F(iq3_xxs, uint, signs_and_scale, 66, 8)
DEFINE_LOADS(iq3_xxs);

INLINE SubBlock iq3_xxs_unpack(Block block, uint sub_block) {
    const uint2 qs = iq3_xxs_load_qs(block, sub_block);
    const uint signs_and_scale = iq3_xxs_load_signs_and_scale(block, sub_block);
    const uint4 low = points_of_4(block, IQ3_XXS_GRID, bytes_of(qs.x)),
                high = points_of_4(block, IQ3_XXS_GRID, bytes_of(qs.y));
    return signed_sub_block(low, high, unpack_signs(signs_and_scale),
                            odd_scale(0.25f * half_to_float(iq3_xxs_load_d(block, 0)), (uint2)(signs_and_scale >> 28)));
}

#ifdef WITH_ENCODER
#include "quant/encode/grid_fitting.h"

INLINE void iq3_xxs_quantize_block(Floats src, Bytes dst) {
    clear_block(dst, iq3_xxs_BLOCK_BYTES);
    const GridFit fit = fit_grid(src, (Grid){IQ3_XXS_GRID, .n_points = 256, .point_values = 4, .signs = EVEN_SIGNS},
                                 (GridScales){.group_size = 32, .max_scale = 15, .factor = 0.25f});
    put_bits(dst, 0, 0, fit.d);
    EACH(i, 32) {
        dst[2 + 2 * i] = fit.octets[i].index;
        dst[3 + 2 * i] = fit.octets[i].second_index;
        put_bits(dst, 66 + i / 4 * 4, i % 4 * 7, fit.octets[i].signs & 127);
    }
    EACH(group, 8) put_bits(dst, 66 + 4 * group, 28, fit.scales[group]);
}
#endif

#endif
