// The binding of ../matrix.h to Intel's GPUs, at sub-groups of 8 and of 16.
#define LANE_ROWS 1
#define ROW_LANES 1
#define HAS_TRANSPOSING_LOADS 0
typedef uint8 Fragment;
typedef float8 Sums;

#ifdef WITHOUT_MATRIX_UNITS
#include "common/intel/fma_tiles.h"
#else
#include "common/intel/xmx.h"
#endif

INLINE bool has_swapped_halves(uint column) { return false; }

// The low half of each word in one word, and the same for the high halves.
INLINE uint low_halves(uint a, uint b) { return as_uint((ushort2)(as_ushort2(a).x, as_ushort2(b).x)); }
INLINE uint high_halves(uint a, uint b) { return as_uint((ushort2)(as_ushort2(a).y, as_ushort2(b).y)); }

// From the bits of two floats.
INLINE uint truncate_to_bf16s(uint2 floats) { return bitselect(floats.x >> 16, floats.y, 0xffff0000); }

// Four signed bytes, each times `scale` plus `offset`, as half floats. Intel's compiler takes seven instructions a
// value for the plain spelling, and a dot product picks a byte in one.
INLINE uint2 scale_bytes(uint bytes, float scale, float offset) {
    const int4 each =
        (int4)(dp4a(bytes, 1, 0), dp4a(bytes, 1 << 8, 0), dp4a(bytes, 1 << 16, 0), dp4a(bytes, 1 << 24, 0));
    return as_uint2(convert_half4(fma(convert_float4(each), scale, offset)));
}

// Eight signed bytes as floats, times scales that have no more digits than a half float. Added to the bits of
// 1.5 * 2^23, a byte needs no conversion, and that number's product with such a scale is exact.
INLINE float8 scaled_floats(uint2 bytes, float2 scales) {
    int8 bits;
    FOR_EACH(i, 8) bits[i] = dp4a(bytes[i / 4], 1 << i % 4 * 8, 0x4b400000);
    return fma(as_float8(bits), scales.xxxxyyyy, (-0x1.8p23f * scales).xxxxyyyy);
}

// `scale_bytes` for two words, such a scale, and no offset.
INLINE uint4 multiply_bytes(uint2 bytes, float scale) { return as_uint4(convert_half8(scaled_floats(bytes, scale))); }

// The same with a scale for each word. Word `i` of the result has byte `i` of both.
INLINE uint4 multiply_byte_pairs(uint2 bytes, float2 scales) {
    return as_uint4(convert_half8(scaled_floats(bytes, scales)).s04152637);
}

INLINE bool any_in_sub_group(bool condition) { return sub_group_any(condition); }
