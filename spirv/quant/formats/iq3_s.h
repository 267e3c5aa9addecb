// IQ3_S: 9-bit indices into a grid, a sign for each value, and a 4-bit scale for each sub-block.
#ifndef IQ3_S_H
#define IQ3_S_H
#include "quant/block.h"
#include "quant/shared/grid.h"
#include "quant/tables/iq3_s_grid.h"

#define iq3_s_BLOCK_VALUES 256
#define iq3_s_BLOCK_BYTES 110
#define iq3_s_SCALE_PER_HALF 0
#define iq3_s_HAS_OFFSET 0
#define iq3_s_GRID IQ3_S_GRID
#define iq3_s_FIELDS(F) \
    F(iq3_s, ushort, d, 0, 1); \
    F(iq3_s, uint2, qs, 2, 8); \
    F(iq3_s, uint2, qh, 66, 1); \
    F(iq3_s, uint, signs, 74, 8); \
    F(iq3_s, uint, scales, 106, 1)
DEFINE_LOADS(iq3_s);

INLINE SubBlock iq3_s_unpack(Block block, uint sub_block) {
    const uint2 qs = iq3_s_load_qs(block, sub_block);
    const uint4 qh = (uint4)byte_of_uint2(iq3_s_load_qh(block, 0), sub_block) << (uint4)(8, 7, 6, 5);
    const uint4 low = points_of_4(block, IQ3_S_GRID, bytes_of(qs.x) | (qh & 256));
    const uint4 high = points_of_4(block, IQ3_S_GRID, bytes_of(qs.y) | (qh >> 4 & 256));
    const uint signs = iq3_s_load_signs(block, sub_block);
    const float d = half_to_float(iq3_s_load_d(block, 0));
    const uint scale = iq3_s_load_scales(block, 0) >> 4 * sub_block & 15;
    return signed_sub_block(low, high, signs, odd_scale(d, (uint2)scale));
}

#ifdef WITH_ENCODER
#include "quant/encode/grid_fitting.h"

INLINE void iq3_s_quantize_block(Floats src, Bytes dst) {
    clear_block(dst, iq3_s_BLOCK_BYTES);
    const GridFit fit = fit_grid(src, (Grid){IQ3_S_GRID, .n_points = 512, .point_values = 4, .signs = FREE_SIGNS},
                                 (GridScales){.group_size = 32, .max_scale = 15, .factor = 1});
    put_bits(dst, 0, 0, fit.d);
    EACH(i, 32) {
        const Octet octet = fit.octets[i];
        dst[2 + 2 * i] = octet.index;
        dst[3 + 2 * i] = octet.second_index;
        put_bits(dst, 66, 2 * i, octet.index >> 8 | octet.second_index >> 8 << 1);
        dst[74 + i] = octet.signs;
    }
    EACH(group, 8) put_bits(dst, 106, 4 * group, fit.scales[group]);
}
#endif

#endif
