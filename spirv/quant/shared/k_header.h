// The 16 bytes that open a Q4_K or Q5_K block: two half floats, then a 6-bit scale and minimum for each unit.
#ifndef K_HEADER_H
#define K_HEADER_H

INLINE SubBlock unit_from_header(uint4 low, uint4 high, uint4 header, uint unit) {
    // The last four units' numbers have their low bits in `w`, and their top bits above the first four units'.
    const uint2 later = ((uint2)(header.w, header.w >> 4) & 15 * EACH_BYTE) | (header.yz >> 2 & 48 * EACH_BYTE);
    const uint2 steps = unit < 4 ? header.yz & 63 * EACH_BYTE : later;
    const float2 range = two_halves(header.x);
    return (SubBlock){low, high, (float2)(range.x * byte_of(steps.x, unit % 4)),
                  (float2)(-range.y * byte_of(steps.y, unit % 4))};
}

#ifdef ENCODING_H
INLINE void put_header(Bytes block, const Lines *lines) {
    put(block, 0, 0, as_uint(lines->range));
    EACH(p, 4) {
        const uchar2 early = lines->steps[p], late = lines->steps[p + 4];
        block[4 + p] = early.x | late.x >> 4 << 6;
        block[8 + p] = early.y | late.y >> 4 << 6;
        block[12 + p] = (late.x & 15) | late.y << 4;
    }
}
#endif

#endif
