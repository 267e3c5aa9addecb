// CONV_2D, CONV_3D, CONV_TRANSPOSE_1D and CONV_TRANSPOSE_2D as an implicit matmul: its second matrix, the image's
// patches, is never written out. Rows are output channels, columns are output positions, and the sum runs over taps.
#include "conv/sliding.h"
#include "elementwise/chain.h"

// In a transposed convolution, the outputs at one phase of the stride are an ordinary convolution with every stride-th
// tap, taken backwards. So each phase of each output channel is a row.
CONSTANT(Bool, TRANSPOSED);
CONSTANT(Type, FILTER_TYPE);
CONSTANT(Type, IMAGE_TYPE);
// The results that one item computes: 1, 4 or 8 rows, by 4 or 8 columns.
CONSTANT(uint, ITEM_ROWS);
CONSTANT(uint, ITEM_COLUMNS);

// A group is a square of items with this side. It is also the number of taps in one step of the sum.
EXPORT(GROUP_SIDE, 16);
#define MAX_ITEM_SIDE 8
#define MAX_TILE_SIDE (GROUP_SIDE * MAX_ITEM_SIDE)
#define TILE_COLUMNS (GROUP_SIDE * ITEM_COLUMNS)
// The floats from one tap's weights to the next's in SLM. The padding spreads the taps of one row over the banks.
#define WEIGHT_PITCH (MAX_TILE_SIDE + 4)

// (phase across, phase down, output channel, 0)
INLINE uint4 row_coordinates(uint row, Extent rows) { return TRANSPOSED ? unravel(row, rows) : (uint4)(0, 0, row, 0); }

// An item's columns of results lie GROUP_SIDE apart. SLM has each four of them side by side, to be read as one vector.
INLINE uint slot_of_column(uint column) {
    const uint span = 4 * GROUP_SIDE;
    return column / span * span + column % GROUP_SIDE * 4 + column % span / GROUP_SIDE;
}

// Which of a step's taps is the `i`-th that this item loads for its column of the tile.
INLINE uint loaded_tap(uint i) { return LOCAL_ID / TILE_COLUMNS + i * (GROUP_SIDE / ITEM_COLUMNS); }

