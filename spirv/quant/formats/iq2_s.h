// IQ2_S: 10-bit indices into a grid, a sign for each value, and a 4-bit scale for every 16.
#ifndef IQ2_S_H
#define IQ2_S_H
#include "quant/block.h"
#include "quant/shared/grid.h"
#include "quant/tables/iq2_s_grid.h"

#define iq2_s_BLOCK_VALUES 256
#define iq2_s_BLOCK_BYTES 82
#define iq2_s_SCALE_PER_HALF 1
#define iq2_s_HAS_OFFSET 0
#define iq2_s_GRID IQ2_S_GRID
#define iq2_s_FIELDS(F) \
    F(iq2_s, ushort, d, 0, 1); \
    F(iq2_s, uint, qs, 2, 8); \
    F(iq2_s, uint, signs, 34, 8); \
    F(iq2_s, uint2, qh, 66, 1); \
    F(iq2_s, uint2, scales, 74, 1)
DEFINE_LOADS(iq2_s);

INLINE SubBlock iq2_s_unpack(Block block, uint sub_block) {
    const uint4 qh = (uint4)byte_of_uint2(iq2_s_load_qh(block, 0), sub_block) << (uint4)(8, 6, 4, 2) & 0x300;
    const uint4 indices = bytes_of(iq2_s_load_qs(block, sub_block)) | qh;
    const uint2 scales = (uint2)byte_of_uint2(iq2_s_load_scales(block, 0), sub_block) >> (uint2)(0, 4) & 15;
    const uint4 low = points_of_8(block, IQ2_S_GRID, indices.lo), high = points_of_8(block, IQ2_S_GRID, indices.hi);
    return signed_sub_block(low, high, iq2_s_load_signs(block, sub_block),
                            odd_scale(0.125f * half_to_float(iq2_s_load_d(block, 0)), scales));
}

#ifdef WITH_ENCODER
#include "quant/encode/grid_fitting.h"

INLINE void iq2_s_quantize_block(Floats src, Bytes dst) {
    clear_block(dst, iq2_s_BLOCK_BYTES);
    const GridFit fit = fit_grid(src, (Grid){IQ2_S_GRID, .n_points = 1024, .point_values = 8, .signs = FREE_SIGNS},
                                 (GridScales){.group_size = 16, .max_scale = 15, .factor = 0.125f});
    put_bits(dst, 0, 0, fit.d);
    EACH(i, 32) {
        dst[2 + i] = fit.octets[i].index;
        dst[34 + i] = fit.octets[i].signs;
        put_bits(dst, 66, 2 * i, fit.octets[i].index >> 8);
    }
    EACH(group, 16) put_bits(dst, 74, 4 * group, fit.scales[group]);
}
#endif

#endif
