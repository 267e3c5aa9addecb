// What vec_dot.h does for one column, for eight in one `dpas` of XMX. Each lane brings a sub-block of its own row, and
// the whole sub-group the same tile of src1. The integers are exact, so the sums have the same bits.
#ifndef XMX_DOT_H
#define XMX_DOT_H
#include "matmul/vec_dot.h"

#if SUB_GROUP == 8
typedef int8 Quants;
uint8 BUILTIN intel_sub_group_block_read8(global const uint *from);
#define LOAD_QUANTS(tile) as_int8(intel_sub_group_block_read8((global const uint *)tile))
#else
typedef short8 Quants;
ushort8 BUILTIN intel_sub_group_block_read_us8(global const ushort *from);
#define LOAD_QUANTS(tile) as_short8(intel_sub_group_block_read_us8((global const ushort *)tile))
#endif
int8 BUILTIN intel_sub_group_i8_i8_matrix_mad_k32(Quants a, int8 b, int8 sums);

typedef struct {
    Quants quants;
    float16 scales_and_sums, half_sums;
} LoadedTile;

INLINE LoadedTile load_q8_1_tile(global const TileQ8_1 *tile) {
    return (LoadedTile){LOAD_QUANTS(tile), *(global const float16 *)tile->scales_and_sums,
                        *(global const float16 *)tile->half_sums};
}

INLINE float8 dots_with(Quants quants, uint4 low, uint4 high) {
    return convert_float8(intel_sub_group_i8_i8_matrix_mad_k32(quants, as_int8((uint8)(low, high)), 0));
}

INLINE void add_xmx_dots(Format format, SubBlock weights, const LoadedTile *tiles, float *sums, uint n_tiles) {
    FOR_EACH(t, n_tiles) {
        const LoadedTile tile = tiles[t];
        const float8 low = dots_with(tile.quants, weights.low, format.scale_per_half ? 0 : weights.high);
        const float8 high = format.scale_per_half ? dots_with(tile.quants, 0, weights.high) : 0;
        FOR_EACH(i, 8) {
            const Q8_1Factors factors = {tile.scales_and_sums[2 * i], tile.scales_and_sums[2 * i + 1],
                                         tile.half_sums[2 * i], tile.half_sums[2 * i + 1]};
            sums[8 * t + i] = add_scaled_dot(format, weights, factors, (float2)(low[i], high[i]), sums[8 * t + i]);
        }
    }
}

#endif
