// A matmul's src1, quantized to 8 bits so that it meets the weights in integer dot products. The idea is that of
// ggml's Q8_1, but the layout is ours: it is aligned for 16-byte loads, and its scale and sums are F32.
#ifndef Q8_1_H
#define Q8_1_H
#include "common/tensor.h"

EXPORT(Q8_1_VALUES, 32);
EXPORT(Q8_1_BYTES, 48);

typedef struct {
    uint4 low, high;       // the quants of each half, as signed bytes
    float4 packed_factors; // a Q8_1Factors, kept as a vector so that it takes one load or store
} BlockQ8_1;

_Static_assert(sizeof(BlockQ8_1) == Q8_1_BYTES, "Rust allocates by Q8_1_BYTES");

// The sums are of the dequantized values. They are what the weights' offsets are multiplied by.
typedef struct {
    float scale, sum, low_sum, high_sum;
} Q8_1Factors;

INLINE Q8_1Factors q8_1_factors(BlockQ8_1 block) {
    const float4 packed = block.packed_factors;
    return (Q8_1Factors){.scale = packed.x, .sum = packed.y, .low_sum = packed.z, .high_sum = packed.w};
}

// For a narrow batch on the matrix units, the same block of eight columns. All the tiles of the first eight come first.
// Columns past the last are not written.
EXPORT(Q8_1_TILE_COLUMNS, 8);
typedef struct {
    uint quants[Q8_1_TILE_COLUMNS][8];
    float2 scales_and_sums[Q8_1_TILE_COLUMNS], half_sums[Q8_1_TILE_COLUMNS];
} TileQ8_1;

// Where a kernel writes its contiguous result once more, for the matmul that follows, if anywhere. That gets tiles if
// the blocks in one of its columns are given, and else one block after the other.
#define Q8_1_OUTPUT GROUP(QuantizedOutput, dst_q8_1, NULLABLE global BlockQ8_1 *dst_q8_1, uint dst_q8_1_column_blocks)

typedef struct {
    global BlockQ8_1 *blocks;
    uint column_blocks;
} OutputQ8_1;

// With the kernel's own parameters.
#define DST_Q8_1 ((OutputQ8_1){dst_q8_1, dst_q8_1_column_blocks})

// Eight neighbouring lanes each bring four values of one block. Every lane of the sub-group must take part.
INLINE void store_q8_1(OutputQ8_1 output, uint block, float4 values, bool wanted) {
    // Magnitudes compare as integers, so that a NaN reaches the scale rather than getting lost.
    const uint4 magnitudes = as_uint4(values) & 0x7fffffffu;
    uint abs_max = max(max(magnitudes.x, magnitudes.y), max(magnitudes.z, magnitudes.w));
    UNROLL for (uint mask = 1; mask < 8; mask *= 2) abs_max = max(abs_max, shuffle_xor_bits(abs_max, mask));
    const float scale = as_float(abs_max) * (1.0f / 127);
    const int4 quants = convert_int4(rint(values * (scale >= FLT_MIN ? native_recip(scale) : 0)));

    int own_half = quants.x + quants.y + quants.z + quants.w;
    UNROLL for (uint mask = 1; mask < 4; mask *= 2) own_half += shuffle_xor_bits(own_half, mask);
    const int other_half = shuffle_xor_bits(own_half, 4);

    if (!wanted) return;
    const uint word = as_uint(convert_char4(quants));
    const float4 factors = scale * (float4)(1, own_half + other_half, own_half, other_half);
    if (!output.column_blocks) {
        ((global uint *)(output.blocks + block))[LOCAL_ID % 8] = word;
        if (LOCAL_ID % 8 == 0) output.blocks[block].packed_factors = factors;
        return;
    }
    const uint column = block / output.column_blocks, in_tile = column % Q8_1_TILE_COLUMNS;
    global TileQ8_1 *tile =
        (global TileQ8_1 *)output.blocks + (block - (column - column / Q8_1_TILE_COLUMNS) * output.column_blocks);
    tile->quants[in_tile][LOCAL_ID % 8] = word;
    if (LOCAL_ID % 8 != 0) return;
    tile->scales_and_sums[in_tile] = factors.lo;
    tile->half_sums[in_tile] = factors.hi;
}

// Stores vector `index` of a contiguous result, and also its quantized form if there is an output for that.
// Neighbouring lanes have neighbouring vectors, and every lane must take part.
INLINE void store4_and_quantize(global float *dst, OutputQ8_1 output, ulong index, float4 values, bool wanted) {
    if (wanted) vstore4(values, index, dst);
    if (output.blocks) store_q8_1(output, index / 8, values, wanted);
}

#endif
