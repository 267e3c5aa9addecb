// The 16 bytes that open a Q4_K or Q5_K block: `dm`, then a 6-bit scale and a 6-bit minimum for each sub-block.
#ifndef K_HEADER_H
#define K_HEADER_H
#include "quant/sub_block.h"

INLINE SubBlock k_sub_block(uint4 low, uint4 high, uint4 header, uint sub_block) {
    // The last four sub-blocks have their low bits in `w`, and their top bits above those of the first four.
    const uint2 last_four = ((uint2)(header.w, header.w >> 4) & 15 * EACH_BYTE) | (header.yz >> 2 & 48 * EACH_BYTE);
    const uint2 words = sub_block < 4 ? header.yz & 63 * EACH_BYTE : last_four;
    const uint scales = words.x, mins = words.y;
    const ScaleAndMin dm = scale_and_min(header.x);
    return (SubBlock){low, high, (float2)(dm.scale * byte_of(scales, sub_block % 4)),
                      (float2)(-dm.min * byte_of(mins, sub_block % 4))};
}

#ifdef WITH_ENCODER
#include "quant/encode/affine_fitting.h"

INLINE void put_k_header(Bytes dst, const AffineScales *fit) {
    put_bits(dst, 0, 0, fit->d);
    put_bits(dst, 2, 0, fit->dmin);
    EACH(i, 4) {
        dst[4 + i] = fit->scales[i] | fit->scales[i + 4] >> 4 << 6;
        dst[8 + i] = fit->mins[i] | fit->mins[i + 4] >> 4 << 6;
        dst[12 + i] = (fit->scales[i + 4] & 15) | fit->mins[i + 4] << 4;
    }
}
#endif

#endif
