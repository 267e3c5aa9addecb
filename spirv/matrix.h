// The matrix units: the part of `device.h` that only their kernels need. There are three bindings, XMX at sub-groups of
// 8 and of 16, and NVIDIA's `mma`.
//
// `multiply_add` adds the products of TILE_ROWS rows with 8 columns, all 16 values long.
// - The rows belong to the lanes. A lane has LANE_ROWS of them, and shares each with ROW_LANES neighbours in all.
// - Of each of its rows, lane part `p` holds the values from `2 * PART * p` on, and the sums from column `PART * p` on.
// - The columns come as a `Tile`, which in memory is 8 x 16 halves, one column after the other.
#ifndef MATRIX_H
#define MATRIX_H
#include "device.h"
#include "half_range.h"

#define TILE_VECTORS 16 // `uint4`s in a tile

#ifdef NVIDIA

#define LANE_ROWS 2
#define ROW_LANES 4
#define HAS_2D_LOADS 0
typedef uint4 Fragment;
typedef float4 Sums;
typedef uint2 Tile;

#define MMA(types, sums, rows, columns)                                                                                \
    __asm__ volatile("mma.sync.aligned.m16n8k16.row.col.f32." types                                                    \
                     ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                            \
                     : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                      \
                     : "r"(rows.x), "r"(rows.z), "r"(rows.y), "r"(rows.w), "r"(columns.x), "r"(columns.y))

INLINE Sums multiply_add(Fragment rows, Tile columns, Sums sums, bool bf16) {
    float each[4] = {sums.x, sums.y, sums.z, sums.w};
    if (bf16) MMA("bf16.bf16", each, rows, columns);
    else MMA("f16.f16", each, rows, columns);
    return (Sums)(each[0], each[1], each[2], each[3]);
}

INLINE Tile load_tile(local const uint4 *tile) { return ((local const uint2 *)tile)[LANE]; }

INLINE uint pack_halves(float low, float high) {
    uint result;
    __asm__("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
    return result;
}

// A byte under the exponent of 8 is that half float plus the byte / 128.
INLINE uint scale_two_bytes(uint biased, uint selector, uint scale, uint offset) {
    uint result;
    __asm__("{.reg .b32 t; sub.f16x2 t, %1, %2; fma.rn.f16x2 %0, t, %3, %4;}"
            : "=r"(result)
            : "r"(permute_bytes(biased, 0x48484848, selector)), "r"(0x48804880), "r"(scale), "r"(offset));
    return result;
}

// The scale is rounded to a half float too. Taken 128 times, it is no smaller than the values, so it underflows last.
INLINE uint2 scale_bytes(uint bytes, float scale, float offset) {
    const uint biased = bytes ^ 0x80808080;
    const uint scales = pack_halves(128 * scale, 128 * scale), offsets = pack_halves(offset, offset);
    return (uint2)(scale_two_bytes(biased, 0x4140, scales, offsets), scale_two_bytes(biased, 0x4342, scales, offsets));
}

INLINE bool any_lane(bool condition) {
    uint result;
    __asm__ volatile("{.reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.any.pred p, p, -1; selp.u32 %0, 1, 0, p;}"
                     : "=r"(result)
                     : "r"((uint)condition));
    return result;
}

#else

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
INLINE Tile load_tile(local const uint4 *tile) { return as_int8(intel_sub_group_block_read8((local const uint *)tile)); }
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

// Four signed bytes, each times `scale` plus `offset`, as half floats. Intel's compiler takes seven instructions a value
// for the plain spelling, and a dot product picks a byte in one.
INLINE uint2 scale_bytes(uint bytes, float scale, float offset) {
    const int4 each = (int4)(dot_bytes(bytes, 1, 0), dot_bytes(bytes, 1 << 8, 0), dot_bytes(bytes, 1 << 16, 0),
                             dot_bytes(bytes, 1 << 24, 0));
    return as_uint2(convert_half4(fma(convert_float4(each), scale, offset)));
}

INLINE bool any_lane(bool condition) { return sub_group_any(condition); }

#endif

#if HAS_2D_LOADS

#define BLOCK_2D global void *base, int width, int height, int pitch, int2 at
void BUILTIN intel_sub_group_2d_block_read_16b_16r16x2c(BLOCK_2D, private ushort *to);
void BUILTIN intel_sub_group_2d_block_read_16b_32r16x2c(BLOCK_2D, private ushort *to);
void BUILTIN intel_sub_group_2d_block_prefetch_16b_16r16x2c(BLOCK_2D);

// A line is 32 halves of one column, and `lines` is aligned to a line. This reads `count` lines, 16 or 32, as the tiles
// of their first halves and then of their second. Lines from `height` on are zero.
INLINE void load_lines(global const void *lines, uint height, uint first, uint count, Tile *tiles) {
    ushort values[64];
    if (count == 16) intel_sub_group_2d_block_read_16b_16r16x2c((global void *)lines, 64, height, 64, (int2)(0, first), values);
    else intel_sub_group_2d_block_read_16b_32r16x2c((global void *)lines, 64, height, 64, (int2)(0, first), values);
    FOR_EACH(tile, count / 4) FOR_EACH(i, 8) tiles[tile][i] = values[8 * tile + i];
}

INLINE void fetch_sixteen_lines_early(global const void *lines, uint height, uint first) {
    intel_sub_group_2d_block_prefetch_16b_16r16x2c((global void *)lines, 64, height, 64, (int2)(0, first));
}

#endif

#define PART (8 / ROW_LANES)
#define TILE_ROWS (SUB_GROUP / ROW_LANES * LANE_ROWS)
#define LANE_PART (ITEM % ROW_LANES)

// Which of a tile's rows is this lane's row `index`.
INLINE uint lane_row(uint index) { return LANE / ROW_LANES + 8 * index; }

// Reductions over the lanes that share a row.
INLINE float row_max(float value) {
    UNROLL for (uint mask = 1; mask < ROW_LANES; mask *= 2) value = fmax(value, shuffle_xor(value, mask));
    return value;
}

INLINE float row_sum(float value) {
    UNROLL for (uint mask = 1; mask < ROW_LANES; mask *= 2) value += shuffle_xor(value, mask);
    return value;
}

#endif
