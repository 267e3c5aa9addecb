// IQ2_XS: a 9-bit index into a grid and 7 signs for every 8 values, and a 4-bit scale for every 16.
#ifndef IQ2_XS_H
#define IQ2_XS_H
#include "quant/block.h"
#include "quant/shared/grid.h"
#include "quant/tables/iq2_xs_grid.h"

#define iq2_xs_BLOCK_VALUES 256
#define iq2_xs_BLOCK_BYTES 74
#define iq2_xs_SCALE_PER_HALF 1
#define iq2_xs_HAS_OFFSET 0
#define iq2_xs_GRID IQ2_XS_GRID
#define iq2_xs_FIELDS(F) \
    F(iq2_xs, ushort, d, 0, 1); \
    F(iq2_xs, uint2, qs, 2, 8); \
    F(iq2_xs, uint2, scales, 66, 1)
DEFINE_LOADS(iq2_xs);

INLINE SubBlock iq2_xs_unpack(Block block, uint sub_block) {
    const uint2 qs = iq2_xs_load_qs(block, sub_block), signs = (qs >> 9 & 0x7f) | (qs >> 17 & 0x7f00);
    const uint4 indices = qs.xxyy >> (uint4)(0, 16, 0, 16) & 511;
    const uint2 scales = (uint2)byte_of_uint2(iq2_xs_load_scales(block, 0), sub_block) >> (uint2)(0, 4) & 15;
    const uint4 low = points_of_8(block, IQ2_XS_GRID, indices.lo), high = points_of_8(block, IQ2_XS_GRID, indices.hi);
    return signed_sub_block(low, high, with_parity(signs.x | signs.y << 16),
                            odd_scale(0.125f * half_to_float(iq2_xs_load_d(block, 0)), scales));
}

#ifdef WITH_ENCODER
#include "quant/encode/grid_fitting.h"

INLINE void iq2_xs_quantize_block(Floats src, Bytes dst) {
    clear_block(dst, iq2_xs_BLOCK_BYTES);
    const GridFit fit = fit_grid(src, (Grid){IQ2_XS_GRID, .n_points = 512, .point_values = 8, .signs = EVEN_SIGNS},
                                 (GridScales){.group_size = 16, .max_scale = 15, .factor = 0.125f});
    put_bits(dst, 0, 0, fit.d);
    EACH(i, 32) put_bits(dst, 2 + 2 * i, 0, fit.octets[i].index | (fit.octets[i].signs & 127) << 9);
    EACH(group, 16) put_bits(dst, 66, 4 * group, fit.scales[group]);
}
#endif

#endif
