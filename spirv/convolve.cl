// A convolution as a product whose second matrix, the image's patches, is never written out. Rows are output channels,
// columns are output positions, and the sum runs over taps. An item has ROWS by COLUMNS results, a group 16 by 16
// items.
//
// With MODE, it is a transposed convolution. The outputs at one phase of the stride are an ordinary convolution with
// every stride-th tap, taken backwards, so each phase of each channel is a row.
#include "constants.h"
#include "conv/sliding.h"

#define SIDE 16
#define MAX_EACH 8
#define TILE_COLUMNS (SIDE * COLUMNS)
// The padding spreads the taps of one row over the banks.
#define WEIGHT_PITCH (SIDE * MAX_EACH + 4)

// taps:      (width, height, depth, input channels)
// positions: (width, height, depth, images)
// rows:      (phases across, phases down, output channels, 1)
// origin:    where this launch starts in the grid's first dimension, since long work takes several
KERNEL convolve(ConstBytes restrict filter, VOLUME(filter), ConstBytes restrict image, VOLUME(image), Bytes target, VOLUME(target), Extent taps,
                Extent positions, Extent rows, SLIDING, uint origin) {
    local float4 weight_fours[SIDE * WEIGHT_PITCH / 4], value_fours[SIDE][SIDE * MAX_EACH / 4];
    local uint4 reaches[SIDE];
    local ulong offsets[SIDE];

    const uint tap_count = taps.s0 * taps.s1 * taps.s2 * taps.s3, row_count = rows.s0 * rows.s1 * rows.s2;
    const uint position_count = positions.s0 * positions.s1 * positions.s2 * positions.s3;
    const uint first_column = (origin + (uint)get_group_id(0)) * TILE_COLUMNS;
    const uint first_row = (uint)get_group_id(1) * SIDE * ROWS;
    const uint minor = LOCAL_ID % SIDE, major = LOCAL_ID / SIDE;

    // An item fetches one tap of several rows, and several taps of one column. In SLM, the columns of one
    // item's results are neighbours.
    const uint column = LOCAL_ID % TILE_COLUMNS, slot = column / 64 * 64 + column % SIDE * 4 + column % 64 / SIDE;
    const uint4 position = unravel(min(first_column + column, position_count - 1), positions);
    const uint4 corner = (uint4)(position.xyz, 0) * as_uint4(stride) - as_uint4(padding);
    const ConstBytes patch = image + position.w * image_step + signed_offset(corner, image_strides);

    float sums[MAX_EACH][MAX_EACH], weights[MAX_EACH], values[MAX_EACH];
    FOR_EACH(r, ROWS) FOR_EACH(c, COLUMNS) sums[r][c] = 0;
    FOR_EACH(i, MAX_EACH) weights[i] = values[i] = 0;

    // Each turn fetches the taps from `start` on, while it multiplies those of the turn before.
    for (uint start = 0; start < tap_count + SIDE; start += SIDE) {
        const uint4 tap = unravel(start + minor, taps);
        const bool is_tap = tap.w < taps.s3;
        barrier(CLK_LOCAL_MEM_FENCE);
        FOR_EACH(r, ROWS)((local float *)weight_fours)[minor * WEIGHT_PITCH + major + r * SIDE] = weights[r];
        FOR_EACH(c, COLUMNS)((local float *)value_fours[LOCAL_ID / TILE_COLUMNS + c * (SIDE / COLUMNS)])[slot] = values[c];
        if (major == 0) {
            const uint4 reach = tap * as_uint4(dilation);
            reaches[minor] = (uint4)(reach.xyz, is_tap);
            offsets[minor] = signed_offset((uint4)(reach.xyz, tap.w), image_strides);
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        FOR_EACH(r, ROWS) {
            const uint number = min(first_row + major + r * SIDE, row_count - 1);
            const uint4 row = MODE ? unravel(number, rows) : (uint4)(0, 0, number, 0);
            const uint4 place = MODE ? (uint4)(tap.xy * rows.s01 + row.xy, tap.zw) : tap;
            const ConstBytes at = filter + row.z * filter_step + element_offset(place, filter_strides);
            weights[r] = is_tap && (!MODE || is_within(place, filter_size)) ? load_element(at, SECOND_TYPE) : 0;
        }
        FOR_EACH(c, COLUMNS) {
            const uint own = LOCAL_ID / TILE_COLUMNS + c * (SIDE / COLUMNS);
            const uint4 reach = reaches[own];
            const bool is_inside = reach.w && is_within(corner + reach, image_size);
            values[c] = is_inside ? load_element(patch + offsets[own], SOURCE_TYPE) : 0;
        }
        if (start == 0) continue;

        FOR_EACH(k, SIDE) {
            float left[MAX_EACH], right[MAX_EACH];
            if (ROWS == 1) left[0] = ((local float *)weight_fours)[k * WEIGHT_PITCH + major];
            FOR_EACH(r, ROWS / 4) vstore4(weight_fours[k * (WEIGHT_PITCH / 4) + major * (ROWS / 4) + r], r, left);
            FOR_EACH(c, COLUMNS / 4) vstore4(value_fours[k][c * SIDE + minor], c, right);
            FOR_EACH(r, ROWS) FOR_EACH(c, COLUMNS) sums[r][c] = fma(left[r], right[c], sums[r][c]);
        }
    }

    FOR_EACH(c, COLUMNS) {
        const uint4 at = unravel(first_column + c * SIDE + minor, positions);
        FOR_EACH(r, ROWS) {
            const uint number = first_row + major * ROWS + r;
            const uint4 row = MODE ? unravel(number, rows) : (uint4)(0, 0, number, 0);
            const uint4 place = (uint4)(MODE ? at.xy * rows.s01 + row.xy : at.xy, at.z, row.z);
            if (at.w < positions.s3 && number < row_count && (!MODE || is_within(place, target_size)))
                *(global float *)(target + at.w * target_step + element_offset(place, target_strides)) = sums[r][c];
        }
    }
}
