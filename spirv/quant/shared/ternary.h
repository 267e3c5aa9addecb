// What the formats share whose quants 0, 1 and 2 stand for -1, 0 and 1.
#ifndef TERNARY_H
#define TERNARY_H
#include "quant/sub_block.h"

// Subtracts 1 from each byte, with no borrow from the next.
INLINE uint4 minus_one(uint4 bytes) { return (bytes + 0x7f * EACH_BYTE) ^ 0x80 * EACH_BYTE; }

INLINE SubBlock ternary_sub_block(uint4 low, uint4 high, ushort d) {
    return (SubBlock){minus_one(low), minus_one(high), (float2)half_to_float(d), (float2)0};
}

#endif
