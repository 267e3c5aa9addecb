// Q6_K: 6-bit quants around 32, with a signed 8-bit scale for every 16.
#ifndef Q6_K_H
#define Q6_K_H
#include "quant/block.h"

#define q6_k_BLOCK_VALUES 256
#define q6_k_BLOCK_BYTES 210
#define q6_k_SCALE_PER_HALF 1
#define q6_k_HAS_OFFSET 0
#define q6_k_FIELDS(F) \
    F(q6_k, uint4, ql, 0, 8); \
    F(q6_k, uint4, qh, 128, 4); \
    F(q6_k, uint4, scales, 192, 1); \
    F(q6_k, ushort, d, 208, 1)
DEFINE_LOADS(q6_k);

INLINE uint4 q6_k_quants(Block block, uint sub_block, uint side) {
    return bits_of(q6_k_load_ql(block, (sub_block & 4) + sub_block % 2 * 2 + side), (sub_block & 2) * 2, 4) |
           bits_of(q6_k_load_qh(block, sub_block / 4 * 2 + side), sub_block % 4 * 2, 2) << 4;
}

INLINE SubBlock q6_k_unpack(Block block, uint sub_block) {
    const uint scales = word_of(q6_k_load_scales(block, 0), sub_block / 2) >> sub_block % 2 * 16;
    const uint4 low = q6_k_quants(block, sub_block, 0), high = q6_k_quants(block, sub_block, 1);
    const float d = half_to_float(q6_k_load_d(block, 0));
    return centered_sub_block(low, high, 6, d * (float2)((char)scales, (char)(scales >> 8)));
}

#ifdef WITH_ENCODER
#include "quant/encode/signed_fitting.h"

INLINE void q6_k_quantize_block(Floats src, Bytes dst) {
    clear_block(dst, q6_k_BLOCK_BYTES);
    float wanted[16];
    EACH(group, 16) wanted[group] = fit_6_bit_scale(skip_values(src, 16 * group));
    const SignedScales fit = quantize_scales(wanted, 16, 128);
    const ushort d = float_to_half(quotient(1, fit.inverse));
    put_bits(dst, 208, 0, d);
    EACH(group, 16) dst[192 + group] = fit.scales[group];
    EACH(i, 256) {
        const float scale = half_to_float(d) * fit.scales[i / 16];
        const uint quant = 32 + round_within(quotient(value_at(src, i), scale), -32, 31);
        put_bits(dst, i / 128 * 64 + i % 64, i / 64 % 2 * 4, quant & 15);
        put_planar(dst, 128, 2, i, quant >> 4);
    }
}
#endif

#endif
