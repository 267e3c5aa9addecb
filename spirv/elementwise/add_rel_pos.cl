// ADD_REL_POS: the keys form a square, and each score gets one bias for its key's column and one for its key's row.
// All tensors are contiguous. The region is of (key columns, key rows, queries, heads).
#include "common/region.h"

KERNEL add_rel_pos(global const float *scores, global const float *column_bias, global const float *row_bias,
                   global float *dst,
                   uint side, // of the square of keys
                   uint n_queries, REGION) {
    COORDINATES_OR_RETURN(at);
    const ulong first_bias = ((ulong)at.w * n_queries + at.z) * side, index = (first_bias + at.y) * side + at.x;
    dst[index] = scores[index] + row_bias[first_bias + at.y] + column_bias[first_bias + at.x];
}
