// The matrix units: the part of `device.h` that only their kernels need. There are three bindings, XMX at sub-groups of
// 8 and of 16, and NVIDIA's `mma`. A kernel that defines WITHOUT_MATRIX_UNITS gets Intel's vector engines for XMX.
//
// `multiply_add` adds the products of TILE_ROWS rows with 8 columns, all 16 values long.
// - The rows belong to the lanes. A lane has LANE_ROWS of them, and shares each with ROW_LANES neighbours in all.
// - Of each of its rows, lane part `p` holds the values from `2 * PART * p` on, and the sums from column `PART * p` on.
// - The columns come as a `Tile`, which in memory is 8 x 16 halves, one column after the other.
// `multiply_add_two_tiles` does that for two neighbouring tiles of F16 in SLM. There a column for which
// `has_swapped_halves` has its last 8 values first.
#ifndef MATRIX_H
#define MATRIX_H
#include "common/device.h"
#include "common/f16_range.h"

BUILT_PER_MATRIX_WIDTH;

#define TILE_VECTORS 16 // `uint4`s in a tile

#ifdef NVIDIA
#include "common/nvidia/matrix.h"
#else
#include "common/intel/matrix.h"
#endif

#define PART (8 / ROW_LANES)
#define TILE_ROWS (SUB_GROUP / ROW_LANES * LANE_ROWS)
#define LANE_PART (LOCAL_ID % ROW_LANES)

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
