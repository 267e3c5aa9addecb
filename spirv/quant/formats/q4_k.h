// Q4_K: 4-bit quants, with a 6-bit scale and a 6-bit minimum for each sub-block.
#ifndef Q4_K_H
#define Q4_K_H
#include "quant/block.h"
#include "quant/shared/k_header.h"

#define q4_k_BLOCK_VALUES 256
#define q4_k_BLOCK_BYTES 144
#define q4_k_SCALE_PER_HALF 0
#define q4_k_HAS_OFFSET 1
#define q4_k_FIELDS(F) \
    F(q4_k, uint4, header, 0, 1); \
    F(q4_k, uint4, qs, 16, 8)
DEFINE_LOADS(q4_k);

INLINE uint4 q4_k_quants(Block block, uint sub_block, uint side) {
    return bits_of(q4_k_load_qs(block, sub_block / 2 * 2 + side), sub_block % 2 * 4, 4);
}

INLINE SubBlock q4_k_unpack(Block block, uint sub_block) {
    const uint4 low = q4_k_quants(block, sub_block, 0), high = q4_k_quants(block, sub_block, 1);
    return k_sub_block(low, high, q4_k_load_header(block, 0), sub_block);
}

#ifdef WITH_ENCODER
#include "quant/encode/affine_fitting.h"

INLINE void q4_k_quantize_block(Floats src, Bytes dst) {
    clear_block(dst, q4_k_BLOCK_BYTES);
    const AffineSearch search = {
        .group_size = 32, .n_tries = 21, .max_quant = 15, .max_scale = 63, .first_stretch = -1};
    const AffineScales fit = fit_affine_scales(src, search);
    put_k_header(dst, &fit);
    EACH(i, 256) put_planar(dst, 16, 4, i, affine_quant(&fit, search, src, i));
}
#endif

#endif
