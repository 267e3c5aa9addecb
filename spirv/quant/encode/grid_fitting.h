// Quantizes to the IQ1, IQ2 and IQ3 formats, which the CPU backend does not. It takes turns between choosing the
// nearest points of the grid and fitting a scale to them. Unlike llama-quantize, it knows no value's importance.
#ifndef GRID_FITTING_H
#define GRID_FITTING_H
#include "quant/encode/encoding.h"

// Signs of eight values are free, or have an even number of minuses. A ternary grid has its own, and is shifted.
enum { FREE_SIGNS, EVEN_SIGNS, SHIFTED_BY_EIGHT, SHIFTED_BY_PIECE };

// A piece's scale is the block's, times `unit`, times an odd number up to `2 * top_step + 1`.
typedef struct {
    constant uint *words;
    uint points, width, signs, piece, top_step;
    float unit;
} Grid;

typedef struct {
    ushort2 points; // for the first four values and the last; equal where a point has eight
    uchar signs;    // or whether the shift is down
} Eight;

typedef struct {
    ushort scale;
    uchar steps[16];
    Eight eights[32];
} GridBlock;

INLINE float sum_of(float4 numbers) { return numbers.x + numbers.y + numbers.z + numbers.w; }

INLINE float8 grid_point(Grid grid, uint index) {
    if (grid.signs >= SHIFTED_BY_EIGHT)
        return convert_float8(as_uchar8((uint2)grid.words[index] >> (uint2)(0, 4) & 0x03030303u)) - 1;
    return convert_float8(as_uchar8(grid.width == 8 ? vload2(index, grid.words) : (uint2)grid.words[index]));
}

// Adds to `sums` what a least-squares scale needs.
INLINE Eight nearest_eight(Grid grid, Floats in, float scale, bool piece_is_low, float2 *sums) {
    float wanted[8], shift = 0;
    uint signs = 0, smallest = 0;
    EACH(i, 8) wanted[i] = value(in, i);
    if (grid.signs >= SHIFTED_BY_EIGHT) {
        signs = grid.signs == SHIFTED_BY_PIECE ? piece_is_low : sum_of(vload4(0, wanted) + vload4(1, wanted)) < 0;
        shift = signs ? -0.125f : 0.125f;
    } else {
        EACH(i, 8) {
            signs |= (wanted[i] < 0) << i;
            wanted[i] = fabs(wanted[i]);
            if (wanted[i] < wanted[smallest]) smallest = i;
        }
        if (grid.signs == EVEN_SIGNS && popcount(signs) % 2) signs ^= 1 << smallest, wanted[smallest] *= -1;
    }

    const float8 numbers = vload8(0, wanted);
    float2 least = INFINITY;
    ushort2 points = 0;
    EACH(index, grid.points) {
        const float8 miss = scale * (grid_point(grid, index) + shift) - numbers;
        float2 distance = (float2)(dot(miss.lo, miss.lo), dot(miss.hi, miss.hi));
        if (grid.width == 8) distance += distance.yx;
        if (distance.x < least.x) least.x = distance.x, points.x = index;
        if (distance.y < least.y) least.y = distance.y, points.y = index;
    }
    const float4 low = grid_point(grid, points.x).lo + shift, high = grid_point(grid, points.y).hi + shift;
    *sums += (float2)(dot(low, numbers.lo) + dot(high, numbers.hi), dot(low, low) + dot(high, high));
    return (Eight){points, signs};
}

INLINE GridBlock fit_grid(Floats in, Grid grid) {
    const uint pieces = 256 / grid.piece, eights = grid.piece / 8, turns = 4;
    float typical = 0, scales[16], peak = 0;
    bool is_low[16];
    EACH(index, grid.points) typical += sum_of(fabs(grid_point(grid, index).lo)) / (4 * grid.points);
    EACH(p, pieces) {
        float sum = 0, size = 0;
        EACH(i, grid.piece) sum += value(in, p * grid.piece + i), size += fabs(value(in, p * grid.piece + i));
        scales[p] = size / (grid.piece * typical), is_low[p] = sum < 0;
    }

    GridBlock found;
    EACH(turn, turns) {
        // The last turn has the scales that the block can hold.
        if (turn == turns - 1) {
            EACH(p, pieces) peak = fmax(peak, scales[p]);
            found.scale = float_to_half(peak / (grid.unit * (2 * grid.top_step + 1)));
            const float unit = half_to_float(found.scale) * grid.unit;
            EACH(p, pieces) {
                found.steps[p] = nearest((quotient(scales[p], unit) - 1) / 2, 0, grid.top_step);
                scales[p] = unit * (2 * found.steps[p] + 1);
            }
        }
        EACH(p, pieces) {
            float2 sums = 0;
            for (uint e = p * eights; e < (p + 1) * eights; e++)
                found.eights[e] = nearest_eight(grid, from(in, 8 * e), scales[p], is_low[p], &sums);
            scales[p] = fmax(quotient(sums.x, sums.y), 0);
        }
    }
    return found;
}

#endif
