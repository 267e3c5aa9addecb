// NVFP4: 4-bit floats, with an unsigned 8-bit float for every 16.
#define BLOCK_VALUES 64
#define BLOCK_BYTES 36
#define SCALE_PER_HALF 1
#define HAS_OFFSET 0
#define FIELDS(F) F(uint, scales, 0, 1) F(uint4, nibbles, 4, 2)
#include "quant/block.h"
#include "quant/shared/fp4.h"

// NaN counts as zero.
INLINE float halved_scale(uint byte) { return byte == 0x7f ? 0 : 128 * half_to_float((byte & 0x7f) << 7); }

INLINE SubBlock unpack(Block block, uint unit) {
    const uint4 nibbles = load_nibbles(block, unit);
    const uint4 low = doubled_floats(nibbles), high = doubled_floats(nibbles >> 4);
    const uint scales = load_scales(block, 0) >> 16 * unit;
    return (SubBlock){(uint4)(low.lo, high.lo), (uint4)(low.hi, high.hi),
                  (float2)(halved_scale(scales & 255), halved_scale(scales >> 8 & 255)), (float2)0};
}

#ifdef ENCODING_H
INLINE void encode(Floats in, Bytes block) {
    EACH(p, 4) {
        // ggml rounds halves up, never from subnormal to normal, and takes all from 256 on for the largest scale.
        const float wanted = quotient(fabs(extreme(from(in, 16 * p), 16)), 6);
        const uint normal = ((as_uint(wanted) + 0x80000) >> 20) - (120 << 3);
        block[p] = wanted < 0x1p-6f ? min((uint)(wanted * 512 + 0.5f), 7u) : normal < 0x78 ? normal : 0x7e;
        const float scale = halved_scale(block[p]);
        EACH(i, 16) put(block, 4 + 8 * p + i % 8, i / 8 * 4, nearest_fp4(value(in, 16 * p + i), scale));
    }
}
#endif
