// MXFP4: 4-bit floats times a power of two.
#ifndef MXFP4_H
#define MXFP4_H
#include "quant/block.h"
#include "quant/tables/codebooks.h"

#define mxfp4_BLOCK_VALUES 32
#define mxfp4_BLOCK_BYTES 17
#define mxfp4_SCALE_PER_HALF 0
#define mxfp4_HAS_OFFSET 0
#define mxfp4_FIELDS(F) \
    F(mxfp4, uchar, exponent, 0, 1); \
    F(mxfp4, uint4, qs, 1, 1)
DEFINE_LOADS(mxfp4);

// Halved, since the 4-bit floats are doubled.
INLINE float mxfp4_scale(uint exponent) { return 0.5f * (exponent ? as_float(exponent << 23) : 0x1p-127f); }

INLINE SubBlock mxfp4_unpack(Block block, uint sub_block) {
    return codebook_sub_block(mxfp4_load_qs(block, 0), MXFP4_CODEBOOK, mxfp4_scale(mxfp4_load_exponent(block, 0)));
}

#ifdef WITH_ENCODER
#include "quant/encode/encoding.h"

INLINE void mxfp4_quantize_block(Floats src, Bytes dst) {
    clear_block(dst, mxfp4_BLOCK_BYTES);
    dst[0] = sub_sat(as_uint(fabs(signed_abs_max(src, 32))) >> 23, 2u);
    EACH(i, 32) put_bits(dst, 1 + i % 16, i / 16 * 4, nearest_fp4(value_at(src, i), mxfp4_scale(dst[0])));
}
#endif

#endif
