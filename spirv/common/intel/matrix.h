// The binding of ../matrix.h to XMX, at sub-groups of 8 and of 16.
#define LANE_ROWS 1
#define ROW_LANES 1
#define HAS_2D_LOADS (SUB_GROUP == 16)
#define BUILTIN __attribute__((overloadable, convergent))
typedef uint8 Fragment;
typedef float8 Sums;

// The other width's overload would build, and do nothing.
#if SUB_GROUP == 8
typedef int8 Tile;
uint8 BUILTIN intel_sub_group_block_read8(local const uint *from);
INLINE Tile load_tile(local const uint4 *tile) {
    return as_int8(intel_sub_group_block_read8((local const uint *)tile));
}
#else
typedef short8 Tile;
ushort8 BUILTIN intel_sub_group_block_read_us8(local const ushort *from);
INLINE Tile load_tile(local const uint4 *tile) {
    return as_short8(intel_sub_group_block_read_us8((local const ushort *)tile));
}
#endif

Sums BUILTIN intel_sub_group_f16_f16_matrix_mad_k16(Tile a, int8 b, Sums sums);
Sums BUILTIN intel_sub_group_bf16_bf16_matrix_mad_k16(Tile a, int8 b, Sums sums);

INLINE Sums multiply_add(Fragment rows, Tile columns, Sums sums, bool bf16) {
    return bf16 ? intel_sub_group_bf16_bf16_matrix_mad_k16(columns, as_int8(rows), sums)
                : intel_sub_group_f16_f16_matrix_mad_k16(columns, as_int8(rows), sums);
}

INLINE uint pack_halves(float low, float high) { return as_uint((half2)((half)low, (half)high)); }

// Four signed bytes, each times `scale` plus `offset`, as half floats. Intel's compiler takes seven instructions a
// value for the plain spelling, and a dot product picks a byte in one.
INLINE uint2 scale_bytes(uint bytes, float scale, float offset) {
    const int4 each =
        (int4)(dp4a(bytes, 1, 0), dp4a(bytes, 1 << 8, 0), dp4a(bytes, 1 << 16, 0), dp4a(bytes, 1 << 24, 0));
    return as_uint2(convert_half4(fma(convert_float4(each), scale, offset)));
}

INLINE bool any_in_sub_group(bool condition) { return sub_group_any(condition); }

#if HAS_2D_LOADS

#define BLOCK_2D global void *base, int width, int height, int pitch, int2 at
void BUILTIN intel_sub_group_2d_block_read_16b_16r16x2c(BLOCK_2D, private ushort *to);
void BUILTIN intel_sub_group_2d_block_read_16b_32r16x2c(BLOCK_2D, private ushort *to);
void BUILTIN intel_sub_group_2d_block_prefetch_16b_16r16x2c(BLOCK_2D);

// A line is 32 halves of one column, and `lines` is aligned to a line. This reads `count` lines, 16 or 32, as the tiles
// of their first halves and then of their second. Lines from `height` on are zero.
INLINE void load_lines(global const void *lines, uint height, uint first, uint count, Tile *tiles) {
    ushort values[64];
    if (count == 16)
        intel_sub_group_2d_block_read_16b_16r16x2c((global void *)lines, 64, height, 64, (int2)(0, first), values);
    else intel_sub_group_2d_block_read_16b_32r16x2c((global void *)lines, 64, height, 64, (int2)(0, first), values);
    FOR_EACH(tile, count / 4)
        FOR_EACH(i, 8) tiles[tile][i] = values[8 * tile + i];
}

INLINE void prefetch_16_lines(global const void *lines, uint height, uint first) {
    intel_sub_group_2d_block_prefetch_16b_16r16x2c((global void *)lines, 64, height, 64, (int2)(0, first));
}

#endif
