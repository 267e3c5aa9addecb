// Q8_0: signed bytes times a scale.
#define BLOCK_VALUES 32
#define BLOCK_BYTES 34
#define SCALE_PER_HALF 0
#define HAS_OFFSET 0
#define FIELDS(F) F(ushort, scale, 0, 1) F(uint4, bytes, 2, 2)
#include "quant/block.h"
#include "quant/encode/packing.h"

INLINE SubBlock unpack(Block block, uint unit) {
    return (SubBlock){load_bytes(block, 0), load_bytes(block, 1), (float2)half_to_float(load_scale(block, 0)), (float2)0};
}

INLINE void pack(float16 low, float16 high, global ushort *block) {
    const float peak = largest(fabs(low), fabs(high)), inverse = quotient(127, peak);
    block[0] = float_to_half(quotient(peak, 127));
    vstore8(as_ushort8(convert_char16(rint(low * inverse))), 0, block + 1);
    vstore8(as_ushort8(convert_char16(rint(high * inverse))), 1, block + 1);
}
