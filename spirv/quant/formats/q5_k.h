// Q5_K: Q4_K with a fifth bit.
#ifndef Q5_K_H
#define Q5_K_H
#include "quant/block.h"
#include "quant/shared/k_header.h"

#define q5_k_BLOCK_VALUES 256
#define q5_k_BLOCK_BYTES 176
#define q5_k_SCALE_PER_HALF 0
#define q5_k_HAS_OFFSET 1
#define q5_k_FIELDS(F) \
    F(q5_k, uint4, header, 0, 1); \
    F(q5_k, uint4, qh, 16, 2); \
    F(q5_k, uint4, qs, 48, 8)
DEFINE_LOADS(q5_k);

INLINE uint4 q5_k_quants(Block block, uint sub_block, uint side) {
    return bits_of(q5_k_load_qs(block, sub_block / 2 * 2 + side), sub_block % 2 * 4, 4) |
           bits_of(q5_k_load_qh(block, side), sub_block, 1) << 4;
}

INLINE SubBlock q5_k_unpack(Block block, uint sub_block) {
    const uint4 low = q5_k_quants(block, sub_block, 0), high = q5_k_quants(block, sub_block, 1);
    return k_sub_block(low, high, q5_k_load_header(block, 0), sub_block);
}

#ifdef WITH_ENCODER
#include "quant/encode/affine_fitting.h"

INLINE void q5_k_quantize_block(Floats src, Bytes dst) {
    clear_block(dst, q5_k_BLOCK_BYTES);
    const AffineSearch search = {
        .group_size = 32, .n_tries = 16, .max_quant = 31, .max_scale = 63, .first_stretch = -0.5f};
    const AffineScales fit = fit_affine_scales(src, search);
    put_k_header(dst, &fit);
    EACH(i, 256) {
        const uint quant = affine_quant(&fit, search, src, i);
        put_planar(dst, 16, 1, i, quant >> 4);
        put_planar(dst, 48, 4, i, quant);
    }
}
#endif

#endif
