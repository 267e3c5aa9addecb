// A matmul's src1 in F16 or BF16, laid out for the matrix units: the first LINE_VALUES of every column, then the next
// of every column, and so on. Columns are padded with zeros to a whole number of stages.
#ifndef SRC1_F16_H
#define SRC1_F16_H
#include "common/matrix.h"

// How much of K the matmul takes between two barriers or prefetches.
EXPORT(STAGE_VALUES, 128);
#define LINE_VALUES (HAS_2D_LOADS ? 32 : 16)

// Where the four values from `first` on go in their column. The lanes that share a row of weights each read
// `lane_values` of it in turn. src1 is permuted to match, which spares the weights any shuffle.
INLINE uint permuted_index(uint first, uint lane_values) {
    const uint within = first % (lane_values * ROW_LANES), lane = within / lane_values, in_lane = within % lane_values;
    return first - within + in_lane / (2 * PART) * 16 + lane * 2 * PART + in_lane % (2 * PART);
}

#endif
