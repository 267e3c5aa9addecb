// Quantizes to the IQ1, IQ2 and IQ3 formats, which the CPU backend does not. It alternates between choosing the nearest
// points of the grid and fitting a scale to them. Unlike llama-quantize, it has no importance matrix.
// An octet is eight consecutive values.
#ifndef GRID_FITTING_H
#define GRID_FITTING_H
#include "quant/encode/encoding.h"

typedef enum {
    FREE_SIGNS,
    EVEN_SIGNS, // an even number of an octet's values are negative
    // A ternary grid has its own signs. One bit says whether its delta of 1/8 is up or down.
    DELTA_PER_OCTET,
    DELTA_PER_GROUP,
} GridSigns;

typedef struct {
    constant uint *table;
    uint n_points, point_values;
    GridSigns signs;
} Grid;

// A group's values are multiplied by `d * factor * (2 * scale + 1)`, with a scale up to `max_scale`.
typedef struct {
    uint group_size, max_scale;
    float factor;
} GridScales;

typedef struct {
    ushort index, second_index; // of the points for the first four values and the last; equal where a point has eight
    uchar signs;                // or whether the delta is down
} Octet;

typedef struct {
    ushort d;
    uchar scales[MAX_GROUPS];
    Octet octets[32];
} GridFit;

INLINE float sum_in_order(float4 values) { return values.x + values.y + values.z + values.w; }

INLINE bool is_ternary(Grid grid) { return grid.signs >= DELTA_PER_OCTET; }

// A point of four values comes twice.
INLINE float8 grid_point(Grid grid, uint index) {
    if (is_ternary(grid)) return convert_float8(as_uchar8((uint2)grid.table[index] >> (uint2)(0, 4) & 0x03030303u)) - 1;
    return convert_float8(as_uchar8(grid.point_values == 8 ? vload2(index, grid.table) : (uint2)grid.table[index]));
}

// Also adds to the sums of point * value and of point * point, whose quotient is the least-squares scale.
INLINE Octet nearest_octet(Grid grid, Floats src, float scale, bool is_group_down, float *products, float *squares) {
    float wanted[8], delta = 0;
    uint signs = 0, smallest = 0;
    EACH(i, 8) wanted[i] = value_at(src, i);
    if (is_ternary(grid)) {
        signs = grid.signs == DELTA_PER_GROUP ? is_group_down : sum_in_order(vload4(0, wanted) + vload4(1, wanted)) < 0;
        delta = signs ? -0.125f : 0.125f;
    } else {
        EACH(i, 8) {
            signs |= (wanted[i] < 0) << i;
            wanted[i] = fabs(wanted[i]);
            if (wanted[i] < wanted[smallest]) smallest = i;
        }
        if (grid.signs == EVEN_SIGNS && popcount(signs) % 2) {
            signs ^= 1 << smallest;
            wanted[smallest] *= -1;
        }
    }

    // Each of these pairs is for the first four values and for the last.
    const float8 values = vload8(0, wanted);
    float2 min_distance = INFINITY;
    ushort2 indices = 0;
    EACH(index, grid.n_points) {
        const float8 error = scale * (grid_point(grid, index) + delta) - values;
        float2 distance = (float2)(dot(error.lo, error.lo), dot(error.hi, error.hi));
        if (grid.point_values == 8) distance += distance.yx;
        if (distance.x < min_distance.x) min_distance.x = distance.x, indices.x = index;
        if (distance.y < min_distance.y) min_distance.y = distance.y, indices.y = index;
    }
    const float4 low = grid_point(grid, indices.x).lo + delta, high = grid_point(grid, indices.y).hi + delta;
    *products += dot(low, values.lo) + dot(high, values.hi);
    *squares += dot(low, low) + dot(high, high);
    return (Octet){indices.x, indices.y, signs};
}

INLINE GridFit fit_grid(Floats src, Grid grid, GridScales layout) {
    const uint group_size = layout.group_size, n_groups = 256 / group_size, group_octets = group_size / 8, n_passes = 4;

    // The first scales match each group's mean magnitude to the grid's.
    float grid_mean = 0, scales[MAX_GROUPS];
    bool is_down[MAX_GROUPS];
    EACH(index, grid.n_points) grid_mean += sum_in_order(fabs(grid_point(grid, index).lo)) / (4 * grid.n_points);
    EACH(group, n_groups) {
        float sum = 0, magnitudes = 0;
        EACH(i, group_size) {
            sum += value_at(src, group * group_size + i);
            magnitudes += fabs(value_at(src, group * group_size + i));
        }
        scales[group] = magnitudes / (group_size * grid_mean);
        is_down[group] = sum < 0;
    }

    GridFit fit;
    EACH(pass, n_passes) {
        // The last pass has the scales that the block can hold.
        if (pass == n_passes - 1) {
            float largest = 0;
            EACH(group, n_groups) largest = fmax(largest, scales[group]);
            fit.d = float_to_half(largest / (layout.factor * (2 * layout.max_scale + 1)));
            const float step = half_to_float(fit.d) * layout.factor;
            EACH(group, n_groups) {
                fit.scales[group] = round_within((quotient(scales[group], step) - 1) / 2, 0, layout.max_scale);
                scales[group] = step * (2 * fit.scales[group] + 1);
            }
        }
        EACH(group, n_groups) {
            float products = 0, squares = 0;
            for (uint i = group * group_octets; i < (group + 1) * group_octets; i++)
                fit.octets[i] =
                    nearest_octet(grid, skip_values(src, 8 * i), scales[group], is_down[group], &products, &squares);
            scales[group] = fmax(quotient(products, squares), 0);
        }
    }
    return fit;
}

#endif
