// What the formats share whose levels start at -1.
#ifndef TERNARY_H
#define TERNARY_H

INLINE uint4 less_one(uint4 bytes) { return (bytes + 0x7f * EACH_BYTE) ^ 0x80 * EACH_BYTE; }

INLINE SubBlock ternary_unit(uint4 low, uint4 high, ushort scale) {
    return (SubBlock){less_one(low), less_one(high), (float2)half_to_float(scale), (float2)0};
}

#endif
