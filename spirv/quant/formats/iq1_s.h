// IQ1_S: 11-bit indices into a ternary grid. Each sub-block has a delta of an eighth, up or down, and a 3-bit scale.
#ifndef IQ1_S_H
#define IQ1_S_H
#include "quant/block.h"
#include "quant/shared/grid.h"
#include "quant/tables/iq1_s_grid.h"

#define iq1_s_BLOCK_VALUES 256
#define iq1_s_BLOCK_BYTES 50
#define iq1_s_SCALE_PER_HALF 0
#define iq1_s_HAS_OFFSET 0
#define iq1_s_GRID IQ1_S_GRID
#define iq1_s_FIELDS(F) \
    F(iq1_s, ushort, d, 0, 1); \
    F(iq1_s, uint, qs, 2, 8); \
    F(iq1_s, uint4, qh, 34, 1)
DEFINE_LOADS(iq1_s);

INLINE SubBlock iq1_s_unpack(Block block, uint sub_block) {
    const uint qh = word_of(iq1_s_load_qh(block, 0), sub_block / 2) >> sub_block % 2 * 16;
    const uint4 indices = bytes_of(iq1_s_load_qs(block, sub_block)) | ((uint4)qh >> (uint4)(0, 3, 6, 9) & 7) << 8;
    const uint2 is_down = qh >> 15 & 1;
    return (SubBlock){ternary_points(block, IQ1_S_GRID, indices.lo, is_down),
                      ternary_points(block, IQ1_S_GRID, indices.hi, is_down),
                      odd_scale(0.125f * half_to_float(iq1_s_load_d(block, 0)), (uint2)(qh >> 12 & 7)), (float2)0};
}

#ifdef WITH_ENCODER
#include "quant/encode/grid_fitting.h"

INLINE void iq1_s_quantize_block(Floats src, Bytes dst) {
    clear_block(dst, iq1_s_BLOCK_BYTES);
    const GridFit fit = fit_grid(src, (Grid){IQ1_S_GRID, .n_points = 2048, .point_values = 8, .signs = DELTA_PER_GROUP},
                                 (GridScales){.group_size = 32, .max_scale = 7, .factor = 1});
    put_bits(dst, 0, 0, fit.d);
    EACH(i, 32) {
        dst[2 + i] = fit.octets[i].index;
        put_bits(dst, 34 + i / 4 * 2, i % 4 * 3, fit.octets[i].index >> 8);
    }
    EACH(group, 8) put_bits(dst, 34 + 2 * group, 12, fit.scales[group] | fit.octets[4 * group].signs << 3);
}
#endif

#endif