KERNEL conv(SRC_VOLUME(filter), SRC_VOLUME(image), DST_VOLUME(dst),
            Extent taps,      // of one phase: (width, height, depth, input channels)
            Extent positions, // of one phase: (width, height, depth, images)
            Extent rows,      // (phases across, phases down, output channels, 1)
            SLIDING,
            uint first_group, // in the grid's first dimension, since long work takes several launches
            CHAINS            // the epilogue, at (x, y, channel, image)
) {
    DECLARE_CHAINS;
    local float4 weight_tile[GROUP_SIDE * WEIGHT_PITCH / 4], pixel_tile[GROUP_SIDE][MAX_TILE_SIDE / 4];
    // How far each tap of a step is from its patch's corner, in pixels and in bytes. `w` is 0 past the last tap, which
    // saves a load from another array.
    local uint4 tap_distances[GROUP_SIDE];
    local ulong tap_offsets[GROUP_SIDE];

    const uint2 phases = sizes_of(rows).xy;
    const uint n_taps = element_count(taps), n_rows = phases.x * phases.y * sizes_of(rows).z;
    const uint n_positions = element_count(positions);
    const uint first_column = (first_group + (uint)get_group_id(0)) * TILE_COLUMNS;
    const uint first_row = (uint)get_group_id(1) * GROUP_SIDE * ITEM_ROWS;
    const uint item_x = LOCAL_ID % GROUP_SIDE, item_y = LOCAL_ID / GROUP_SIDE;

    // In each step an item loads one tap of several rows' filters, and several taps of one column's patch.
    const uint column = LOCAL_ID % TILE_COLUMNS, slot = slot_of_column(column);
    const uint4 position = unravel(min(first_column + column, n_positions - 1), positions);
    const uint4 corner = (uint4)(position.xyz, 0) * as_uint4(stride) - as_uint4(padding);
    const ConstBytes patch = image + position.w * image_outer_stride + signed_offset(corner, image_strides);

    float sums[MAX_ITEM_SIDE][MAX_ITEM_SIDE], next_weights[MAX_ITEM_SIDE], next_pixels[MAX_ITEM_SIDE];
    FOR_EACH(r, ITEM_ROWS)
        FOR_EACH(c, ITEM_COLUMNS) sums[r][c] = 0;
    FOR_EACH(i, MAX_ITEM_SIDE) next_weights[i] = next_pixels[i] = 0;

    // Each step prefetches the taps from `first_tap` on into registers, while it multiplies those of the step before.
    for (uint first_tap = 0; first_tap < n_taps + GROUP_SIDE; first_tap += GROUP_SIDE) {
        const uint4 tap = unravel(first_tap + item_x, taps);
        const bool is_tap = !is_past_end(tap, taps);
        barrier(CLK_LOCAL_MEM_FENCE);
        FOR_EACH(r, ITEM_ROWS) {
            ((local float *)weight_tile)[item_x * WEIGHT_PITCH + item_y + r * GROUP_SIDE] = next_weights[r];
        }
        FOR_EACH(i, ITEM_COLUMNS) {
            ((local float *)pixel_tile[loaded_tap(i)])[slot] = next_pixels[i];
        }
        if (item_y == 0) {
            const uint4 distance = tap * as_uint4(dilation);
            tap_distances[item_x] = (uint4)(distance.xyz, is_tap);
            tap_offsets[item_x] = signed_offset((uint4)(distance.xyz, tap.w), image_strides);
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        FOR_EACH(r, ITEM_ROWS) {
            const uint4 row = row_coordinates(min(first_row + item_y + r * GROUP_SIDE, n_rows - 1), rows);
            const uint4 in_filter = TRANSPOSED ? (uint4)(tap.xy * phases + row.xy, tap.zw) : tap;
            const ConstBytes at = filter + row.z * filter_outer_stride + element_offset(in_filter, filter_strides);
            const bool is_inside = is_tap && (!TRANSPOSED || is_within(in_filter, filter_size));
            next_weights[r] = is_inside ? load_element(at, FILTER_TYPE) : 0;
        }
        FOR_EACH(i, ITEM_COLUMNS) {
            const uint4 distance = tap_distances[loaded_tap(i)];
            const bool is_inside = distance.w && is_within(corner + distance, image_size);
            next_pixels[i] = is_inside ? load_element(patch + tap_offsets[loaded_tap(i)], IMAGE_TYPE) : 0;
        }
        if (first_tap == 0) continue;

        FOR_EACH(k, GROUP_SIDE) {
            float weights[MAX_ITEM_SIDE], pixels[MAX_ITEM_SIDE];
            if (ITEM_ROWS == 1) weights[0] = ((local float *)weight_tile)[k * WEIGHT_PITCH + item_y];
            FOR_EACH(r, ITEM_ROWS / 4)
                vstore4(weight_tile[k * (WEIGHT_PITCH / 4) + item_y * (ITEM_ROWS / 4) + r], r, weights);
            FOR_EACH(c, ITEM_COLUMNS / 4) vstore4(pixel_tile[k][c * GROUP_SIDE + item_x], c, pixels);
            FOR_EACH(r, ITEM_ROWS)
                FOR_EACH(c, ITEM_COLUMNS) sums[r][c] = fma(weights[r], pixels[c], sums[r][c]);
        }
    }

    FOR_EACH(c, ITEM_COLUMNS) {
        const uint4 at = unravel(first_column + c * GROUP_SIDE + item_x, positions);
        FOR_EACH(r, ITEM_ROWS) {
            const uint row_index = first_row + item_y * ITEM_ROWS + r;
            const uint4 row = row_coordinates(row_index, rows);
            const uint4 in_dst = (uint4)(TRANSPOSED ? at.xy * phases + row.xy : at.xy, at.z, row.z);
            if (!is_past_end(at, positions) && row_index < n_rows && (!TRANSPOSED || is_within(in_dst, dst_size)))
                *(global float *)(dst + at.w * dst_outer_stride + element_offset(in_dst, dst_strides)) =
                    chain_at(chains, 0, (uint4)(in_dst.xyw, at.w), sums[r][c]);
        }
    }
}
