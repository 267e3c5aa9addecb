// What vec_dot.h does for one column, for eight in one `dpas` of XMX, 16 wide. Each lane brings a sub-block of its own
// row, and the whole sub-group the same blocks of src1. The integers are exact, so the sums have the same bits.
#ifndef XMX_DOT_H
#define XMX_DOT_H
#include "matmul/vec_dot.h"

int8 BUILTIN intel_sub_group_i8_i8_matrix_mad_k32(short8 a, int8 b, int8 sums);
void BUILTIN intel_sub_group_2d_block_read_16b_8r16x1c(BLOCK_2D, private ushort *to);
void BUILTIN intel_sub_group_2d_block_read_16b_16r16x1c(BLOCK_2D, private ushort *to);
uint BUILTIN intel_sub_group_shuffle(uint value, uint lane);

// One block of each of 16 columns.
typedef struct {
    short8 quants[2];
    Q8_1Factors own_factors; // of the column that has this lane's number
} BlocksQ8_1;

// `src1` is aligned to 64 bytes. The quants of columns that do not exist are zeros.
INLINE BlocksQ8_1 load_blocks(global const BlockQ8_1 *src1, uint column_stride, uint n_columns, uint block,
                              uint tile_columns) {
    const uint bytes = column_stride * Q8_1_BYTES;
    const int2 at = (int2)(block * Q8_1_BYTES / 2, 0);
    ushort quants[16];
    if (tile_columns == 8)
        intel_sub_group_2d_block_read_16b_8r16x1c((global void *)src1, bytes, n_columns, bytes, at, quants);
    else intel_sub_group_2d_block_read_16b_16r16x1c((global void *)src1, bytes, n_columns, bytes, at, quants);
    BlocksQ8_1 blocks = {.own_factors = q8_1_factors((src1 + min(LANE, n_columns - 1) * column_stride)[block])};
    FOR_EACH(column, tile_columns) blocks.quants[column / 8][column % 8] = quants[column];
    return blocks;
}

// With a constant for the lane, this becomes an operand of the instruction that uses it.
INLINE float of_lane(float value, uint lane) { return as_float(intel_sub_group_shuffle(as_uint(value), lane)); }

INLINE float8 dots_with(short8 quants, uint4 low, uint4 high) {
    return convert_float8(intel_sub_group_i8_i8_matrix_mad_k32(quants, as_int8((uint8)(low, high)), 0));
}

INLINE void add_xmx_dots(Format format, SubBlock weights, BlocksQ8_1 src1, float *sums, uint tile_columns) {
    const Q8_1Factors own = src1.own_factors;
    FOR_EACH(eight, tile_columns / 8) {
        const float8 low = dots_with(src1.quants[eight], weights.low, format.scale_per_half ? 0 : weights.high);
        const float8 high = format.scale_per_half ? dots_with(src1.quants[eight], 0, weights.high) : 0;
        FOR_EACH(i, 8) {
            const uint column = 8 * eight + i;
            const Q8_1Factors factors = {of_lane(own.scale, column), of_lane(own.sum, column),
                                         of_lane(own.low_sum, column), of_lane(own.high_sum, column)};
            sums[column] = add_scaled_dot(format, weights, factors, (float2)(low[i], high[i]), sums[column]);
        }
    }
}

#endif
