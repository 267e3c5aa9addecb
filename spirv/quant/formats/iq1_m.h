// IQ1_M: IQ1_S's grid, with a delta of an eighth, up or down, for every 8 values and a 3-bit scale for every 16.
#ifndef IQ1_M_H
#define IQ1_M_H
#include "quant/block.h"
#include "quant/shared/grid.h"
#include "quant/tables/iq1_s_grid.h"

#define iq1_m_BLOCK_VALUES 256
#define iq1_m_BLOCK_BYTES 56
#define iq1_m_SCALE_PER_HALF 1
#define iq1_m_HAS_OFFSET 0
#define iq1_m_GRID IQ1_S_GRID
#define iq1_m_FIELDS(F) \
    F(iq1_m, uint, qs, 0, 8); \
    F(iq1_m, uint4, qh, 32, 1); \
    F(iq1_m, uint2, scales, 48, 1)
DEFINE_LOADS(iq1_m);

INLINE SubBlock iq1_m_unpack(Block block, uint sub_block) {
    const uint own_qh = word_of(iq1_m_load_qh(block, 0), sub_block / 2) >> sub_block % 2 * 16;
    const uint4 qh = (uint4)own_qh >> (uint4)(0, 4, 8, 12);
    const uint4 indices = bytes_of(iq1_m_load_qs(block, sub_block)) | (qh & 7) << 8, is_down = qh >> 3 & 1;
    // The block's `d` is spread over the top four bits of each 16 of `scales`.
    const uint2 packed = iq1_m_load_scales(block, 0), d_bytes = (packed >> 12 & 15) | (packed >> 24 & 0xf0);
    const uint own_scales = (sub_block & 4 ? packed.y : packed.x) >> ((sub_block & 2) * 8 + sub_block % 2 * 6);
    const uint2 scales = (uint2)own_scales >> (uint2)(0, 3) & 7;
    return (SubBlock){ternary_points(block, IQ1_S_GRID, indices.lo, is_down.lo),
                      ternary_points(block, IQ1_S_GRID, indices.hi, is_down.hi),
                      odd_scale(0.125f * half_to_float(d_bytes.x | d_bytes.y << 8), scales), (float2)0};
}

#ifdef WITH_ENCODER
#include "quant/encode/grid_fitting.h"

INLINE void iq1_m_quantize_block(Floats src, Bytes dst) {
    clear_block(dst, iq1_m_BLOCK_BYTES);
    const GridFit fit = fit_grid(src, (Grid){IQ1_S_GRID, .n_points = 2048, .point_values = 8, .signs = DELTA_PER_OCTET},
                                 (GridScales){.group_size = 16, .max_scale = 7, .factor = 1});
    EACH(i, 32) {
        dst[i] = fit.octets[i].index;
        put_bits(dst, 32, 4 * i, fit.octets[i].index >> 8 | fit.octets[i].signs << 3);
    }
    EACH(group, 16) put_bits(dst, 48 + group / 4 * 2, group % 4 * 3, fit.scales[group]);
    EACH(nibble, 4) put_bits(dst, 48 + 2 * nibble, 12, fit.d >> 4 * nibble & 15);
}
#endif

#endif
