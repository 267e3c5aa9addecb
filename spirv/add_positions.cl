// Adds to each score over a square of keys one term for the key's column and one for its row. All is contiguous F32, and
// the box is (columns, rows, queries, heads).
#include "constants.h"
#include "common/region.h"

KERNEL add_positions(global const float *scores, global const float *by_column, global const float *by_row,
                     global float *target, uint side, uint queries, REGION) {
    COORDINATES_OR_RETURN(at);
    const ulong terms = ((ulong)at.w * queries + at.z) * side, place = (terms + at.y) * side + at.x;
    target[place] = scores[place] + by_row[terms + at.y] + by_column[terms + at.x];
}
