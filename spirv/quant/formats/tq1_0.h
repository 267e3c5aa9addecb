// TQ1_0: -1, 0 or 1, times a scale. A byte is a fraction whose first five ternary digits count.
#define BLOCK_VALUES 256
#define BLOCK_BYTES 54
#define SCALE_PER_HALF 0
#define HAS_OFFSET 0
#define FIELDS(F) F(uint4, fives, 0, 3) F(uint, fours, 48, 1) F(ushort, scale, 52, 1)
#include "quant/block.h"
#include "quant/shared/ternary.h"

// The leading digit of each byte, after it is multiplied by a power of three.
INLINE uint4 digits_of(uint4 bytes, uint4 power) {
    const uint4 even = (bytes & 0x00ff00ff) * power & 0x00ff00ff, odd = (bytes >> 8 & 0x00ff00ff) * power & 0x00ff00ff;
    return (even * 3 >> 8 & 0x00030003) | (odd * 3 & 0x03000300);
}

// The digits of 32 bytes come first, then those of 16, and then four digits of the last 4.
INLINE uint4 half_unit(Block block, uint unit, uint side) {
    const uint digit = unit < 5 ? unit : 2 * unit + side - 10;
    if (digit == 5) return digits_of((uint4)load_fours(block, 0), (uint4)(1, 3, 9, 27));
    return digits_of(load_fives(block, unit < 5 ? side : 2), (uint4)(digit == 4 ? 81 : byte_of(0x1b090301, digit)));
}

INLINE SubBlock unpack(Block block, uint unit) {
    return ternary_unit(half_unit(block, unit, 0), half_unit(block, unit, 1), load_scale(block, 0));
}

#ifdef ENCODING_H
INLINE void encode(Floats in, Bytes block) {
    const float peak = fabs(extreme(in, 256));
    put(block, 52, 0, float_to_half(peak));
    EACH(byte, 52) {
        const uint run = byte < 32 ? 32 : byte < 48 ? 16 : 4, first = byte / run * run * 5 + byte % run;
        uint number = 0;
        for (uint i = first; i < first + 5 * run; i += run)
            number = 3 * number + (i < 256 ? trit(value(in, i), peak) : 0);
        block[byte] = (number * 256 + 242) / 243;
    }
}
#endif
