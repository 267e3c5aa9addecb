// Q3_K: 3-bit quants around 4, with a 6-bit scale around 32 for every 16.
#ifndef Q3_K_H
#define Q3_K_H
#include "quant/block.h"

#define q3_k_BLOCK_VALUES 256
#define q3_k_BLOCK_BYTES 110
#define q3_k_SCALE_PER_HALF 1
#define q3_k_HAS_OFFSET 0
#define q3_k_FIELDS(F) \
    F(q3_k, uint4, qh, 0, 2); \
    F(q3_k, uint4, qs, 32, 4); \
    F(q3_k, uint2, scales_low, 96, 1); \
    F(q3_k, uint, scales_high, 104, 1); \
    F(q3_k, ushort, d, 108, 1)
DEFINE_LOADS(q3_k);

INLINE uint4 q3_k_quants(Block block, uint sub_block, uint side) {
    return bits_of(q3_k_load_qs(block, sub_block / 4 * 2 + side), sub_block % 4 * 2, 2) |
           bits_of(q3_k_load_qh(block, side), sub_block, 1) << 2;
}

INLINE SubBlock q3_k_unpack(Block block, uint sub_block) {
    const uint2 scales_low = q3_k_load_scales_low(block, 0);
    // The scales of this sub-block and its neighbour, a byte each.
    const uint word = ((sub_block & 2 ? scales_low.y : scales_low.x) >> (sub_block & 4) & 15 * EACH_BYTE) |
                      (q3_k_load_scales_high(block, 0) >> (sub_block & 6) & 3 * EACH_BYTE) << 4;
    const int2 scales = (int2)(byte_of(word, sub_block % 2 * 2), byte_of(word, sub_block % 2 * 2 + 1)) - 32;
    const uint4 low = q3_k_quants(block, sub_block, 0), high = q3_k_quants(block, sub_block, 1);
    return centered_sub_block(low, high, 3, half_to_float(q3_k_load_d(block, 0)) * convert_float2(scales));
}

#ifdef WITH_ENCODER
#include "quant/encode/signed_fitting.h"

INLINE void q3_k_quantize_block(Floats src, Bytes dst) {
    clear_block(dst, q3_k_BLOCK_BYTES);
    float wanted[16];
    EACH(group, 16) wanted[group] = fit_3_bit_scale(skip_values(src, 16 * group));
    const SignedScales fit = quantize_scales(wanted, 16, 32);
    const ushort d = float_to_half(quotient(1, fit.inverse));
    put_bits(dst, 108, 0, d);
    EACH(group, 16) {
        put_bits(dst, 96 + group % 8, group / 8 * 4, fit.scales[group] & 15);
        put_bits(dst, 104 + group % 4, group / 4 * 2, (fit.scales[group] + 32) >> 4);
    }
    EACH(i, 256) {
        const uint quant = 4 + round_within(quotient(value_at(src, i), half_to_float(d) * fit.scales[i / 16]), -4, 3);
        put_planar(dst, 0, 1, i, quant >> 2);
        put_planar(dst, 32, 2, i, quant);
    }
}
#endif

#endif
