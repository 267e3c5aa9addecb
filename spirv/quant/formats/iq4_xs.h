// IQ4_XS: IQ4_NL's codebook, with a 6-bit scale around 32 for each sub-block.
// The header is `d`, the high two bits of each scale, and then their low four.
#ifndef IQ4_XS_H
#define IQ4_XS_H
#include "quant/block.h"
#include "quant/tables/codebooks.h"

#define iq4_xs_BLOCK_VALUES 256
#define iq4_xs_BLOCK_BYTES 136
#define iq4_xs_SCALE_PER_HALF 0
#define iq4_xs_HAS_OFFSET 0
#define iq4_xs_FIELDS(F) \
    F(iq4_xs, uint2, header, 0, 1); \
    F(iq4_xs, uint4, qs, 8, 8)
DEFINE_LOADS(iq4_xs);

INLINE SubBlock iq4_xs_unpack(Block block, uint sub_block) {
    const uint2 header = iq4_xs_load_header(block, 0);
    const int scale = (header.y >> 4 * sub_block & 15) | (header.x >> (16 + 2 * sub_block) & 3) << 4;
    return codebook_sub_block(iq4_xs_load_qs(block, sub_block), IQ4_NL_CODEBOOK,
                              half_to_float(header.x) * (scale - 32));
}

#ifdef WITH_ENCODER
#include "quant/encode/signed_fitting.h"

INLINE void iq4_xs_quantize_block(Floats src, Bytes dst) {
    clear_block(dst, iq4_xs_BLOCK_BYTES);
    float wanted[8];
    EACH(group, 8) wanted[group] = fit_codebook_scale(skip_values(src, 32 * group));
    const SignedScales fit = quantize_scales(wanted, 8, 32);
    const float d = fit.extreme * (-1.0f / 32);
    put_bits(dst, 0, 0, float_to_half(d));
    EACH(group, 8) {
        put_bits(dst, 2, 2 * group, (fit.scales[group] + 32) >> 4);
        put_bits(dst, 4, 4 * group, fit.scales[group] & 15);
    }
    EACH(i, 256) {
        const float scaled = times(quotient(1, times(d, fit.scales[i / 32])), value_at(src, i));
        put_bits(dst, 8 + i / 32 * 16 + i % 16, i / 16 % 2 * 4, nearest_entry(IQ4_NL_CODEBOOK, scaled).index);
    }
}
#endif

#endif
