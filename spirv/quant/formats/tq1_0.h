// TQ1_0: -1, 0 or 1, times a scale. A byte is a fraction whose leading ternary digits are the quants: five in each
// byte of `qs`, and four in each of `qh`.
#ifndef TQ1_0_H
#define TQ1_0_H
#include "quant/block.h"
#include "quant/shared/ternary.h"

#define tq1_0_BLOCK_VALUES 256
#define tq1_0_BLOCK_BYTES 54
#define tq1_0_SCALE_PER_HALF 0
#define tq1_0_HAS_OFFSET 0
#define tq1_0_FIELDS(F) \
    F(tq1_0, uint4, qs, 0, 3); \
    F(tq1_0, uint, qh, 48, 1); \
    F(tq1_0, ushort, d, 52, 1)
DEFINE_LOADS(tq1_0);

// The leading digit of each byte, after it is multiplied by a power of three.
INLINE uint4 tq1_0_digits(uint4 bytes, uint4 power) {
    const uint4 even = (bytes & 0x00ff00ff) * power & 0x00ff00ff, odd = (bytes >> 8 & 0x00ff00ff) * power & 0x00ff00ff;
    return (even * 3 >> 8 & 0x00030003) | (odd * 3 & 0x03000300);
}

// The digits of 32 bytes come first, then those of 16, and then four digits of the last 4.
INLINE uint4 tq1_0_quants(Block block, uint sub_block, uint side) {
    const uint digit = sub_block < 5 ? sub_block : 2 * sub_block + side - 10;
    if (digit == 5) return tq1_0_digits((uint4)tq1_0_load_qh(block, 0), (uint4)(1, 3, 9, 27));
    const uint4 qs = tq1_0_load_qs(block, sub_block < 5 ? side : 2);
    return tq1_0_digits(qs, (uint4)(digit == 4 ? 81 : byte_of(0x1b090301, digit)));
}

INLINE SubBlock tq1_0_unpack(Block block, uint sub_block) {
    const uint4 low = tq1_0_quants(block, sub_block, 0), high = tq1_0_quants(block, sub_block, 1);
    return ternary_sub_block(low, high, tq1_0_load_d(block, 0));
}

#ifdef WITH_ENCODER
#include "quant/encode/encoding.h"

INLINE void tq1_0_quantize_block(Floats src, Bytes dst) {
    clear_block(dst, tq1_0_BLOCK_BYTES);
    const float abs_max = fabs(signed_abs_max(src, 256));
    put_bits(dst, 52, 0, float_to_half(abs_max));
    EACH(byte, 52) {
        const uint stride = byte < 32 ? 32 : byte < 48 ? 16 : 4, first = byte / stride * stride * 5 + byte % stride;
        uint digits = 0;
        for (uint i = first; i < first + 5 * stride; i += stride)
            digits = 3 * digits + (i < 256 ? ternary_quant(value_at(src, i), abs_max) : 0);
        dst[byte] = (digits * 256 + 242) / 243;
    }
}
#endif

#endif
