// The 4-bit floats of MXFP4 and NVFP4. They are doubled, which makes them whole numbers.
#ifndef FP4_H
#define FP4_H
#include "quant/sub_block.h"
#include "quant/tables/codebooks.h"

// Those in the low nibbles, as signed bytes.
INLINE uint4 doubled_fp4(uint4 nibbles) {
    return (uint4)(look_up_fp4(nibbles.x, MXFP4_CODEBOOK), look_up_fp4(nibbles.y, MXFP4_CODEBOOK),
                   look_up_fp4(nibbles.z, MXFP4_CODEBOOK), look_up_fp4(nibbles.w, MXFP4_CODEBOOK));
}

#endif
