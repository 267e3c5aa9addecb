// What the IQ1, IQ2 and IQ3 formats share: every four or eight values are a point of a grid, which is a table in
// tables/.
#ifndef GRID_H
#define GRID_H
#include "quant/block.h"

INLINE uint grid_word(Block block, constant uint *grid, uint index) {
    return block.is_grid_staged ? block.staged_grid[index] : grid[index];
}

// Four points of four magnitudes each.
INLINE uint4 points_of_4(Block block, constant uint *grid, uint4 indices) {
    uint4 points;
    FOR_EACH(i, 4) points[i] = grid_word(block, grid, indices[i]);
    return points;
}

// Two points of eight magnitudes each.
INLINE uint4 points_of_8(Block block, constant uint *grid, uint2 indices) {
    local const uint2 *staged = (local const uint2 *)block.staged_grid;
    if (block.is_grid_staged) return (uint4)(staged[indices.x], staged[indices.y]);
    return points_of_4(block, grid, 2 * indices.xxyy + (uint4)(0, 1, 0, 1));
}

// Two points of eight values in {-1, 0, 1}, plus a delta of 1/8, or of -1/8 where `is_down` is 1. All is multiplied by
// 8, which makes whole numbers.
INLINE uint4 ternary_points(Block block, constant uint *grid, uint2 indices, uint2 is_down) {
    const uint2 words = (uint2)(grid_word(block, grid, indices.x), grid_word(block, grid, indices.y));
    const uint2 bias = (0x79 - 2 * is_down) * EACH_BYTE;
    return (((uint4)(words << 3, words >> 1).xzyw & 0x18 * EACH_BYTE) + bias.xxyy) ^ 0x80 * EACH_BYTE;
}

INLINE uint4 bytes_of(uint word) { return (uint4)word >> (uint4)(0, 8, 16, 24) & 255; }
INLINE uint byte_of_uint2(uint2 words, uint index) { return byte_of(index & 4 ? words.y : words.x, index % 4); }

// Each byte has seven sign bits, and gets the eighth, which makes the number of negative values even.
INLINE uint with_parity(uint signs) {
    uint parity = signs ^ (signs << 4 & 0xf0 * EACH_BYTE);
    parity ^= parity << 2 & 0xc0 * EACH_BYTE;
    return signs | ((parity ^ parity << 1) & 0x80 * EACH_BYTE);
}

// 32 sign bits from the low 28, which hold seven of every eight.
INLINE uint unpack_signs(uint bits) {
    return with_parity((bits & 0x7f) | (bits << 1 & 0x7f00) | (bits << 2 & 0x7f0000) | (bits << 3 & 0x7f000000));
}

// A stored scale `s` stands for the odd number `2 * s + 1`.
INLINE float2 odd_scale(float d, uint2 scales) { return d * convert_float2(2 * scales + 1); }

// Negates the magnitudes whose bit is set in `signs`. None is zero, so nothing carries.
INLINE SubBlock signed_sub_block(uint4 low, uint4 high, uint signs, float2 scale) {
    const uint8 ones = spread_bits(signs), quants = ((uint8)(low, high) ^ ones * 255) + ones;
    return (SubBlock){quants.lo, quants.hi, scale, (float2)0};
}

#endif
