// What vec_dot.h does for one column, for eight in one `dpas` of XMX. Each lane brings a sub-block of its own row, and
// the whole sub-group the same tile of src1. The integers are exact.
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

INLINE float8 dots_with(Quants quants, uint4 low, uint4 high, bool is_biased) {
    // The id is always zero. The compiler would copy a constant to eight registers before each `dpas`.
    const int8 start = is_biased ? as_int(DOT_BIAS) + (int)get_local_id(1) : 0;
    const int8 dots = intel_sub_group_i8_i8_matrix_mad_k32(quants, as_int8((uint8)(low, high)), start);
    return is_biased ? as_float8(dots) : convert_float8(dots);
}

INLINE void add_xmx_dots(Format format, SubBlock weights, const LoadedTile *tiles, float *sums, uint n_tiles) {
    // Formats with a scale for each half lack the registers for the bias.
    const bool is_biased = scales_remove_bias(format) && !format.scale_per_half;
    FOR_EACH(t, n_tiles) {
        const LoadedTile tile = tiles[t];
        const float8 low = dots_with(tile.quants, weights.low, format.scale_per_half ? 0 : weights.high, is_biased);
        const float8 high = format.scale_per_half ? dots_with(tile.quants, 0, weights.high, is_biased) : 0;
        FOR_EACH(i, 8) {
            const Q8_1Factors factors = {tile.scales_and_sums[2 * i], tile.scales_and_sums[2 * i + 1],
                                         tile.half_sums[2 * i], tile.half_sums[2 * i + 1]};
            const float2 dots = (float2)(low[i], high[i]);
            float *sum = sums + 8 * t + i;
            *sum = is_biased ? add_biased_dot(format, weights, factors, dots, *sum)
                             : add_scaled_dot(format, weights, factors, dots, *sum);
        }
    }
}

#endif
