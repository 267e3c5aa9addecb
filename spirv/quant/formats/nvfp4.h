// NVFP4: 4-bit floats, with an unsigned 8-bit float as the scale of every 16.
#ifndef NVFP4_H
#define NVFP4_H
#include "quant/block.h"
#include "quant/tables/codebooks.h"

#define nvfp4_BLOCK_VALUES 64
#define nvfp4_BLOCK_BYTES 36
#define nvfp4_SCALE_PER_HALF 1
#define nvfp4_HAS_OFFSET 0
#define nvfp4_FIELDS(F) \
    F(nvfp4, uint, scales, 0, 1); \
    F(nvfp4, uint4, qs, 4, 2)
DEFINE_LOADS(nvfp4);

// Halved, since the 4-bit floats are doubled. NaN counts as zero.
INLINE float nvfp4_scale(uint byte) { return byte == 0x7f ? 0 : 128 * half_to_float((byte & 0x7f) << 7); }

INLINE SubBlock nvfp4_unpack(Block block, uint sub_block) {
    const uint8 quants = look_up_nibbles(nvfp4_load_qs(block, sub_block), MXFP4_CODEBOOK);
    const uint scales = nvfp4_load_scales(block, 0) >> 16 * sub_block;
    return (SubBlock){quants.s0145, quants.s2367, (float2)(nvfp4_scale(scales & 255), nvfp4_scale(scales >> 8 & 255)),
                      (float2)0};
}

#ifdef WITH_ENCODER
#include "quant/encode/encoding.h"

INLINE void nvfp4_quantize_block(Floats src, Bytes dst) {
    clear_block(dst, nvfp4_BLOCK_BYTES);
    EACH(group, 4) {
        // ggml rounds ties up, never from subnormal to normal, and takes all from 256 on for the largest scale.
        const float wanted = quotient(fabs(signed_abs_max(skip_values(src, 16 * group), 16)), 6);
        const uint normal = ((as_uint(wanted) + 0x80000) >> 20) - (120 << 3);
        dst[group] = wanted < 0x1p-6f ? min((uint)(wanted * 512 + 0.5f), 7u) : normal < 0x78 ? normal : 0x7e;
        const float scale = nvfp4_scale(dst[group]);
        EACH(i, 16) put_bits(dst, 4 + 8 * group + i % 8, i / 8 * 4, nearest_fp4(value_at(src, 16 * group + i), scale));
    }
}
#endif

#endif
