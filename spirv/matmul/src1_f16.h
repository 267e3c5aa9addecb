// A matmul's src1 in F16 or BF16, laid out for the matrix units: the first line of every column, then the next line of
// every column, and so on. Columns are padded with zeros to a whole number of stages. A column in F16 has been
// multiplied by a gain of its own.
#ifndef SRC1_F16_H
#define SRC1_F16_H
#include "common/f16_range.h"
#include "common/tensor.h"

// How much of K the matmul takes between two barriers or prefetches.
EXPORT(STAGE_VALUES, 128);

// These follow from the sub-group size of the matrix units, which a kernel that only writes src1 need not have itself.
#define LINE_VALUES_AT(lanes) ((lanes) == 16 ? 32 : 16)
#define ROW_LANES_AT(lanes) ((lanes) == 32 ? 4 : 1)

INLINE uint padded_length(uint k) { return (k + STAGE_VALUES - 1) / STAGE_VALUES * STAGE_VALUES; }

typedef struct {
    Type type;
    uint matrix_lanes;
    // The lanes that share a row of weights each read this much of it in turn. src1 is permuted to match, which spares
    // the weights any shuffle.
    uint lane_values;
    uint n_columns; // of one matrix
} Src1Layout;

// Stores the four values from `first` on of one column of `matrix`.
INLINE void store_src1(global uint2 *matrix, Src1Layout layout, uint column, uint first, float4 values) {
    const uint row_lanes = ROW_LANES_AT(layout.matrix_lanes), line_values = LINE_VALUES_AT(layout.matrix_lanes);
    const uint within = first % (layout.lane_values * row_lanes), piece = 16 / row_lanes;
    const uint lane = within / layout.lane_values, in_lane = within % layout.lane_values;
    const uint index = first - within + in_lane / piece * 16 + lane * piece + in_lane % piece;
    const uint line = index / line_values * layout.n_columns + column;
    // Intel's quantized weights come in this order. See `scale_16_bytes`.
    if (row_lanes == 1 && layout.lane_values == 32) values = values.xzyw;
    store_vector((Bytes)(matrix + (line * line_values + index % line_values) / 4), layout.type, true, values);
}

#endif
