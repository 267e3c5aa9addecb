// Q2_K: 2-bit quants, with a 4-bit scale and a 4-bit minimum for every 16.
#ifndef Q2_K_H
#define Q2_K_H
#include "quant/block.h"

#define q2_k_BLOCK_VALUES 256
#define q2_k_BLOCK_BYTES 84
#define q2_k_SCALE_PER_HALF 1
#define q2_k_HAS_OFFSET 1
#define q2_k_FIELDS(F) \
    F(q2_k, uint4, scales, 0, 1); \
    F(q2_k, uint4, qs, 16, 4); \
    F(q2_k, uint, dm, 80, 1)
DEFINE_LOADS(q2_k);

INLINE SubBlock q2_k_unpack(Block block, uint sub_block) {
    const ScaleAndMin dm = scale_and_min(q2_k_load_dm(block, 0));
    const uint word = word_of(q2_k_load_scales(block, 0), sub_block / 2);
    const uint2 scales = (uint2)word >> (sub_block % 2 * 16 + (uint2)(0, 8));
    const uint first = sub_block / 4 * 2, shift = sub_block % 4 * 2;
    return (SubBlock){bits_of(q2_k_load_qs(block, first), shift, 2), bits_of(q2_k_load_qs(block, first + 1), shift, 2),
                      dm.scale * convert_float2(scales & 15), -dm.min * convert_float2(scales >> 4 & 15)};
}

#ifdef WITH_ENCODER
#include "quant/encode/affine_fitting.h"

INLINE void q2_k_quantize_block(Floats src, Bytes dst) {
    clear_block(dst, q2_k_BLOCK_BYTES);
    const AffineSearch search = {
        .group_size = 16, .n_tries = 16, .max_quant = 3, .max_scale = 15, .first_stretch = -0.5f};
    const AffineScales fit = fit_affine_scales(src, search);
    put_bits(dst, 80, 0, fit.d);
    put_bits(dst, 82, 0, fit.dmin);
    EACH(group, 16) dst[group] = fit.scales[group] | fit.mins[group] << 4;
    EACH(i, 256) put_planar(dst, 16, 2, i, affine_quant(&fit, search, src, i));
}
#endif

#endif
